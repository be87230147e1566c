"""Finding an experiment's jobs in Slurm's queue.

A job is known there by its name, and not by a stored id, so a launcher that was killed while it
submitted cannot have lost one. Only `squeue` is asked, which works without Slurm's accounting.
"""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import tenacity

from numerologic.experiments.running.records import Records
from numerologic_core.errors import RunError

SLURM = "slurm"  # The folder in `jobs/` for submitit's scripts and Slurm's own logs.


class Queued(NamedTuple):
    """A job that Slurm has not finished with."""

    id: str
    state: str  # As Slurm names it, such as PENDING or RUNNING.
    reason: str  # Why it is pending.
    recipe: str  # The `checksum` of the recipe that it reads.
    resources: str  # That of the options with which it was submitted.


def checksum(value: object) -> str:
    """Return a checksum that is short enough for a job's name."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _prefix(root: Path) -> str:
    """Return how the names of an experiment's jobs begin, as those of no other experiment do."""
    folder = root.resolve()
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', folder.name)[:24]}-{checksum(str(folder))}:"


def slurm_name(root: Path, job: str, recipe: str, resources: str) -> str:
    """Return a job's name in Slurm, which ends in the two checksums of `Queued`."""
    return f"{_prefix(root)}{job}:{recipe}:{resources}"


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(RunError),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(),
    reraise=True,
)
def call_slurm(*arguments: str) -> str:
    """Return what one of Slurm's commands prints. A busy controller is asked again."""
    answer = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise RunError(f"{arguments[0]} failed: {' '.join(answer.stderr.split())}")
    return answer.stdout


def queued_jobs(root: Path) -> dict[str, Queued]:
    """Return the experiment's jobs that are pending or running on Slurm, by their names."""
    if not Records(root).folder.exists(SLURM) or not shutil.which("squeue"):
        return {}
    prefix, queued = _prefix(root), {}
    listing = call_slurm("squeue", "--me", "--all", "--noheader", "--format=%i|%T|%r|%j")
    for *fields, name in (line.split("|", 3) for line in listing.splitlines()):
        if name.startswith(prefix):
            job, *checksums = name.removeprefix(prefix).rsplit(":", 2)
            queued[job] = Queued(*fields, *checksums)
    return queued
