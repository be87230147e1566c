"""Counting the disk that an experiment still needs, and refusing one that would fill it."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from numerologic.experiments.workload import Training, Workload
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from pipeline.settings import BuildSettings

if TYPE_CHECKING:
    from pretrain.estimate import RunSize

_BYTES_PER_TOKEN = 4  # At most: a vocabulary below 65,536 takes 2.


def known_tokens(settings: BuildSettings, dataset: Path) -> int:
    """Return the tokens of a dataset's first arm. With `tokens: all`, 0 until it is built."""
    with suppress(UsageError):  # It is unfinished, or damaged and will be built again.
        return next(iter(Dataset(dataset).manifest.arms.values())).tokens
    return settings.budget or 0


@lru_cache(maxsize=256)  # The seeds of an arm are all of one size.
def size_of(run: Training, processes: int = 1) -> "RunSize":
    """Size a run from its model's config."""
    from pretrain.estimate import size_run

    rows = max(1, run.tokens // run.seq_len)
    return size_run(
        run.model, run.format, run.settings, seq_len=run.seq_len, rows=rows, processes=processes
    )


def finished_bytes(workload: Workload) -> int:
    """Return the size of a run or a dataset once it is finished."""
    if isinstance(workload, Training):
        return size_of(workload).size.run_bytes(workload.milestones)
    return workload.tokens * _BYTES_PER_TOKEN


def needed_bytes(workloads: Mapping[Path, Workload], at_once: int) -> int:
    """Return the further room that some datasets and runs take at their peak, by their folders.

    The runs that train `at_once` also have checkpoints. Scores and reports take a few megabytes,
    and are left out. So is the room that a repair takes.
    """
    unfinished = {path: work for path, work in workloads.items() if not (path / MANIFEST).exists()}
    runs = [work for work in unfinished.values() if isinstance(work, Training)]
    checkpoints = sorted((size_of(run).size.checkpoint_bytes for run in runs), reverse=True)
    written = sum(sum(Folder.at(path).sizes().values()) for path in unfinished)
    return max(
        0, sum(map(finished_bytes, unfinished.values())) + sum(checkpoints[:at_once]) - written
    )


def free_bytes(root: Path) -> int:
    """Return the free space on the disk that holds, or will hold, a folder."""
    return shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free


def check_free_space(root: Path, workloads: Mapping[Path, Workload], at_once: int) -> None:
    """Refuse datasets and runs that would, at their peak, fill the disk of the experiment."""
    needed = needed_bytes(workloads, at_once)
    if needed and needed > (free := free_bytes(root)):
        raise UsageError(
            f"This experiment still needs about {decimal(needed)} in {root}, which has "
            f"{decimal(free)} free. Make room or choose another disk. Fewer `seeds`, a larger "
            "`train.milestone_tokens` or `train.embeddings: new-rows` need less."
        )
