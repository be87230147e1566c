"""A job in a process of its own, which ends when its parent does.

The parent holds the other end of the child's standard input. When that closes, by the parent's
choice or by its death, the child stops as it does on SIGTERM: training first saves a checkpoint.
"""

import hashlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from numerologic.experiments.running.graph import Experiment, Job
from numerologic.experiments.running.records import Records

SECONDS_TO_STOP = 80  # For a step and a checkpoint. Slurm warns of a time limit 90 s before it.
_HAS_PARENT = "NUMEROLOGIC_HAS_PARENT"


@dataclass(frozen=True)
class Child:
    """How to start one job's process."""

    arguments: Sequence[str]
    log: Path
    environment: Mapping[str, str] = field(default_factory=dict)  # Beside the parent's own.

    def start(self) -> "subprocess.Popen[bytes]":
        """Start the process. Closing its `stdin` asks it to stop."""
        own = {_HAS_PARENT: "1", "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
        # Threads that spin while they wait would starve the jobs beside this one.
        environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ, **own, **self.environment}
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                self.arguments,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches the parent alone.
            )


def keep_recipe(experiment: Experiment) -> Path:
    """Write the recipe that the children read, so that a later edit cannot reach a queued job."""
    text = yaml.safe_dump(experiment.recipe, sort_keys=False, allow_unicode=True)
    name = f"recipe-{hashlib.sha256(text.encode()).hexdigest()[:12]}.yaml"
    folder = Records(experiment.root).folder
    folder.write(name, text)
    return folder.path / name


def job_arguments(experiment: Experiment, job: Job, recipe: str | Path) -> list[str]:
    """Return the arguments of the `numerologic` command that runs one job."""
    root = str(experiment.root)
    return ["run", str(recipe), "--out", root, "--job", job.name, *experiment.options]


def child_of(
    experiment: Experiment,
    job: Job,
    recipe: Path,
    *,
    devices: int,
    on_cpu: bool,
    environment: Mapping[str, str] = {},
) -> Child:
    """Return the process of a job that is given so many devices. Several need `torchrun`."""
    arguments = [sys.executable, "-m"]
    if (processes := job.processes(devices)) > 1:
        arguments += ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        arguments += ["--nproc-per-node", str(processes), "-m"]
    arguments += ["numerologic", *job_arguments(experiment, job, recipe)]
    if on_cpu:
        arguments += ["--device", "cpu"]
    return Child(arguments, Records(experiment.root).log(job.name), environment)


def end_with_parent() -> None:
    """If this process is a `Child`, have it stop once its parent has let go of it."""
    if not os.environ.pop(_HAS_PARENT, None):
        return

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SECONDS_TO_STOP)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
