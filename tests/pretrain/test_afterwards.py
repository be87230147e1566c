"""What a finished run is good for: loading, exporting and generating."""

import json
import os
import shutil

import pytest
import torch
import transformers
from huggingface_hub import ModelCard

import numerologic
from numerologic_core.artifacts.run import milestones
from numerologic_core.errors import UsageError
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import describe
from pretrain.export import export
from tests import support
from tests.pretrain.helpers import quick_train


@pytest.fixture(scope="module")
def exported(quick_run, tmp_path_factory):
    export(quick_run, out := tmp_path_factory.mktemp("export"))
    return out


def test_invariant_8_a_run_knows_its_format(quick_run, exported, tiny_model, tmp_path):
    uploaded = shutil.copytree(exported, tmp_path / "uploaded")
    for ours in ("manifest.json", "plan.json"):
        (uploaded / ours).unlink()
    for folder in (quick_run, milestones(quick_run)[0], exported, uploaded):
        model = numerologic.load(folder)
        assert model.format == "numerologic"
        assert model.tokenizer.decode(model.encode("42")) == "<sn>2<mn>42<en>"
    assert numerologic.load(tiny_model).format == "plain"


def test_invariant_8_a_model_that_lost_its_format_is_not_taken_for_plain(quick_run, tmp_path):
    bare = shutil.copytree(quick_run, tmp_path / "bare")
    for ours in ("manifest.json", "plan.json"):
        (bare / ours).unlink()
    with pytest.raises(UsageError, match="format is unknown"):
        load_model(bare)
    for part in load_model(quick_run)[:2]:
        part.save_pretrained(tmp_path / "merged-elsewhere")
    with pytest.raises(UsageError, match="has the markers of the numerologic format"):
        load_model(tmp_path / "merged-elsewhere")


def test_identity_follows_the_weights_and_not_the_path(quick_run, tiny_model, tmp_path):
    for folder in (quick_run, tiny_model):
        copy = shutil.copytree(folder, tmp_path / folder.name)
        assert describe(copy).identity == describe(folder).identity
    others = (quick_run, milestones(quick_run)[0], tiny_model)
    assert len({describe(folder).identity for folder in others}) == 3
    os.truncate(tmp_path / quick_run.name / "adapter_model.safetensors", 100)
    with pytest.raises(UsageError, match="damaged"):
        describe(tmp_path / quick_run.name)


def test_a_moved_or_replaced_base_is_noticed(tiny_dataset, tiny_model, tmp_path):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    run = quick_train(tiny_dataset, base, tmp_path / "run", tokens=64)
    base.rename(tmp_path / "moved")
    support.save_model(base, tied=False)
    with pytest.raises(UsageError, match=r"no longer at.*base_model_name_or_path"):
        load_model(run)
    config = json.loads((run / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = str(tmp_path / "moved")
    (run / "adapter_config.json").write_text(json.dumps(config))
    assert load_model(run).info.trained


def test_an_export_has_a_card_and_works_with_stock_transformers(exported, quick_run):
    card = ModelCard.load(exported / "README.md")
    assert "number-format-numerologic" in card.data.tags and "<sn>2<mn>42<en>" in card.text
    stock = transformers.pipeline("text-generation", str(exported), device="cpu")
    options = {"max_new_tokens": 8, "do_sample": False, "return_full_text": False}
    (result,) = stock(numerologic.encode("rose by 12"), **options)
    ours = numerologic.load(quick_run).generate("rose by 12", max_new_tokens=8, raw=True)
    assert result["generated_text"] == ours


def test_the_export_command(cli, quick_run, tiny_model, tmp_path):
    command = ["export", milestones(quick_run)[0], "--out", tmp_path, "--dtype=bfloat16"]
    assert "numerologic format" in cli(*command).out
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path).dtype == torch.bfloat16
    assert "already exported" in cli(*command).err
    assert "other settings" in cli("export", quick_run, "--out", tmp_path, code=2).err
    assert "is a run folder" in cli("export", quick_run, "--out", quick_run, code=2).err
    assert "Expected a run" in cli("export", tiny_model, "--out", tmp_path / "x", code=2).err


def test_the_generate_command(cli, quick_run):
    command = ["generate", quick_run, "it rose by 12", "--temperature=1", "--max-new-tokens=200"]
    raw, ordinary = cli(*command, "--raw"), cli(*command)
    assert "n>" in raw.out and "n>" not in ordinary.out
    assert "malformed" in ordinary.err and "malformed" not in cli(*command, "--constrain").err
    model = numerologic.load(quick_run)
    assert model.generate("it rose by 12", temperature=1, max_new_tokens=200) + "\n" == ordinary.out
    assert "no room" in cli("generate", quick_run, "7 " * 200, code=2).err
    assert "--temperature" in cli("generate", quick_run, "a", "--temperature=-1", code=2).err
    assert "UTF-8" in cli("generate", quick_run, "\udcff", code=2).err
