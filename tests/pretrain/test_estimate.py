import os

import pytest
import torch
import transformers

from pretrain import trial
from pretrain.estimate import estimate, size_run
from pretrain.settings import Architecture, TrainSettings
from tests.pretrain.helpers import flags, quick_build, weights


def test_a_dry_run_writes_nothing_and_counts_what_a_run_trains(
    cli, quick_run, tiny_dataset, tiny_model, tmp_path
):
    options = ["--arm=numerologic", "--model", tiny_model, "--out", tmp_path / "run", *flags()]
    printed = " ".join(cli("train", tiny_dataset, *options, "--dry-run").out.split())
    trained = sum(weight.numel() for weight in weights(quick_run).values())
    assert f"Trainable parameters {trained:,} " in printed and "Steps 4 " in printed
    assert not (tmp_path / "run").exists()


def test_a_dry_run_refuses_a_trained_model_as_training_does(cli, quick_run, tiny_dataset, tmp_path):
    cli("export", quick_run, "--out", tmp_path / "merged")
    for model in (quick_run, tmp_path / "merged"):
        command = ["train", tiny_dataset, "--arm=plain", "--model", model, "--out", tmp_path / "r"]
        refusal = cli(*command, "--dry-run", code=2).err
        assert "already trained" in refusal and refusal == cli(*command, code=2).err


def test_llama_2_7b_from_its_config_alone(tiny_source, tiny_model, tmp_path, monkeypatch):
    dataset = quick_build(tiny_source, tiny_model, tmp_path / "data", seq_len=2048, tokens=8192)
    transformers.LlamaConfig(max_position_embeddings=4096).save_pretrained(tmp_path / "7b")

    def size(**changes):
        settings = TrainSettings(embeddings="full", dtype="bfloat16", **changes)
        return estimate(dataset, "numerologic", tmp_path / "7b", settings)

    paper = size()
    assert paper.size.parameters == 6_738_415_616
    assert paper.size.trainable == 32 * 4 * 2 * 4096 * 8 + 2 * 32_000 * 4096
    assert paper.memory["frozen weights"] == 2 * paper.size.parameters
    # Eleven adapters in each of `paper`'s six runs.
    assert 6 * paper.size.run_bytes(milestones=10) == pytest.approx(71.4e9, rel=0.01)
    small = size(four_bit=True, gradient_checkpointing=True)
    assert small.memory["frozen weights"] == pytest.approx(4.2e9, rel=0.05)
    assert small.memory["activations"] < paper.memory["activations"] / 5
    full = size(full_finetune=True)
    assert full.size.trainable == paper.size.parameters and "frozen weights" not in full.memory
    assert 18 < full.memory_bytes / paper.size.parameters < 22
    assert full.size.run_bytes(milestones=0) == pytest.approx(4 * paper.size.parameters, rel=1e-3)
    monkeypatch.setenv("WORLD_SIZE", "8")
    assert size(fsdp=True).memory["frozen weights"] < paper.memory["frozen weights"] / 4


def test_full_logits_are_counted_where_they_are_made(tiny_source, tiny_model, tmp_path):
    dataset = quick_build(tiny_source, tiny_model, tmp_path / "data", seq_len=2048, tokens=8192)

    def loss_bytes(config, heldout_docs):
        config.save_pretrained(tmp_path / "model")
        settings = TrainSettings(
            dtype="bfloat16", gradient_checkpointing=True, heldout_docs=heldout_docs
        )
        return estimate(dataset, "plain", tmp_path / "model", settings).memory["loss"]

    capped = transformers.Gemma2Config(num_hidden_layers=2)
    uncapped = transformers.Gemma2Config(num_hidden_layers=2, final_logit_softcapping=None)
    in_float32 = 2048 * 256_000 * 4
    assert loss_bytes(capped, 0) > 3 * in_float32 and loss_bytes(uncapped, 0) < 1.1 * in_float32
    assert loss_bytes(uncapped, 16) > 2 * in_float32


def test_a_run_is_sized_alike_without_its_dataset(tiny_dataset, tiny_model, monkeypatch):
    settings = TrainSettings(lora_targets="all", batch_tokens=640, fsdp=True)
    sized = size_run(str(tiny_model), "numerologic", settings, seq_len=64, rows=128, processes=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    expected = estimate(tiny_dataset, "numerologic", tiny_model, settings)
    assert (sized.size, sized.memory_bytes) == (expected.size, expected.memory_bytes)
    assert sized.steps == expected.schedule.steps == 13


def test_a_model_from_scratch_is_sized():
    sized = size_run(Architecture(), "numerologic", TrainSettings(), seq_len=32, rows=1000)
    layers, tables = 6 * (12 * 384**2 + 13 * 384) + 2 * 384, (257 + 3 + 256) * 384
    assert (sized.size.trainable, sized.steps) == (layers + tables, 100)


@pytest.mark.parametrize("scratch", [False, True])
def test_a_trial_takes_real_steps_with_the_loss_and_leaves_nothing(
    scratch, tiny_model, tmp_path, monkeypatch
):
    steps = []

    def watched(*arguments, fit=trial.fit):
        for step in fit(*arguments):
            steps.append(step)
            yield step

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trial, "SECONDS", 0)
    monkeypatch.setattr(trial, "fit", watched)
    model = Architecture(layers=1, heads=2, width=32) if scratch else str(tiny_model)
    random_state = torch.get_rng_state()
    speed = trial.measure_speed(model, "numerologic", TrainSettings(loss="ntl"), 64)
    assert speed.device == "cpu in float32" and min(speed.training, speed.scoring) > 0
    assert [step.tokens for step in steps] == [2048, 2048] and steps[-1].number_loss > 0
    assert not os.listdir() and torch.equal(random_state, torch.get_rng_state())
