"""`doctor`: what is installed, and a tiny experiment on each device, compared with the CPU."""

import io
import json
import os
import platform
import shutil
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext, redirect_stderr
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from numerologic.experiments.recipe_file import PACKAGED
from numerologic_core.artifacts.folders import versions
from numerologic_core.artifacts.run import METRICS
from numerologic_core.console import is_verbose, note
from numerologic_core.errors import RunError, UsageError, first_line
from numerologic_core.modeling.models import describe, load_config
from numerologic_core.tokenization import CHARACTERS

_LIBRARIES = (
    *("torch", "transformers", "peft", "accelerate", "tokenizers", "lm-eval", "apache-beam"),
    *("datasets", "pyarrow", "huggingface-hub", "bitsandbytes", "liger-kernel", "triton"),
)
_SAMPLE = PACKAGED / "sample"
_ARM = "numerologic"
# In nats. Rounding to 16 bits moves the figures by about a tenth of this.
_TOLERANCE = 0.05
_REINSTALL = (
    "Run `numerologic --verbose doctor` for the traceback. If a library is at fault, reinstall "
    "in a clone of the project with `pip install --constraint requirements.lock .`"
)


class Finding(NamedTuple):
    """One line of the doctor's report. The text of a failure includes its remedy."""

    subject: str
    text: str
    ok: bool = True


def _try(subject: str, check: Callable[[], str]) -> Finding:
    """Run one check, without the progress of its stages. A failure must not stop the others."""
    try:
        with nullcontext() if is_verbose() else redirect_stderr(io.StringIO()):
            return Finding(subject, check())
    except Exception as error:
        if is_verbose():
            note("".join(traceback.format_exception(error)))
        if isinstance(error, UsageError | RunError):
            return Finding(subject, str(error), ok=False)
        return Finding(subject, f"{type(error).__name__}: {first_line(error)} {_REINSTALL}", False)


def _free_space() -> str:
    from huggingface_hub.constants import HF_HUB_CACHE

    places = []
    for name, path in (("here", Path.cwd()), ("for the Hub's downloads", Path(HF_HUB_CACHE))):
        existing = next(folder for folder in (path, *path.parents) if folder.exists())
        places.append(f"{decimal(shutil.disk_usage(existing).free)} free {name}")
    return "; ".join(places)


def _devices() -> str:
    import torch

    from numerologic_core.modeling.devices import choose_placement, device_name, gpus, nvidia_driver

    default = choose_placement()
    names = [f"cpu ({torch.get_num_threads()} threads)"]
    for gpu in gpus():
        free, total = torch.get_device_module(gpu).mem_get_info(gpu)
        names.append(f"{device_name(gpu)} with {decimal(free)} of {decimal(total)} free")
    cuda = f"torch's CUDA: {torch.version.cuda or 'none'}"
    driver = f"NVIDIA driver: {nvidia_driver() or 'none'}"
    return f"{'; '.join(names)}. {cuda}. {driver}. Stages will use {default}."


def _model_access(name: str) -> str:
    from huggingface_hub import auth_check

    from numerologic_core import hub
    from numerologic_core.tokenization.tokenizer import load_tokenizer

    info = describe(name)
    tokenizer = load_tokenizer(info.name)
    if os.path.isdir(info.name):
        return f"{info.name} is a local model that reads {info.context:,} tokens at once."
    with hub.loading("model", name):
        auth_check(name)  # The config may come from the cache, though access has lapsed.
    kind = load_config(name).model_type
    return f"{name} ({kind}, {len(tokenizer):,} ids) is open to you at {info.base_revision}."


def _build(folder: Path) -> str:
    """Save a random two-layer Llama, and build a dataset for it."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from numerologic_core.tokenization.tokenizer import load_tokenizer
    from pipeline.build import build
    from pipeline.settings import BuildSettings

    tokenizer = load_tokenizer(CHARACTERS)
    tokenizer.save_pretrained(folder / "model")
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=2,
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=2,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder / "model")
    settings = BuildSettings(
        source=str(_SAMPLE / "corpus.txt"),
        tokenizer=str(folder / "model"),
        tokens=2048,
        seq_len=128,
        validation_docs=2,
    )
    manifest = build(settings, folder / "dataset")
    return f"Beam built {manifest.arms[_ARM].tokens:,} tokens for each arm."


def _train_and_score(folder: Path, device: str) -> list[float]:
    """Return the losses of a short run on `device`, and then its choices' log-likelihoods."""
    import pyarrow.parquet as pq

    from evaluation.scores import QUESTIONS
    from evaluation.scoring.evaluate import evaluate
    from evaluation.settings import EvaluateSettings
    from pretrain.settings import TrainSettings
    from pretrain.train import train

    run, scores = folder / f"run-{device}", folder / f"scores-{device}"
    training = TrainSettings(batch_tokens=512, lr=1e-2, heldout_docs=1, device=device)
    train(folder / "dataset", _ARM, folder / "model", run, training)
    questions = str(_SAMPLE / "questions")
    evaluate(run, scores, EvaluateSettings(mmlu=questions, label="sample", limit=1, device=device))
    log = [json.loads(line) for line in (run / METRICS).read_text().splitlines()]
    logprobs = pq.read_table(scores / QUESTIONS)["logprobs"].combine_chunks().flatten()
    return [*(record["loss"] for record in log[1:]), *logprobs.to_pylist()]


def _try_device(folder: Path, device: str, on_cpu: list[float]) -> str:
    """Train and score on a device. The CPU comes first, and leaves its figures in `on_cpu`."""
    from numerologic_core.modeling.devices import choose_placement

    placement, figures = choose_placement(device), _train_and_score(folder, device)
    if device == "cpu":
        on_cpu += figures
        return f"Trained and scored on {placement}."
    gap = max(abs(figure - cpu_figure) for figure, cpu_figure in zip(figures, on_cpu, strict=True))
    if not gap <= _TOLERANCE:
        raise RunError(
            f"Losses and scores on {placement} differ from the CPU's by up to {gap:.3f} nats, and "
            f"rounding explains {_TOLERANCE}. Do not train on it: try another GPU or driver, or "
            "`pip uninstall liger-kernel`, and run `doctor` again."
        )
    return f"Trained and scored on {placement}, within {gap:.4f} nats of the CPU."


def examine(model: str | None = None) -> Iterator[Finding]:
    """Check this machine, and yield each finding as soon as it is known."""
    yield Finding("system", f"Python {platform.python_version()} on {platform.platform()}")
    installed = versions(*_LIBRARIES)
    yield Finding("libraries", ", ".join(f"{name} {number}" for name, number in installed.items()))
    yield _try("disk", _free_space)
    yield _try("devices", _devices)
    if model is not None:
        yield _try("model", partial(_model_access, model))
    with tempfile.TemporaryDirectory() as name:
        folder, on_cpu = Path(name), list[float]()
        yield (built := _try("build", partial(_build, folder)))
        if built.ok:
            yield _try("cpu", partial(_try_device, folder, "cpu", on_cpu))
        if on_cpu:
            from numerologic_core.modeling.devices import gpus

            for gpu in map(str, gpus()):
                yield _try(gpu, partial(_try_device, folder, gpu, on_cpu))
