import json
import math

import pytest
import torch
import transformers
from peft import AutoPeftModelForCausalLM

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.run import milestones
from numerologic_core.modeling.heldout import score_documents, summarise
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import describe
from pretrain.export import export
from tests import support
from tests.pretrain.helpers import (
    assert_same_training,
    before_logging,
    flags,
    log,
    losses,
    quick_build,
    quick_train,
    weights,
)

SHAPES = {
    "tied": {},
    "untied": {"tied": False},
    "untied-padded": {"shape": "neox", "tied": False, "padding": 16},
    "tied-gpt2": {"shape": "gpt2"},
}


@pytest.mark.parametrize("embeddings", ["new-rows", "full"])
@pytest.mark.parametrize("shape", SHAPES)
def test_live_reloaded_and_merged_logits_agree(
    shape, embeddings, tiny_dataset, tmp_path, monkeypatch
):
    base = support.save_model(tmp_path / "base", **SHAPES[shape])
    live = []
    before_logging(monkeypatch, lambda session, step: live.append(session.objective))
    options = {"embeddings": embeddings, "embedding_lr": 1e-3, "tokens": 1024}
    run = quick_train(tiny_dataset, base, tmp_path / "run", **options)
    export(run, tmp_path / "merged")

    merged, tokenizer, codec, _ = load_model(run)
    ids = torch.tensor([codec.encode("the price rose by 12.5 in 1999")])
    expected = live[-1].model.eval()(ids).logits
    assert live[-1].lean
    for model in (
        merged,
        AutoPeftModelForCausalLM.from_pretrained(run),
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged"),
    ):
        torch.testing.assert_close(model(ids).logits, expected, rtol=0, atol=1e-5)

    original = load_model(base).model
    markers = list(codec.marker_ids.values())
    for table in ("get_input_embeddings", "get_output_embeddings"):
        before, after = getattr(original, table)().weight, getattr(merged, table)().weight
        assert len(after) == max(len(before), len(tokenizer))
        moved = (after[: markers[0]] - before[: markers[0]]).abs().max()
        assert 0 < moved < 3e-3 if embeddings == "full" else moved == 0
        # `<mn>` began as `:`, and has moved at the markers' own rate in both tables.
        assert (after[markers[1]] - before[codec.encode(":")[0]]).abs().max() > 2e-2


def test_markers_start_like_the_digits_a_colon_and_a_brace(tiny_dataset, tmp_path):
    base = support.save_model(tmp_path / "base", "neox", tied=False, padding=16)
    run = quick_train(tiny_dataset, base, tmp_path / "run", tokens=64, marker_lr=1e-12)
    model, tokenizer, codec, _ = load_model(run)
    for table in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
        for marker, like in {"<sn>": "0123456789", "<mn>": ":", "<en>": "}"}.items():
            expected = table[tokenizer.convert_tokens_to_ids(list(like))].mean(0)
            torch.testing.assert_close(table[codec.marker_ids[marker]], expected)


def test_invariant_7_fair_arms_differ_only_in_data_and_marker_rows(
    tiny_dataset, tiny_model, tmp_path
):
    plain, rewritten, reseeded = (
        quick_train(tiny_dataset, tiny_model, tmp_path / f"{arm}{seed}", arm, lr=1e-30, seed=seed)
        for arm, seed in [("plain", 5), ("numerologic", 5), ("plain", 6)]
    )
    # At that rate the adapters are still as they began.
    (extra,) = weights(rewritten).keys() - weights(plain).keys()
    assert weights(rewritten)[extra].shape == (3, 32)
    starts = [name for name in weights(plain) if "lora_A" in name]
    assert {name.split(".")[-3] for name in starts} == {"q_proj", "k_proj", "v_proj", "o_proj"}
    for name in starts:
        assert torch.equal(weights(plain)[name], weights(rewritten)[name])
        assert not torch.equal(weights(plain)[name], weights(reseeded)[name])
    course = [
        [(r["step"], r["tokens"], r.get("lr")) for r in log(run)] for run in (plain, rewritten)
    ]
    assert course[0] == course[1]
    assert describe(plain).training == describe(rewritten).training == describe(reseeded).training


@pytest.mark.parametrize("dataset", ["tiny_dataset", "padded_dataset"])
def test_one_by_eight_equals_eight_by_one(dataset, request, tmp_path):
    dataset = request.getfixturevalue(dataset)
    base = support.save_model(tmp_path / "base", "gpt2")  # Its config asks for dropout.
    whole = quick_train(dataset, base, tmp_path / "1x8", micro_batch_tokens=512)
    for rows in (1, 3):
        split = quick_train(dataset, base, tmp_path / str(rows), micro_batch_tokens=64 * rows)
        assert_same_training(whole, split)


