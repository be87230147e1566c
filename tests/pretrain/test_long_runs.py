import json
import os
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

from numerologic_core.artifacts.run import milestones
from numerologic_core.errors import RunError, UsageError
from numerologic_core.modeling.loading import load_model
from tests import support
from tests.damage.harm import room_for
from tests.pretrain.helpers import (
    assert_same_training,
    before_logging,
    flags,
    log,
    quick_train,
    stop_after,
    weights,
)

TORCHRUN = (
    "torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port} "
    "--no-python"
)
# Processes take longer to start than to train, so one launch runs several commands in turn.
IN_TURN = """
import json, sys
from numerologic.cli.main import main

for sys.argv in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as stopped:
        assert not stopped.code
"""
# Three rows a step, so the second process has nothing in its second micro-batch.
UNEVEN = {"batch_tokens": 192, "tokens": 1024, "micro_batch_tokens": 64}
METHODS = {
    "lora": UNEVEN,
    "full": UNEVEN | {"loss": "del", "loss_weight": 1, "full_finetune": True},
}


def command(dataset, model, out, *options):
    arguments = ["train", dataset, "--arm=numerologic", "--model", model, "--out", out, *options]
    return [support.COMMAND, *map(str, arguments)]


def test_after_kill_9_the_same_command_ends_on_the_same_weights(
    tiny_dataset, tiny_model, tmp_path, capsys
):
    changes = {"tokens": 8192, "batch_tokens": 256, "milestone_tokens": 1024}
    run = tmp_path / "killed"
    options = flags(**changes, checkpoint_seconds=0)
    with subprocess.Popen(command(tiny_dataset, tiny_model, run, *options)) as process:
        while not (run / "milestones" / "2048").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert not (run / "manifest.json").exists()
    with (run / "metrics.jsonl").open("a") as stream:
        stream.write('{"step": 31, "loss": 1}\n{"step": 3')

    quick_train(tiny_dataset, tiny_model, run, **changes)
    assert "Continuing" in capsys.readouterr().err
    unbroken = quick_train(tiny_dataset, tiny_model, tmp_path / "unbroken", **changes)
    assert_same_training(run, unbroken, exact=True)
    assert [record["step"] for record in log(run)] == list(range(33))
    assert sorted(os.listdir(run)) == sorted(os.listdir(unbroken))
    for kept, expected in zip(milestones(run), milestones(unbroken), strict=True):
        torch.testing.assert_close(weights(kept), weights(expected), rtol=0, atol=0)


@pytest.mark.parametrize("embeddings", ["new-rows", "full"])
def test_sigterm_saves_first(embeddings, tiny_dataset, tiny_model, tmp_path, monkeypatch):
    handler, inputs = signal.getsignal(signal.SIGTERM), (tiny_dataset, tiny_model)
    run = stop_after(monkeypatch, 2, *inputs, tmp_path / "run", embeddings=embeddings)
    assert signal.getsignal(signal.SIGTERM) == handler
    with pytest.raises(UsageError, match="unfinished"):
        load_model(run)
    unbroken = quick_train(*inputs, tmp_path / "unbroken", embeddings=embeddings)
    taken = []
    before_logging(monkeypatch, lambda _, step: taken.append(step.number))
    moved = quick_train(*inputs, run.rename(tmp_path / "moved"), embeddings=embeddings)
    assert taken == [3, 4]
    assert_same_training(moved, unbroken, exact=True)


