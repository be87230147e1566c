"""Scoring a peft adapter that another tool trained."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from numerologic_core.errors import UsageError
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import Scored, describe
from tests import support
from tests.fake_hub import fake_hub
from tests.pretrain.helpers import quick_train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
TEXT = "the price rose by 12.5 to 300"
LAYERS = ["q_proj", "down_proj"]
KINDS = {
    "lora": peft.LoraConfig(target_modules=LAYERS, use_rslora=True, task_type="CAUSAL_LM"),
    "dora": peft.LoraConfig(target_modules=LAYERS, use_dora=True),
    "tied tables": peft.LoraConfig(target_modules=["embed_tokens", "lm_head"]),
    "whole head": peft.LoraConfig(target_modules=LAYERS, modules_to_save=["lm_head"]),
    "ia3": peft.IA3Config(target_modules=LAYERS, feedforward_modules=["down_proj"]),
    "loha": peft.LoHaConfig(target_modules=LAYERS),
    "lokr": peft.LoKrConfig(target_modules=LAYERS),
}


def save_adapter(base, folder, config=KINDS["lora"], *, new_token=None, seed=0):
    """Save an adapter with random weights, as stock peft does."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if new_token:
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens([new_token])
        tokenizer.save_pretrained(folder)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    adapted = peft.get_peft_model(model, config)
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += (0.2 + 3 * weight.data.abs()) * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return folder


def configure(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@torch.no_grad()
def log_probs(model, ids):
    return model(input_ids=torch.tensor([ids])).logits.float().log_softmax(-1)


@pytest.fixture
def adapter(tiny_model, tmp_path):
    return save_adapter(tiny_model, tmp_path / "adapter")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("bfloat16", 5e-3)])
def test_log_probabilities_equal_those_of_peft(tiny_model, tmp_path, kind, dtype, tolerance):
    save_adapter(tiny_model, tmp_path, KINDS[kind])
    model, _, codec, _ = load_model(tmp_path, choose_placement(dtype=dtype))
    ids = codec.encode(TEXT)
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_model, dtype=dtype)
    unadapted = log_probs(base, ids)
    expected = log_probs(peft.PeftModel.from_pretrained(base, tmp_path), ids)
    # Below 32 bits, stock peft also rounds the logits, which we keep in float32.
    tolerance *= max(1, float(expected.max() - expected.min()))
    torch.testing.assert_close(log_probs(model, ids), expected, rtol=0, atol=tolerance)
    assert (expected - unadapted).abs().max() > 3 * tolerance


def test_an_adapter_with_a_token_of_its_own(tiny_model, tmp_path):
    save_adapter(tiny_model, tmp_path, new_token="<price>")
    model, tokenizer, codec, _ = load_model(tmp_path)
    ids = codec.encode(f"<price> {TEXT}")
    assert ids[0] == len(tokenizer) - 1
    stock = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(log_probs(model, ids), log_probs(stock, ids))


def test_it_is_described_as_plain_and_known_by_its_weights(adapter, tiny_model, tmp_path, capsys):
    info, base = describe(adapter), describe(tiny_model)
    assert (info.adapter, info.trained, info.format) == (True, False, "plain")
    assert (info.base_model, info.base_identity) == (base.name, base.identity)
    assert load_model(adapter).info == info
    assert capsys.readouterr().err.count("in the plain format") == 1
    assert "adapter" not in base.model_dump()
    assert Scored.model_validate(info.model_dump()).adapter

    assert describe(shutil.copytree(adapter, tmp_path / "moved")).identity == info.identity
    configure(tmp_path / "moved", lora_alpha=99)
    others = (tmp_path / "moved", save_adapter(tiny_model, tmp_path / "other", seed=1), tiny_model)
    assert len({info.identity, *(describe(other).identity for other in others)}) == 4


def test_training_does_not_start_from_an_adapter(adapter, tiny_dataset, tmp_path):
    with pytest.raises(UsageError, match="is a peft adapter, and training starts from a whole"):
        quick_train(tiny_dataset, adapter, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_adapter_and_its_base_on_the_hub(adapter, tiny_model, tmp_path, monkeypatch):
    local, _, codec, _ = load_model(adapter)
    configure(adapter, base_model_name_or_path="some/base")
    (adapter / "modeling.py").write_text("raise SystemExit")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    models = {"some/base": tiny_model, "some/adapter": adapter}
    with fake_hub("some/corpus", adapter, models=models):
        model, _, _, info = load_model("some/adapter")
        assert (info.name, info.base_identity) == ("some/adapter", describe("some/base").identity)
    ids = codec.encode(TEXT)
    assert torch.equal(log_probs(model, ids), log_probs(local, ids))
    assert not list((tmp_path / "cache").rglob("*.py"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "of the kind PREFIX_TUNING"),
        ({"task_type": "SEQ_CLS"}, "for the task SEQ_CLS"),
        ({"alora_invocation_tokens": [1]}, "sets alora_invocation_tokens"),
        ({"init_lora_weights": "pissa_niter_4"}, "sets init_lora_weights"),
        ({"megatron_config": {"a": 1}}, "sets megatron_config"),
        ({"use_next_years_idea": True}, "this version of peft would ignore"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/moved/away"}, "base_model_name_or_path.*no model folder"),
        ({"target_modules": ["q_proj"]}, "unexpected adapter keys"),
        ({"r": 3}, "does not hold a usable adapter"),
    ],
)
def test_an_adapter_that_would_be_misread_is_refused(adapter, changes, cause):
    configure(adapter, **changes)
    with pytest.raises(UsageError, match=cause):
        load_model(adapter)


def test_an_adapter_that_lacks_weights_or_a_whole_base_is_refused(adapter):
    file = adapter / "adapter_model.safetensors"
    save_file(dict(list(load_file(file).items())[1:]), file)
    with pytest.raises(UsageError, match="missing adapter keys"):
        load_model(adapter)
    file.unlink()
    with pytest.raises(UsageError, match="has no adapter_model"):
        describe(adapter)
    configure(adapter, base_model_name_or_path=str(adapter))
    with pytest.raises(UsageError, match="is itself an adapter"):
        describe(adapter)


@pytest.mark.parametrize("sign", ["card", "markers", "rows of markers"])
def test_invariant_8_a_run_that_has_lost_its_manifest_is_not_read_as_plain(sign, adapter, tmp_path):
    stored = support.ROOT / "tests" / "stored" / "v1"
    run = shutil.copytree(stored / "run", tmp_path / "run")
    configure(run, base_model_name_or_path=str(stored / "model"))
    (run / "manifest.json").unlink()
    with pytest.raises(UsageError, match="is unfinished"):
        describe(run)
    (run / "plan.json").unlink()
    if sign == "card":
        run = adapter
        (run / "README.md").write_text("---\ntags: [numerologic, number-format-reversed]\n---\n")
    elif sign == "markers":
        configure(run, trainable_token_indices=None)
    else:
        (run / "tokenizer.json").unlink()
    with pytest.raises(UsageError, match=r"is an adapter without our manifest\.json"):
        describe(run)
