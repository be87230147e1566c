"""Every stage on the pretend GPUs, offline, against the same stage on the CPU."""

import gc
import json
import shutil
import signal
import weakref
from functools import partial

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

import numerologic
from numerologic.experiments.recipe_file import PACKAGED
from pretrain import trial
from pretrain.objective import Objective
from pretrain.settings import TrainSettings
from tests import fake_hub, pretend_gpu
from tests.evaluation.probe import planted
from tests.pretrain.helpers import (
    assert_same_training,
    before_logging,
    flags,
    losses,
    quick_build,
    quick_train,
)
from tests.pretrain.test_loss_runs import OWN

QUESTIONS = ["--mmlu", PACKAGED / "sample" / "questions", "--limit=1"]
EXACT = "--dtype=float32"


@pytest.fixture
def gpu_cli(gpu):
    def run(*arguments, code=0, **hardware):
        return gpu(partial(pretend_gpu.cli, code=code), *arguments, **hardware)

    return run


@pytest.fixture
def training(tiny_dataset, tiny_model):
    return ["train", tiny_dataset, "--arm=numerologic", "--model", tiny_model, *flags()]


@pytest.fixture(scope="module")
def cpu_run(tmp_path_factory, tiny_dataset, tiny_model):
    return quick_train(tiny_dataset, tiny_model, tmp_path_factory.mktemp("cpu") / "run")


def figures(scores):
    logprobs = pq.read_table(scores / "questions.parquet")["logprobs"].combine_chunks().flatten()
    held_out = pq.read_table(scores / "heldout.parquet").to_pylist()
    return [*logprobs.to_pylist(), *(row["other_bits"] / row["other_bytes"] for row in held_out)]


def mix_devices():
    for left, right in (("gpu:0", "cpu"), ("gpu:0", "gpu:1")):
        with pytest.raises(RuntimeError, match="on one device"):
            torch.ones(2, device=left) + torch.ones(2, device=right)
    with pytest.raises(TypeError, match="numpy"):
        torch.ones(2, device="gpu").numpy()
    return (torch.ones(2, device="gpu:1") + torch.tensor(2.0)).tolist()


def test_the_pretend_gpus_refuse_what_cuda_refuses(gpu):
    assert gpu(mix_devices) == [3, 3]


