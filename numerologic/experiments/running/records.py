"""The `jobs/` folder of an experiment: the list of its jobs, and each one's state and log.

These records are for people to read. What is finished is told by the stages' own folders, so the
folder may be deleted while nothing runs.
"""

import json
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import psutil
from pydantic import BaseModel, TypeAdapter

from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note

JOBS = "jobs"
_GRAPH = "graph.json"


class JobRecord(BaseModel):
    """What a job last said of itself."""

    state: Literal["waiting", "running", "finished", "failed", "stopped"] = "waiting"
    host: str | None = None
    pid: int | None = None
    slurm_id: str | None = None  # Set if the launcher submitted it.
    began: float | None = None  # In seconds since 1970, as is `updated`.
    updated: float | None = None
    doing: str = ""  # The part of its work that the next three describe.
    fraction: float | None = None
    seconds_left: float | None = None
    loss: float | None = None
    error: str = ""
    is_usage_error: bool = False

    @classmethod
    def beginning(cls) -> Self:
        """Return the record of a job that this process begins now."""
        return cls(
            state="running",
            host=socket.gethostname(),
            pid=os.getpid(),
            slurm_id=os.environ.get("SLURM_JOB_ID") if "SUBMITIT_FOLDER" in os.environ else None,
            began=time.time(),
        )

    @property
    def runs_here(self) -> bool:
        """Whether the job's process is alive on this machine."""
        if self.state != "running" or self.host != socket.gethostname() or not self.began:
            return False
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            # A process that is younger than the job has only inherited its id.
            is_the_same = process.create_time() <= self.began + 2
            return is_the_same and process.status() != psutil.STATUS_ZOMBIE
        return False


@dataclass(frozen=True)
class Records:
    """Reads and writes the records of one experiment."""

    root: Path

    @property
    def folder(self) -> Folder:
        return Folder.at(self.root / JOBS)

    def log(self, name: str) -> Path:
        """Return the path of a job's log."""
        return self.folder.path / f"{name}.log"

    def read(self, name: str) -> JobRecord:
        """Return a job's record. One that is missing or damaged is that of a waiting job."""
        try:
            return JobRecord.model_validate_json(self.folder.read(f"{name}.json"))
        except (OSError, ValueError):
            return JobRecord()

    def write(self, name: str, record: JobRecord) -> None:
        """Replace a job's record. A full disk is left for the job's own work to report."""
        with suppress(OSError):
            stamped = record.model_copy(update={"updated": time.time()})
            self.folder.write(f"{name}.json", stamped.model_dump_json(indent=1))

    def fail(self, name: str, cause: str) -> None:
        """Record and say that a job has failed. The cause counts unless the job gave its own."""
        record = self.read(name)
        if record.state != "failed":
            self.write(name, record.model_copy(update={"state": "failed", "error": cause}))
        log = f" See {self.log(name)}." if self.log(name).exists() else ""
        note(f"{name} failed.{log}")

    def failure(self, name: str) -> str:
        """Say why a job failed, and where its log is."""
        log = f" Its log is {self.log(name)}." if self.log(name).exists() else ""
        return f"The job {name} failed: {self.read(name).error}{log}"

    def read_graph(self) -> dict[str, list[str]]:
        """Return the jobs of the last launch, each with those that it needs."""
        try:
            return TypeAdapter(dict[str, list[str]]).validate_json(self.folder.read(_GRAPH))
        except (OSError, ValueError):
            return {}

    def write_graph(self, needs: dict[str, Sequence[str]]) -> None:
        """Record the jobs of this launch, each with those that it needs."""
        self.folder.write(_GRAPH, json.dumps(needs, indent=1))
