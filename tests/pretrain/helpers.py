import json
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from numerologic_core.errors import RunError
from pipeline.build import build
from pipeline.settings import BuildSettings
from pretrain.session import Session
from pretrain.settings import TrainSettings
from pretrain.train import train

# Four steps of eight rows, at rates that move a random model.
QUICK = {"tokens": 2048, "batch_tokens": 512, "lr": 1e-2, "marker_lr": 3e-2, "heldout_docs": 1}


def quick_train(dataset, model, out, arm="numerologic", **changes):
    train(dataset, arm, model, out, TrainSettings(**QUICK | changes))
    return out


def flags(**changes):
    named = {f"--{name.replace('_', '-')}": value for name, value in (QUICK | changes).items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in named.items()]


def quick_build(source, tokenizer, out, **changes):
    settings = {"tokens": 128 * 64, "seq_len": 64, "validation_docs": 4, "unit_bytes": 6000}
    build(BuildSettings(source=str(source), tokenizer=str(tokenizer), **settings | changes), out)
    return out


def weights(run):
    (file,) = Path(run).glob("*.safetensors")
    return load_file(file)


def log(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def losses(run):
    return [record["loss"] for record in log(run) if "loss" in record]


def assert_same_training(run, other, *, exact=False):
    """Adam magnifies rounding in a tiny gradient; a step at the quick rate is 50 times `atol`."""
    torch.testing.assert_close(weights(run), weights(other), rtol=0, atol=0 if exact else 2e-4)
    torch.testing.assert_close(losses(run), losses(other), rtol=0, atol=0 if exact else 1e-5)
    norms = [[record.get("grad_norm", 0.0) for record in log(folder)] for folder in (run, other)]
    torch.testing.assert_close(*norms, rtol=1e-3, atol=0)


def before_logging(monkeypatch, action):
    """Call `action(session, step)` after each optimiser step."""
    after = Session._after

    def wrapped(session, step, stop):
        action(session, step)
        return after(session, step, stop)

    monkeypatch.setattr(Session, "_after", wrapped)


def stop_after(monkeypatch, number, dataset, model, out, **changes):
    with monkeypatch.context() as patch, pytest.raises(RunError, match=f"after step {number} of"):
        before_logging(
            patch, lambda _, step: step.number == number and signal.raise_signal(signal.SIGTERM)
        )
        quick_train(dataset, model, out, **changes)
    return out