def stop_after_two_steps(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        before_logging(
            patch, lambda _, step: step.number == 2 and signal.raise_signal(signal.SIGTERM)
        )
        return pretend_gpu.cli(*arguments, code=1)


@pytest.mark.parametrize(
    "method",
    [{}, {"embeddings": "full", "lora_targets": "all", "loss": "del"}],
)
def test_invariant_12_training_and_resuming_say_their_device_and_equal_the_cpus(
    method, gpu, gpu_cli, training, tiny_dataset, tiny_model, tmp_path
):
    command = [*training, "--out", tmp_path / "gpu", *flags(**method)]
    assert "Training on gpu:0 in float32." in gpu(stop_after_two_steps, *command, EXACT).err
    assert "Give --dtype float32" in gpu_cli(*command, code=2).err
    assert "other settings" in gpu_cli(*command, EXACT, "--four-bit", code=2).err
    said = gpu_cli(*command, EXACT, "--no-liger").err
    assert "after step 2" in said and "they are switched off" in said
    on_cpu = quick_train(tiny_dataset, tiny_model, tmp_path / "cpu", **method)
    assert_same_training(tmp_path / "gpu", on_cpu)


def test_a_full_fine_tune_with_a_users_loss_equals_the_cpus(
    gpu, gpu_cli, training, tiny_dataset, tiny_model, tmp_path
):
    (tmp_path / "mine.py").write_text(OWN)  # It makes a tensor without naming a device.
    method = {"full_finetune": True, "lr": 1e-3, "loss": f"{tmp_path}/mine.py:MyDistance"}
    command = [*training, *flags(**method), "--out"]
    gpu(stop_after_two_steps, *command, tmp_path / "gpu", EXACT)
    gpu_cli(*command, tmp_path / "gpu", EXACT)
    on_cpu = quick_train(tiny_dataset, tiny_model, tmp_path / "cpu", **method)
    assert_same_training(tmp_path / "gpu", on_cpu)
    assert "in float16" in gpu_cli(*command, tmp_path / "narrow", bfloat16=False).err
    assert losses(tmp_path / "narrow") == pytest.approx(losses(on_cpu), abs=0.02)
    said = gpu_cli(*command, tmp_path / "large", largest_tensor=200_000, code=1).err
    assert "--gradient-checkpointing" in said and "--four-bit" not in said


def brief_trial(model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "SECONDS", 0)
        return trial.measure_speed(model, "numerologic", TrainSettings(loss="ntl"), 64)


def test_a_trial_runs_on_the_gpu(gpu, tiny_model):
    assert gpu(brief_trial, str(tiny_model)).device == "gpu:0 in bfloat16"


@pytest.mark.parametrize(("bfloat16", "dtype"), [(True, "bfloat16"), (False, "float16")])
def test_training_is_in_16_bits_by_default(bfloat16, dtype, gpu_cli, training, cpu_run, tmp_path):
    said = gpu_cli(*training, "--out", tmp_path, "--gradient-checkpointing", bfloat16=bfloat16).err
    assert f"Training on gpu:0 in {dtype}." in said
    assert json.loads((tmp_path / "manifest.json").read_text())["training"]["dtype"] == dtype
    assert losses(cpu_run) != losses(tmp_path) == pytest.approx(losses(cpu_run), abs=0.02)


@pytest.mark.parametrize(("device", "named"), [("gpu:1", "gpu:1"), ("all", "2 GPUs")])
def test_invariant_12_scores_equal_the_cpus(
    device, named, cli, gpu_cli, cpu_run, tiny_dataset, tmp_path
):
    command = ["evaluate", cpu_run, *QUESTIONS, "--dataset", tiny_dataset, "--out"]
    assert "Scoring on cpu in float32." in cli(*command, tmp_path / "cpu").err
    for dtype, rounding in (("float32", 1e-4), ("bfloat16", 0.03)):
        said = gpu_cli(*command, tmp_path / dtype, "--device", device, "--dtype", dtype).err
        assert f"Scoring on {named} in {dtype}." in said
        assert figures(tmp_path / dtype) == pytest.approx(figures(tmp_path / "cpu"), abs=rounding)


def devices_of(run, device):
    return {
        str(weight.device) for weight in numerologic.load(run, device=device).model.parameters()
    }


def test_all_spreads_a_model_over_the_gpus_and_never_offloads_it(gpu, gpu_cli, cpu_run):
    assert gpu(devices_of, cpu_run, "all") == {"gpu:0", "gpu:1"}
    said = gpu_cli("generate", cpu_run, "In", "--device=all", code=1, free_memory=40_000).err
    assert "Out of memory on 2 GPUs" in said and "--four-bit" in said


def test_generation_and_export_equal_the_cpus(cli, gpu_cli, cpu_run, tmp_path):
    command = ["generate", cpu_run, "In 1999", "--max-new-tokens=12", "--constrain", EXACT]
    for device in ("gpu:1", "all"):
        assert gpu_cli(*command, "--device", device).out == cli(*command).out
    sampled = gpu_cli(*command, "--temperature=1")
    assert "on gpu:0 in float32" in sampled.err
    assert sampled.out == gpu_cli(*command, "--temperature=1").out
    assert "on cpu" in gpu_cli("export", cpu_run, "--out", tmp_path / "cpu").err
    assert "on gpu:0" in gpu_cli("export", cpu_run, "--out", tmp_path / "gpu", "--device=auto").err
    merged = [load_file(tmp_path / name / "model.safetensors") for name in ("cpu", "gpu")]
    torch.testing.assert_close(*merged)


def test_the_probe_finds_the_planted_helix(gpu_cli, tiny_dataset, tmp_path):
    adder = planted.save_adder(tmp_path / "adder")
    command = ["probe", adder, "--prompt", planted.PROMPT, "--pairs=4", "--micro-batch-rows=2k"]
    said = gpu_cli(*command, "--out", tmp_path / "out", EXACT).err
    found = json.loads((tmp_path / "out" / "probe.json").read_text())
    assert "Probing on gpu:0 in float32." in said
    assert found["behaviour"]["prompts"][0]["right"] == 10_000 and found["periods"]


def test_the_place_value_probe_loads_its_baseline(gpu_cli, tiny_source, tiny_model, tmp_path):
    data = quick_build(tiny_source, tiny_model, tmp_path / "data", tokens=2048, validation_docs=20)
    run = quick_train(data, tiny_model, tmp_path / "run")
    options = ["--dataset", data, "--baseline", tiny_model, "--analyses=none"]
    assert "in bfloat16" in gpu_cli("probe", run, *options, "--out", tmp_path / "out").err
    assert json.loads((tmp_path / "out" / "probe.json").read_text())["places"]


def test_arithmetic_from_scratch(gpu_cli, tmp_path):
    (tmp_path / "sums.yaml").write_text(
        "scratch: {layers: 1, heads: 2, width: 32, context: 32}\nformats: numerologic\n"
        "tasks: {add-int-2: 64}\nproblems: {tests: 4, tests_per_length: 0}\ncurve: {points: 1}"
    )
    command = ["arithmetic", tmp_path / "sums.yaml", "--out", tmp_path / "out"]
    said = gpu_cli(*command).err
    assert "Training on gpu:0 in bfloat16." in said and "Answering on gpu:0 in bfloat16." in said


def evaluate_and_look(*arguments):
    """Return the weights that outlive the command, and where attention could have used cuDNN."""
    from numerologic_core.modeling import loading

    weights, load = [], loading.load_model

    def watched(*given):
        loaded = load(*given)
        weights.extend(map(weakref.ref, [*loaded.model.parameters(), *loaded.model.buffers()]))
        return loaded

    gc.disable()  # Whatever is freed must be freed by the stage.
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loading, "load_model", watched)
            pretend_gpu.cli(*arguments)
        return [weight() is not None for weight in weights], pretend_gpu.cudnn_allowed
    finally:
        gc.enable()


