"""`status`: how far each job of an experiment is. It reads, and changes nothing."""

import socket
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from numerologic.experiments.running.queue import Queued, queued_jobs
from numerologic.experiments.running.records import JobRecord, Records
from numerologic_core.artifacts.damage import folders_inside
from numerologic_core.artifacts.folders import MANIFEST, PLAN, read_record
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.console import TextTable
from numerologic_core.errors import UsageError

_HEADER = ("Job", "State", "Progress", "Loss", "Time left")


def _jobs(folder: Folder) -> dict[str, list[str]]:
    """Return the jobs with their needs. An experiment that recorded none has only its folders."""
    if graph := Records(folder.path).read_graph():
        return graph
    plan = read_record(folder, PLAN) if folder.path.is_dir() else None
    if plan is None or plan["kind"] != "experiment":
        raise UsageError(f"{folder} holds no experiment. Give the folder that `run` writes.")
    return {name: [] for name in folders_inside(folder)}


def _state(record: JobRecord, queued: Queued | None, has_manifest: bool, is_blocked: bool) -> str:
    if queued:
        return "queued" if queued.state == "PENDING" else "running"
    if record.state == "running":
        # Of a job on another machine, only its last word is known.
        is_elsewhere = record.host != socket.gethostname() and not record.slurm_id
        return "running" if record.runs_here or is_elsewhere else "stopped"
    if record.updated is None and has_manifest:
        return "finished"
    return "blocked" if record.state == "waiting" and is_blocked else record.state


def _last_loss(folder: Folder, record: JobRecord) -> float | None:
    with suppress(UsageError, KeyError, TypeError):  # Only a finished run's manifest has one.
        return float((read_record(folder, MANIFEST) or {})["metrics"]["loss"])
    return record.loss


def _progress(state: str, record: JobRecord) -> tuple[str, str]:
    """Return the cells for how much of a job is done, and for the time that is left of it."""
    if state == "finished":
        return "100%", ""
    if record.fraction is None:
        return "", ""
    done = f"{record.doing}: {record.fraction:.0%}"
    if state != "running" or record.seconds_left is None or record.updated is None:
        return done, ""
    left = max(0.0, record.seconds_left - (time.time() - record.updated))
    return done, str(timedelta(seconds=round(left)))


def _summary(states: Collection[str]) -> str:
    counts = Counter(states)
    line = f"Jobs: {', '.join(f'{count:,} {state}' for state, count in counts.items())}."
    if counts.keys() - {"finished"} and not counts.keys() & {"running", "queued"}:
        line += " None is running. Repeat the command that began the experiment to continue."
    return line


def status(location: AnyPath) -> list[TextTable | str]:
    """Return a table of an experiment's jobs, and the causes of failures, for `console.show`."""
    folder = Folder.at(location)
    jobs, records, queue = _jobs(folder), Records(folder.path), queued_jobs(folder.path)
    states: dict[str, str] = {}
    rows, remarks = [], []
    for name, needs in jobs.items():
        record, queued = records.read(name), queue.get(name)
        is_blocked = any(states.get(need) in ("failed", "blocked") for need in needs)
        state = states[name] = _state(record, queued, (folder / name).exists(MANIFEST), is_blocked)
        shown = f"{state} (Slurm job {queued.id})" if queued else state
        progress, left = _progress(state, record)
        if queued and state == "queued":
            progress = queued.reason
        loss = _last_loss(folder / name, record)
        rows.append((name, shown, progress, "" if loss is None else f"{loss:.3f}", left))
        if state == "failed":
            remarks.append(records.failure(name))
    if not records.read_graph():
        remarks.append("No launch has listed its jobs here, so only the begun ones are shown.")
    return [TextTable(str(folder), _HEADER, rows), *remarks, _summary(states.values())]
