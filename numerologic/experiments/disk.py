"""Checking that the disk has room for an experiment, before any of it is paid for."""

import math
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from numerologic_core.artifacts.checksums import DamageError
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.formats import get_format
from numerologic_core.modeling.models import describe, load_config
from numerologic_core.tokenization.tokenizer import load_tokenizer
from pipeline.settings import BuildSettings
from pretrain.estimate import model_size
from pretrain.settings import TrainSettings

_BYTES_PER_TOKEN = 4  # At most: a vocabulary below 65,536 takes 2.


def check_free_space(
    model: str, build: BuildSettings, train: TrainSettings, dataset: Path, runs: Iterable[Path]
) -> None:
    """Refuse an experiment whose dataset and unfinished runs would, at their peak, fill the disk.

    Scores and reports take a few megabytes, and are left out. So is a dataset of `tokens: all`,
    and with it the milestones, until it is built. So is the room that a repair takes.
    """
    unfinished = [run for run in runs if not (run / MANIFEST).exists()]
    if not unfinished:
        return
    tokens = build.budget or 0
    needed = tokens * len(build.formats) * _BYTES_PER_TOKEN
    if (dataset / MANIFEST).exists():
        with suppress(DamageError):  # Then it will be built again.
            tokens, needed = next(iter(Dataset(dataset).manifest.arms.values())).tokens, 0
    trained_tokens, every = train.tokens or tokens * train.epochs, train.milestone_tokens
    milestones = max(0, math.ceil(trained_tokens / every) - 1) if every else 0
    largest = max(build.formats, key=lambda name: len(get_format(name).markers))
    info = describe(model)
    tokenizer = load_tokenizer(info.name, revision=info.base_revision)
    size = model_size(load_config(info.name, info.base_revision), tokenizer, largest, train)
    needed += len(unfinished) * size.run_bytes(milestones) + size.checkpoint_bytes
    needed -= sum(sum(Folder.at(run).sizes().values()) for run in unfinished)
    free = shutil.disk_usage(next(folder for folder in dataset.parents if folder.exists())).free
    if needed > free:
        raise UsageError(
            f"This experiment still needs about {decimal(needed)} in {dataset.parent}, which has "
            f"{decimal(free)} free. Make room or choose another disk. Fewer `seeds`, a larger "
            "`train.milestone_tokens` or `train.embeddings: new-rows` need less."
        )
