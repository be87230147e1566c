"""Finding an experiment's jobs in Slurm's queue.

A job is known there by its name, and not by a stored id, so a launcher that was killed while it
submitted cannot have lost one. Only `squeue` is asked, which works without Slurm's accounting.
"""

import hashlib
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


def slurm_name(root: Path, job: str) -> str:
    """Return a job's name in Slurm, which no other experiment's job has."""
    checksum = hashlib.sha256(bytes(root.resolve())).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', root.resolve().name)[:24]}-{checksum}:{job}"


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
    prefix, queued = slurm_name(root, ""), {}
    listing = call_slurm("squeue", "--me", "--all", "--noheader", "--format=%i|%T|%r|%j")
    for *fields, name in (line.split("|", 3) for line in listing.splitlines()):
        if name.startswith(prefix):
            queued[name.removeprefix(prefix)] = Queued(*fields)
    return queued