def test_scoring_avoids_cudnn_and_frees_every_weight(gpu, cpu_run, tiny_dataset, tmp_path):
    command = ["evaluate", cpu_run, *QUESTIONS, "--dataset", tiny_dataset, "--out", tmp_path]
    alive, cudnn_allowed = gpu(evaluate_and_look, *command)
    assert alive and not any(alive)
    assert cudnn_allowed and not any(cudnn_allowed)


def test_the_advice_after_running_out_of_memory_works_on_the_same_folder(
    cli, gpu_cli, training, cpu_run, tiny_dataset, tmp_path
):
    small = {"largest_tensor": 200_000, "code": 1}  # The weights fit, and the logits do not.
    scoring = ["evaluate", cpu_run, "--tasks=none", "--dataset", tiny_dataset]
    for name, command in (("run", training), ("scores", scoring)):
        command = [*command, "--out", tmp_path / name]
        said = gpu_cli(*command, EXACT, **small).err
        assert "Out of memory on gpu:0" in said and "Traceback" not in said
        assert "--four-bit" in said and "--dtype bfloat16" in said
        assert (tmp_path / name / "plan.json").exists()
        advice = ["--dtype=bfloat16", "--four-bit"]  # bitsandbytes needs a real device.
        assert "on cpu in bfloat16 with 4-bit weights" in cli(*command, *advice).err
        assert "already" in cli(*command, *advice).err
        assert "other settings" in cli(*command, EXACT, code=2).err
    said = gpu_cli(*scoring, "--out", tmp_path / "new", largest_tensor=1000, code=1).err
    assert "Out of memory" in said and not (tmp_path / "new").exists()