def test_gradient_checkpointing_changes_nothing(quick_run, tiny_dataset, tiny_model, tmp_path):
    run = quick_train(tiny_dataset, tiny_model, tmp_path, gradient_checkpointing=True)
    assert_same_training(run, quick_run)


@pytest.mark.parametrize("embeddings", ["new-rows", "full"])
def test_bfloat16_keeps_float32_weights(embeddings, quick_run, tiny_dataset, tiny_model, tmp_path):
    run = quick_train(tiny_dataset, tiny_model, tmp_path, dtype="bfloat16", embeddings=embeddings)
    assert {weight.dtype for weight in weights(run).values()} == {torch.float32}
    assert losses(run) != losses(quick_run)
    assert losses(run) == pytest.approx(losses(quick_run), abs=0.02)
    assert describe(run).training["dtype"] == "bfloat16"


def test_four_bit_base(quick_run, tiny_dataset, tiny_model, tmp_path, monkeypatch):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    layers = set()
    before_logging(monkeypatch, lambda s, step: layers.update(map(type, s.objective.modules())))
    run = quick_train(
        tiny_dataset, tiny_model, tmp_path, four_bit=True, gradient_checkpointing=True
    )
    assert bitsandbytes.nn.Linear4bit in layers
    assert losses(run) != losses(quick_run)
    assert losses(run) == pytest.approx(losses(quick_run), abs=0.02)
    assert load_model(run).info.training["four_bit"]


def test_a_format_without_markers_trains_no_rows(tiny_source, tiny_model, tmp_path):
    dataset = quick_build(tiny_source, tiny_model, tmp_path / "data", formats="braces", tokens=2048)
    run = quick_train(dataset, tiny_model, tmp_path / "run", "braces")
    assert all("lora_" in name for name in weights(run))
    assert load_model(run).codec.format.name == "braces"


def test_the_log_and_the_milestones_agree_with_reloaded_models(quick_run, tiny_dataset):
    records = log(quick_run)
    assert [record["tokens"] for record in records] == [0, 512, 1024, 1536, 2048]
    assert all(record["tokens_per_second"] > 0 for record in records[1:])
    assert records[-1]["heldout_marker_loss"] < records[0]["heldout_marker_loss"]
    (milestone,) = milestones(quick_run)
    texts = Dataset(tiny_dataset).validation_texts()[:1]
    for folder, record, final in [(milestone, records[2], False), (quick_run, records[4], True)]:
        model, _, codec, info = load_model(folder)
        assert (info.tokens, info.final) == (record["tokens"], final)
        for name, value in summarise(score_documents(model, codec, texts)).items():
            assert math.isclose(record[f"heldout_{name}"], value, rel_tol=1e-5)


def test_tensorboard_and_wandb_get_the_log(tiny_dataset, tiny_model, tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / "home"))
    run = quick_train(
        tiny_dataset, tiny_model, tmp_path / "run", report_to=["tensorboard", "wandb"]
    )
    wandb.teardown()
    scalars = events.EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in scalars] == pytest.approx(losses(run))
    (offline,) = run.glob("wandb/offline-run-*/*.wandb")
    assert b"heldout_bits_per_byte" in offline.read_bytes()


@pytest.mark.parametrize("store", ["gcs", "s3"])
def test_a_dataset_in_a_bucket(store, request, quick_run, tiny_source, tiny_model, tmp_path):
    dataset = quick_build(
        tiny_source, tiny_model, f"{request.getfixturevalue(store)}/train", validation_docs=8
    )
    assert_same_training(quick_train(dataset, tiny_model, tmp_path), quick_run, exact=True)


def test_the_command_prints_its_result_and_does_not_train_twice(
    cli, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    command = ["train", tiny_dataset, "--arm=numerologic", "--model", tiny_model, "--out", tmp_path]
    first = cli(*command, *flags())
    assert f"{log(tmp_path)[-1]['heldout_marker_loss']:.3f}" in first.out
    assert json.loads((tmp_path / "manifest.json").read_text())["kind"] == "run"
    monkeypatch.setattr("pretrain.train._train", None)
    again = cli(*command, *flags(micro_batch_tokens=64))
    assert again.out == first.out and "already trained" in again.err
    assert "lr=0.01, but you asked for lr=0.5" in cli(*command, *flags(lr=0.5), code=2).err
