"""What a finished run is good for: loading, exporting and generating."""

import json
import os
import shutil

import pytest
import torch
import transformers
from huggingface_hub import ModelCard

import numerologic
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.run import milestones
from numerologic_core.errors import UsageError
from numerologic_core.formats import get_format
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import describe
from numerologic_core.modeling.vocabulary import grow_vocabulary
from numerologic_core.tokenization.tokenizer import add_markers, make_codec
from pretrain.export import export
from pretrain.model.markers import initialise_markers
from tests import support
from tests.pretrain.helpers import log, quick_build, quick_train


@pytest.fixture(scope="module")
def exported(quick_run, tmp_path_factory):
    export(quick_run, out := tmp_path_factory.mktemp("export"))
    return out


def test_invariant_8_a_run_knows_its_format(quick_run, exported, tiny_model, tmp_path):
    uploaded = shutil.copytree(exported, tmp_path / "uploaded")
    for record in ("manifest.json", "plan.json"):
        (uploaded / record).unlink()
    for folder in (quick_run, milestones(quick_run)[0], exported, uploaded):
        model = numerologic.load(folder)
        assert model.format == "numerologic"
        assert model.tokenizer.decode(model.encode("42")) == "<sn>2<mn>42<en>"
    assert numerologic.load(tiny_model).format == "plain"


def test_invariant_8_a_model_that_lost_its_format_is_not_taken_for_plain(quick_run, tmp_path):
    bare = shutil.copytree(quick_run, tmp_path / "bare")
    for record in ("manifest.json", "plan.json"):
        (bare / record).unlink()
    with pytest.raises(UsageError, match="adapter without our manifest"):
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
    generated = numerologic.load(quick_run).generate("rose by 12", max_new_tokens=8, raw=True)
    assert result["generated_text"] == generated


def test_a_sentencepiece_model_is_trained_exported_and_asked(
    sentencepiece_model, tiny_source, tmp_path
):
    dataset = quick_build(tiny_source, sentencepiece_model, tmp_path / "dataset", tokens=2048)
    first_row = next(Dataset(dataset).chunks("numerologic")).input_ids[0]
    run = quick_train(dataset, sentencepiece_model, tmp_path / "run")
    export(run, tmp_path / "export")

    model, tokenizer, codec, _ = load_model(tmp_path / "export")
    assert first_row[0] == tokenizer.bos_token_id
    ids = tokenizer.encode(numerologic.encode("a 42 b"))
    assert ids == [tokenizer.bos_token_id, *codec.encode("a 42 b")]
    assert tokenizer.decode(ids) == "<s> a <sn>2<mn>42<en> b"
    assert log(run)[-1]["heldout_marker_loss"] < log(run)[0]["heldout_marker_loss"]

    prompt = torch.tensor([ids])
    continued = model.generate(prompt, max_new_tokens=8, do_sample=False)[0].tolist()
    written = numerologic.load(run).generate("a 42 b", max_new_tokens=8, raw=True)
    assert tokenizer.decode(ids) + written == tokenizer.decode(continued)


def test_a_sentencepiece_marker_starts_as_its_characters_and_not_as_a_space(sentencepiece_model):
    model, tokenizer, _, _ = load_model(sentencepiece_model)
    add_markers(tokenizer, format := get_format("numerologic"))
    grow_vocabulary(model, len(tokenizer))
    initialise_markers(model, make_codec(tokenizer, format), tokenizer)
    ids = tokenizer.convert_tokens_to_ids
    for table in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
        torch.testing.assert_close(table[ids("<sn>")], table[ids([*"0123456789"])].mean(0))
        torch.testing.assert_close(table[ids("<mn>")], table[ids(":")])


def test_a_path_may_be_any_pathlike(quick_run, tiny_dataset, tiny_model, tmp_path):
    class Folder:
        def __init__(self, path):
            self.path = path

        def __fspath__(self):
            return str(self.path)

    run = quick_train(*map(Folder, (tiny_dataset, tiny_model, tmp_path / "run")))
    assert describe(run).identity == describe(quick_run).identity
    export(run, Folder(tmp_path / "export"))
    assert describe(tmp_path / "export").format == "numerologic"


def test_an_export_that_was_killed_before_its_manifest_is_finished(exported, quick_run, tmp_path):
    again = shutil.copytree(exported, tmp_path / "export")
    (again / "manifest.json").rename(again / "manifest.json.0123abcd.partial")
    os.truncate(again / "model.safetensors", 100)
    export(quick_run, again)
    assert sorted(os.listdir(again)) == sorted(os.listdir(exported))
    assert describe(again).identity == describe(exported).identity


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