def test_a_recipes_advice_names_its_keys(gpu_cli, tiny_model, tiny_source, tmp_path):
    recipe = "build: {tokens: 1024, seq_len: 512, validation_docs: 0}\nevaluate: {limit: 1}\n"
    (tmp_path / "mine.yaml").write_text(recipe + "train: {batch_tokens: 1024}")
    options = ["--model", tiny_model, "--source", tiny_source, *QUESTIONS[:2]]
    command = ["run", tmp_path / "mine.yaml", *options, "--out", tmp_path / "out"]
    assert "`evaluate.four_bit: true`" in gpu_cli(*command, largest_tensor=1000, code=1).err


def loads_with_hub_kernels(model):
    import kernels

    from numerologic_core.environment import without_hub_kernels

    with without_hub_kernels(), pytest.raises(OSError):  # As bitsandbytes asks on some CPUs.
        kernels.get_kernel("kernels-community/quantization-bitsandbytes", version=1)
    return numerologic.load(model).model.use_kernels


def test_invariant_12_no_kernel_is_fetched(gpu, tiny_model):
    assert gpu(loads_with_hub_kernels, tiny_model) is False


def test_a_wrong_device_is_refused(gpu_cli, training, tmp_path):
    command = [*training, "--out", tmp_path / "run"]
    assert "cpu, auto, all, gpu, gpu:0, gpu:1" in gpu_cli(*command, "--device=gpu:2", code=2).err
    assert "torchrun" in gpu_cli(*command, "--device=all", code=2).err
    assert "torch cannot compute on gpu:0" in gpu_cli(*command, largest_tensor=0, code=2).err
    assert not (tmp_path / "run").exists()


def doctor_with_a_faulty_gpu():
    def faulty(self, *inputs, forward=Objective.forward):
        sums, error = forward(self, *inputs), 1 if self.placement.device.type == "cpu" else 1.1
        return sums._replace(cross_entropy=sums.cross_entropy * error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Objective, "forward", faulty)
        return pretend_gpu.cli("doctor", code=1).out


def test_doctor_compares_each_gpu_with_the_cpu_offline(gpu, gpu_cli):
    lines = {line.split()[1]: line for line in gpu_cli("doctor", count=1).out.splitlines()}
    assert all(lines[name].startswith("ok") for name in ("disk", "devices", "build", "cpu"))
    assert "torch 2." in lines["libraries"] and "in bfloat16, within" in lines["gpu:0"]
    faulty = gpu(doctor_with_a_faulty_gpu, count=1)
    assert "FAILED gpu:0" in faulty and "Do not train on it" in faulty


def run_from_the_hub_and_then_offline(folder, model):
    configs = fake_hub.write_c4_layout(folder / "repository")
    command = ["run", folder / "mine.yaml", *QUESTIONS[:2], "--out", folder / "out"]
    served = {"configs": configs, "models": {"some/model": model}}
    with (
        pytest.MonkeyPatch.context() as patch,
        fake_hub.fake_hub("some/corpus", folder / "repository", **served) as hub,
    ):
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "cache"))
        timeout = fake_hub.once(408)
        hub.cdn.fault = lambda path: timeout(path) if path.endswith(".parquet") else None
        hub.rate_limit = fake_hub.RateLimit(3)
        first = pretend_gpu.cli(*command)
        assert hub.rate_limit.refused and timeout("again") is None
        shutil.rmtree(folder / "out" / "runs" / "numerologic-seed0")
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        return first, pretend_gpu.cli(*command)


def test_a_recipe_goes_from_the_hub_to_its_tables_and_resumes_offline(gpu, tiny_model, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "model: some/model\ntrain: {batch_tokens: 512}\nevaluate: {limit: 1}\n"
        "build: {source: 'hf://datasets/some/corpus', config: en, tokens: 2k, seq_len: 64, "
        "validation_docs: 4}"
    )
    first, offline = gpu(run_from_the_hub_and_then_offline, tmp_path, tiny_model)
    assert first.err.count("Training on gpu:0") == 2 and first.err.count("Scoring on gpu:0") == 3
    assert offline.err.count("Training on gpu:0") == 1 and offline.out == first.out
    report = json.loads((tmp_path / "out" / "report" / "report.json").read_text())
    assert report["slices"]["all"]["scores"].keys() == {"untouched", "plain", "numerologic"}
