"""More or less capacity than a LoRA on attention: other targets, and a full fine-tune."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

import numerologic as nl
from numerologic_core.artifacts.run import milestones
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import describe
from pretrain.estimate import estimate
from pretrain.export import export
from pretrain.plan import check_model
from pretrain.settings import Architecture, TrainSettings
from tests import families, support
from tests.pretrain.helpers import (
    QUICK,
    assert_same_training,
    before_logging,
    flags,
    losses,
    quick_train,
    stop_after,
    weights,
)

ATTENTION = {f"self_attn.{name}_proj" for name in "qkvo"}
MLP = {f"mlp.{name}_proj" for name in ("gate", "up", "down")}
FULL = {"full_finetune": True, "lr": 1e-3, "milestone_tokens": 1024}


def adapted(run):
    """The layers that have a LoRA, by their paths inside a decoder layer."""
    paths = [name.partition(".lora_")[0] for name in weights(run) if ".lora_" in name]
    return {path.split("layers.")[-1].split(".h.")[-1][2:] for path in paths}


@pytest.mark.parametrize(
    ("shape", "targets", "layers"),
    [
        ("llama", "all", ATTENTION | MLP),
        ("llama", "v_proj, up_proj", {"self_attn.v_proj", "mlp.up_proj"}),
        ("gpt2", ["mlp.c_proj"], {"mlp.c_proj"}),
        ("gpt2", ["c_proj"], {"attn.c_proj", "mlp.c_proj"}),
    ],
)
def test_the_targets_get_a_lora(shape, targets, layers, tiny_dataset, tmp_path):
    base = support.save_model(tmp_path / "base", shape)
    run = quick_train(tiny_dataset, base, tmp_path / "run", lora_targets=targets, tokens=512)
    assert adapted(run) == layers
    recorded = describe(run).training["lora_targets"]
    assert recorded == {"v_proj, up_proj": ["up_proj", "v_proj"]}.get(str(targets), targets)


def test_all_targets_work_on_a_four_bit_base(tiny_dataset, tiny_model, tmp_path):
    pytest.importorskip("bitsandbytes")
    options = {"lora_targets": "all", "four_bit": True, "loss": "ntl"}
    run = quick_train(tiny_dataset, tiny_model, tmp_path, **options)
    assert adapted(run) == ATTENTION | MLP and losses(run)[-1] < losses(run)[0]
    assert isinstance(nl.load(run, four_bit=True).generate("in", max_new_tokens=1), str)


def test_routed_experts_and_routers_get_no_lora(tiny_dataset, tmp_path, capsys):
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 2}
    sizes |= {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
    base = families.save(tmp_path / "base", "qwen2_moe", families.Family(sizes))
    run = quick_train(tiny_dataset, base, tmp_path / "run", lora_targets="all", tokens=512)
    assert adapted(run) == ATTENTION | {name.replace(".", ".shared_expert.") for name in MLP}
    assert "routed experts" in capsys.readouterr().err
    assert load_model(run).info.trained
    full = quick_train(tiny_dataset, base, tmp_path / "full", **FULL, tokens=512)
    before, after = (dict(load_model(each).model.named_parameters()) for each in (base, full))
    assert not any(torch.equal(before[name], after[name]) for name in before)


def test_a_vision_tower_stays_as_it_is(tiny_dataset, tmp_path):
    base = support.save_vision_model(tmp_path / "base")
    run = quick_train(tiny_dataset, base, tmp_path / "lora", lora_targets="all", tokens=512)
    assert adapted(run) == ATTENTION | MLP and not any("vision" in name for name in weights(run))
    full = quick_train(tiny_dataset, base, tmp_path / "full", **FULL, tokens=512)
    before, after = (dict(load_model(each).model.named_parameters()) for each in (base, full))
    for name in before:
        assert torch.equal(before[name], after[name]) == ("language_model" not in name), name


@pytest.mark.parametrize("targets", ["q_proj,v_porj", "lm_head", "embed_tokens", "all,q_proj"])
def test_an_unknown_target_is_refused_before_weights_load(targets, tiny_model, monkeypatch):
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", None)
    with pytest.raises(nl.UsageError, match="Choose from: down_proj, gate_proj, k_proj, o_proj"):
        check_model(tiny_model, TrainSettings(lora_targets=targets), 64)


@pytest.fixture(scope="module")
def full_run(tmp_path_factory, tiny_dataset, tiny_model):
    return quick_train(tiny_dataset, tiny_model, tmp_path_factory.mktemp("full") / "run", **FULL)


@pytest.mark.parametrize("shape", [{}, {"shape": "phi", "tied": False}])
def test_a_full_fine_tune_moves_each_weight_at_its_rate(shape, tiny_dataset, tmp_path):
    base = support.save_model(tmp_path / "base", **shape)
    start, run = (
        quick_train(tiny_dataset, base, tmp_path / str(rate), tokens=512, **FULL | rates)
        for rate, rates in enumerate([{"lr": 1e-30, "marker_lr": 1e-30}, {}])
    )
    markers = list(load_model(run).codec.marker_ids.values())
    for name, weight in weights(run).items():
        # Adam's first step is as long as its rate.
        moved = (weight - weights(start)[name]).abs()
        if len(weight) == markers[-1] + 1:
            assert moved[markers].max() == pytest.approx(3e-2, rel=0.01)
            moved = moved[: markers[0]]
        assert moved.max() == pytest.approx(1e-3, rel=0.02), name


def test_a_full_fine_tune_is_a_whole_model_with_milestones(full_run, quick_run, tmp_path):
    assert losses(full_run)[0] == pytest.approx(losses(quick_run)[0], abs=1e-6)
    assert describe(full_run).training == {
        **{"tokens": 2048, "batch_tokens": 512, "lr": 1e-3, "marker_lr": 3e-2},
        **{"full_finetune": True, "dtype": "float32"},
    }
    (milestone,) = milestones(full_run)
    assert nl.load(milestone).generate("in 19", max_new_tokens=2, raw=True)
    export(full_run, tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), weights(full_run))
    for folder in (full_run, tmp_path):
        card = (folder / "README.md").read_text()
        assert "in all its weights" in card and "LoRA" not in card and "peft" not in card


def test_a_full_fine_tune_resumes_and_is_repaired_bit_for_bit(
    full_run, tiny_dataset, tiny_model, tmp_path, monkeypatch, capsys
):
    run = stop_after(monkeypatch, 1, tiny_dataset, tiny_model, tmp_path, **FULL)
    size = estimate(tiny_dataset, "numerologic", tiny_model, TrainSettings(**QUICK | FULL)).size
    checkpoint = sum(file.stat().st_size for file in run.glob("checkpoints/1/*"))
    assert size.checkpoint_bytes / 3 == pytest.approx(checkpoint, rel=0.1)

    quick_train(tiny_dataset, tiny_model, run, **FULL, rank=64, lora_targets="no_such_layer")
    assert "Without effect in this run: `rank`, `lora_targets`." in capsys.readouterr().err
    assert_same_training(run, full_run, exact=True)
    assert size.trainable == sum(weight.numel() for weight in weights(run).values())
    stored = sum(file.stat().st_size for file in run.rglob("*.*"))
    assert size.run_bytes(milestones=1) == pytest.approx(stored, rel=0.1)

    (run / "milestones" / "1024" / "model.safetensors").write_bytes(b"damaged")
    (run / "config.json").unlink()
    quick_train(tiny_dataset, tiny_model, run, **FULL)
    for part in ("milestones/1024/model.safetensors", "config.json"):
        assert (run / part).read_bytes() == (full_run / part).read_bytes()


def test_a_full_fine_tune_in_bfloat16_keeps_float32_weights(
    full_run, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    dtypes = set()
    before_logging(
        monkeypatch, lambda s, _: dtypes.update(p.dtype for p in s.objective.parameters())
    )
    options = FULL | {"dtype": "bfloat16", "gradient_checkpointing": True}
    run = quick_train(tiny_dataset, tiny_model, tmp_path, **options)
    assert dtypes == {weight.dtype for weight in weights(run).values()} == {torch.float32}
    assert losses(full_run) != losses(run) == pytest.approx(losses(full_run), abs=0.02)
    assert json.loads((run / "config.json").read_text()) == json.loads(
        (full_run / "config.json").read_text()
    )


def test_settings_written_out_in_full_leave_the_rate_to_the_method():
    written = TrainSettings.parse(TrainSettings().model_dump(mode="json", exclude_none=True))
    full = written.changed(full_finetune=True)
    assert (written.learning_rate, full.learning_rate) == (2e-4, 2e-5)
    assert full.optimisation() == TrainSettings(full_finetune=True).optimisation()
    assert full.changed(full_finetune=False) == written and not full.without_effect()
    listed = TrainSettings(lora_targets="v_proj,q_proj", loss="a.py:B", loss_weight=2)
    assert TrainSettings.parse(listed.model_dump(mode="json")) == listed == listed.changed()


def test_what_a_full_fine_tune_cannot_do_is_refused(
    cli, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    command = ["train", tiny_dataset, "--arm=plain", "--model", tiny_model, *flags()]
    command += ["--out", tmp_path / "run", "--full-finetune"]
    for flag in ("--four-bit", "--fsdp"):
        assert f"{flag} is for a frozen base model" in cli(*command, flag, code=2).err
    with pytest.raises(nl.UsageError, match="for a pretrained model"):
        check_model(Architecture(), TrainSettings(full_finetune=True), 64)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    assert "Launch without FSDP" in cli(*command, code=2).err