def test_a_failed_save_leaves_the_checkpoint_before_it(
    quick_run, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    def full_disk(state, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    stop_after(monkeypatch, 1, tiny_dataset, tiny_model, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space"):
        patch.setattr(torch, "save", full_disk)
        quick_train(tiny_dataset, tiny_model, tmp_path, checkpoint_seconds=0)
    assert os.listdir(tmp_path / "checkpoints") == ["1"]
    assert_same_training(quick_train(tiny_dataset, tiny_model, tmp_path), quick_run, exact=True)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    cli, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    def spoil(session, step):
        if step.number == 2:
            head = session.objective.model.get_base_model().model.norm
            head.register_forward_hook(lambda module, inputs, output: output * torch.nan)

    before_logging(monkeypatch, spoil)
    arguments = command(tiny_dataset, tiny_model, tmp_path, *flags(checkpoint_seconds=0))[1:]
    error = cli(*arguments, code=1).err
    assert "no longer finite at step 3" in error and "checkpoints/2" in error
    assert log(tmp_path)[-1]["step"] == 2 and not (tmp_path / "manifest.json").exists()
    kept = load_model(tmp_path / "checkpoints" / "2").model
    assert all(parameter.isfinite().all() for parameter in kept.parameters())


def launch(launcher, arguments, code=0, runs=1):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    done = subprocess.run(
        [sys.executable, "-m", *launcher.format(port=port).split(), *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == code, done.stderr
    assert done.stdout.count("Trained") == runs
    return done.stderr


@pytest.fixture(scope="module")
def by_two(tmp_path_factory, padded_dataset, tiny_dataset, tiny_model):
    """Runs that two processes have trained: one for each of `METHODS`, and one of `gemma`."""
    runs = tmp_path_factory.mktemp("two")
    gemma = support.save_vision_model(tmp_path_factory.mktemp("gemma"))
    commands = [
        command(padded_dataset, tiny_model, runs / name, *flags(**changes))
        for name, changes in METHODS.items()
    ]
    commands.append(command(tiny_dataset, gemma, runs / "gemma", *flags()))
    script = [sys.executable, "-c", IN_TURN, json.dumps(commands)]
    assert launch(TORCHRUN, script, runs=len(commands)).count("2 processes") == len(commands)
    return SimpleNamespace(runs=runs, gemma=gemma)


@pytest.mark.parametrize("method", METHODS)
def test_two_processes_equal_one(method, by_two, padded_dataset, tiny_model, tmp_path):
    one = quick_train(padded_dataset, tiny_model, tmp_path / "one", **METHODS[method])
    assert_same_training(by_two.runs / method, one)


def test_a_full_disk_ends_no_process_in_a_traceback(tiny_dataset, tiny_model, tmp_path):
    with room_for(8000):
        arguments = command(tiny_dataset, tiny_model, tmp_path, *flags(checkpoint_seconds=0))
        said = launch(TORCHRUN, arguments, code=1, runs=0)
    assert said.count("Error: Cannot write to") == 1 and "]: Traceback" not in said


def test_two_processes_train_the_text_decoder_beside_a_vision_tower(by_two, tiny_dataset, tmp_path):
    run = by_two.runs / "gemma"
    adapted = [name for name in weights(run) if "lora_" in name]
    assert len(adapted) == 2 * 4 * 2 and all("language_model" in name for name in adapted)
    assert_same_training(run, quick_train(tiny_dataset, by_two.gemma, tmp_path / "one"))
    assert load_model(run).info.trained


def test_two_sharded_processes_continue_the_run_of_one(
    tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    changes = {"embeddings": "full", "micro_batch_tokens": 128, "milestone_tokens": 1024}
    changes |= {"lora_targets": "all", "loss": "ntl"}
    run = stop_after(monkeypatch, 1, tiny_dataset, tiny_model, tmp_path / "two", **changes)
    said = launch(
        "accelerate.commands.launch --use_fsdp --num_processes=2 --main_process_ip=127.0.0.1 "
        "--main_process_port={port} --no_python",
        command(tiny_dataset, tiny_model, run, *flags(**changes), "--gradient-checkpointing"),
    )
    assert "2 processes with FSDP" in said
    assert_same_training(run, quick_train(tiny_dataset, tiny_model, tmp_path / "one", **changes))
    assert load_model(milestones(run)[0]).info.tokens == 1024
