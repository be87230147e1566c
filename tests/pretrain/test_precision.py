import pytest
import torch

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.modeling.heldout import score_documents, summarise
from numerologic_core.modeling.loading import load_model
from tests import support
from tests.pretrain.helpers import before_logging, log, quick_train


@pytest.mark.parametrize(("shape", "tied"), [("llama", True), ("neox", False), ("gpt2", True)])
def test_in_bfloat16_lora_and_the_logits_are_not_rounded(shape, tied, tiny_dataset, tmp_path):
    base = support.save_model(tmp_path / "base", shape, tied=tied)
    run = quick_train(tiny_dataset, base, tmp_path / "run", lr=1e-5)
    exact, narrow, base = (
        load_model(name, choose_placement(dtype=dtype)).model
        for name, dtype in ((run, "float32"), (run, "bfloat16"), (base, "float32"))
    )
    layers = {name: layer for name, layer in narrow.named_modules() if hasattr(layer, "up")}
    assert layers
    for name, layer in layers.items():
        before = base.get_submodule(name).weight
        learnt = exact.get_submodule(name).weight - before
        assert torch.equal(layer.weight, before.bfloat16()) and learnt.abs().max() > 0
        kept = layer.up @ layer.down
        torch.testing.assert_close(
            kept.T if shape == "gpt2" else kept, learnt, atol=2e-8, rtol=0.02
        )
    ids = torch.arange(100, 120)[None]
    logits = narrow(ids).logits
    assert logits.dtype == torch.float32 and not torch.equal(logits, logits.bfloat16().float())
    torch.testing.assert_close(logits, exact(ids).logits, atol=0.02, rtol=0)


@pytest.mark.parametrize("embeddings", ["new-rows", "full"])
def test_a_4_bit_run_scores_as_it_did_in_training(embeddings, tiny_dataset, tiny_model, tmp_path):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    run = quick_train(tiny_dataset, tiny_model, tmp_path, four_bit=True, embeddings=embeddings)
    texts = Dataset(tiny_dataset).validation_texts()[:1]
    bits = {}
    for four_bit in (False, True):
        model, _, codec, _ = load_model(run, choose_placement(four_bit=four_bit))
        assert (bitsandbytes.nn.Linear4bit in map(type, model.modules())) == four_bit
        bits[four_bit] = summarise(score_documents(model, codec, texts))["bits_per_byte"]
    logged = pytest.approx(log(run)[-1]["heldout_bits_per_byte"], rel=1e-6)
    assert bits[True] == logged != bits[False]


def test_peft_does_not_widen_the_input_of_lora(tiny_dataset, tiny_model, tmp_path, monkeypatch):
    dtypes = set()

    def watch(session, step):
        for name, layer in session.objective.named_modules():
            if name.endswith("o_proj.lora_A.default"):
                layer.register_forward_pre_hook(lambda _, inputs: dtypes.add(inputs[0].dtype))

    before_logging(monkeypatch, watch)
    quick_train(tiny_dataset, tiny_model, tmp_path, dtype="bfloat16", tokens=1024)
    assert dtypes == {torch.bfloat16}
