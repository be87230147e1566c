"""What a Beam worker does with a task. Nothing here imports torch or transformers."""

import hashlib
import json
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate, count, islice, pairwise

from pydantic import BaseModel

from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError
from pipeline.settings import BuildSettings
from pipeline.sources.chunks import Place, read_units
from pipeline.sources.readers import Part
from pipeline.tokenization.encoder import SPEC, Encoder
from pipeline.writing.shards import Receipt, build_shard

WORK = "work"
RECEIPTS = f"{WORK}/receipts"
STOP = f"{WORK}/stop.json"  # Written by a worker that meets bad input. It stops the others.


class Job(BaseModel):
    """What all tasks of a build share."""

    folder: str
    settings: BuildSettings
    prepared: str  # Names the prepared tokenizers, so a process loads them once.
    held_out: list[int]
    units_per_shard: int
    skip_bad: bool
    spare_cores: bool = False  # Fewer tasks than cores: the tokenizer's threads may use the rest.
    in_launcher: bool = False  # The workers are the launcher's own threads.

    @property
    def staged(self) -> Folder:
        return Folder(self.folder) / WORK / f"prepared-{self.prepared}"


class Task(BaseModel):
    """Shards `first` to `stop` (or the end) of one stream, which go on from `after`."""

    stream: int
    parts: list[Part]
    key: str
    first: int
    stop: int | None
    after: Place


def shard_name(stream: int, number: int) -> str:
    return f"shard-{stream:05d}-{number:05d}"


def stage_tasks(folder: Folder, tasks: Sequence[Task]) -> list[str]:
    """Write the tasks to one file in the folder, and return a short id for each.

    Only the ids go into the job graph, which Dataflow limits to 10 MB. An id names the file and
    the task's bytes in it, as in `5f3a09c1d2e47b68:0:412`.
    """
    lines = [task.model_dump_json().encode() + b"\n" for task in tasks]
    content = b"".join(lines)
    digest = hashlib.sha256(content).hexdigest()[:16]
    folder.write(f"{WORK}/tasks-{digest}.jsonl", content)
    offsets = accumulate(map(len, lines), initial=0)
    return [f"{digest}:{start}:{end}" for start, end in pairwise(offsets)]


def read_task(folder: Folder, task_id: str) -> Task:
    digest, start, end = task_id.split(":")
    line = folder.read(f"{WORK}/tasks-{digest}.jsonl", int(start), int(end))
    return Task.model_validate_json(line)


def _write_stop(folder: Folder, error: UsageError) -> None:
    stop = {"message": str(error), "traceback": "".join(traceback.format_exception(error))}
    folder.write(STOP, json.dumps(stop))


def read_stop(folder: Folder) -> UsageError:
    """Return the error that stopped a worker, with that worker's traceback as a note."""
    stop = json.loads(folder.read(STOP))
    error = UsageError(stop["message"])
    error.add_note(f"In the worker:\n{stop['traceback']}")
    return error


class _Encoders:
    """This process's encoders. A task borrows one, and finds its word cache warm."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._prepared = ""
        self._idle: list[Encoder] = []

    @contextmanager
    def borrow(self, job: Job) -> Iterator[Encoder]:
        with self._lock:
            if self._prepared != job.prepared:
                self._shared = Encoder.read(job.staged)
                self._prepared, self._idle = job.prepared, []
            idle = self._idle
            encoder = idle.pop() if idle else Encoder(*self._shared)
        try:
            yield encoder
        finally:
            with self._lock:
                idle.append(encoder)

    def release(self) -> None:
        with self._lock:
            self._prepared, self._idle = "", []


ENCODERS = _Encoders()
# Why the launcher's own threads must stop. Beam would report one's failure only once all had ended.
FAILURES: list[BaseException] = []


def build_shards(job: Job, task: Task, limit: int | None = None) -> Iterator[Receipt]:
    """Build a task's shards one by one. With a `limit` they are trimmed, under another name."""
    settings = job.settings
    units = read_units(
        task.parts,
        column=settings.text_column,
        unit_bytes=settings.unit_bytes,
        skip_bad=job.skip_bad,
        held_out=job.held_out,
        after=task.after,
    )
    with ENCODERS.borrow(job) as encoder, closing(units):
        for number in count(task.first):
            receipt = build_shard(
                (
                    (unit, encoder.encode(unit.texts, parallel=job.spare_cores))
                    for unit in islice(units, job.units_per_shard)
                ),
                folder=Folder(job.folder),
                name=shard_name(task.stream, number) + ("" if limit is None else "-trimmed"),
                key=task.key,
                settings=settings,
                encoder=encoder,
                limit=limit,
            )
            yield receipt
            if receipt.last or number + 1 == task.stop:
                return


def run_task(job: Job, task_id: str) -> None:
    """Build what a task still lacks. Safe to run twice, even at once: the bytes are the same."""
    folder = Folder(job.folder)

    def called_off() -> bool:
        failed = job.in_launcher and bool(FAILURES)
        return failed or folder.exists(STOP) or folder.exists(MANIFEST)

    if called_off():
        return
    if not job.staged.exists(SPEC):
        raise RunError(f"A worker cannot see {folder}. Give --out a bucket or a shared disk.")
    task = read_task(folder, task_id)
    # A retry after a worker's death skips what that worker finished.
    while folder.exists(name := f"{RECEIPTS}/{shard_name(task.stream, task.first)}.json"):
        done = Receipt.model_validate_json(folder.read(name))
        if done.key != task.key:
            break
        if done.last or task.first + 1 == task.stop:
            return
        task = task.model_copy(update={"first": task.first + 1, "after": done.end})
    try:
        for receipt in build_shards(job, task):
            folder.write(f"{RECEIPTS}/{receipt.shard.name}.json", receipt.model_dump_json())
            if called_off():
                return
    except UsageError as error:
        # Runners bury an exception in a traceback of their own, and retry what cannot succeed.
        _write_stop(folder, error)
    except Exception as error:
        if not job.in_launcher:
            raise
        FAILURES.append(error)
