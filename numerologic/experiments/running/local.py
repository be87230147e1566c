"""Running ready jobs side by side on this machine, each in a process with devices of its own."""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from numerologic.experiments.running.child import SECONDS_TO_STOP, child_of, keep_recipe
from numerologic.experiments.running.graph import Experiment, Job
from numerologic.experiments.running.records import Records
from numerologic.experiments.running.settings import LaunchSettings
from numerologic_core.console import note
from numerologic_core.errors import UsageError
from numerologic_core.options import option

Slot = tuple[str, ...]  # The devices of one job: each is `cpu`, or the number of a GPU.
_SECONDS_BETWEEN_LOOKS = 0.1


def _devices(names: Sequence[str]) -> Sequence[str]:
    """Spell `all` out, and refuse a GPU that this machine lacks."""
    if "cpu" in names:
        return names
    from numerologic_core.modeling.devices import choose_placement, gpus

    numbers = [str(gpu.index) for gpu in gpus()]
    if not numbers:
        choose_placement()  # It refuses a card that torch cannot use, and says why.
    if list(names) == ["all"]:
        return numbers or ["cpu"]
    for name in names:
        if name not in numbers:
            choice = f"Choose from: {', '.join(numbers)}." if numbers else "It has none."
            raise UsageError(f"{option('devices')}: This machine has no GPU {name}. {choice}")
    return names


def slots_of(settings: LaunchSettings) -> list[Slot]:
    """Divide the devices into the groups that jobs are given."""
    devices, size = _devices(settings.devices), settings.gpus_per_job
    if len(devices) % size:
        raise UsageError(
            f"{option('gpus_per_job', size)} does not divide the devices, which are "
            f"{', '.join(devices)}. Change it or {option('devices')}."
        )
    return [tuple(devices[start : start + size]) for start in range(0, len(devices), size)]


def environment_of(slot: Slot) -> dict[str, str]:
    """Show a process only its own GPUs, which are numbered among those that this one is shown."""
    if "cpu" in slot:
        return {}
    if shown := os.environ.get("CUDA_VISIBLE_DEVICES"):
        slot = tuple(shown.split(",")[int(number)].strip() for number in slot)
    return {"CUDA_VISIBLE_DEVICES": ",".join(slot)}


class _Running(NamedTuple):
    job: Job
    slot: Slot
    process: "subprocess.Popen[bytes]"


def _stop(processes: "Iterable[subprocess.Popen[bytes]]") -> None:
    """Ask the processes to stop, and wait. After a second Ctrl-C, or too long, kill them."""
    alive = [process for process in processes if process.poll() is None]
    if not alive:
        return
    try:
        note("Stopping the jobs. Those that train save a checkpoint first.")
        for process in alive:
            assert process.stdin
            process.stdin.close()
        deadline = time.monotonic() + SECONDS_TO_STOP
        with suppress(subprocess.TimeoutExpired):
            for process in alive:
                process.wait(max(0, deadline - time.monotonic()))
    finally:
        for process in (process for process in alive if process.poll() is None):
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                for each in [*parent.children(recursive=True), parent]:
                    each.kill()
            process.wait()


def _cause(code: int) -> str:
    if code < 0:
        hint = ", as it is when memory runs out" if code == -signal.SIGKILL else ""
        return f"Its process was ended by {signal.Signals(-code).name}{hint}."
    return f"Its process ended with exit code {code}."


def run_side_by_side(experiment: Experiment, jobs: Sequence[Job], slots: Sequence[Slot]) -> None:
    """Start each job once its needs are finished and a slot is free, until none can start."""
    records, recipe = Records(experiment.root), keep_recipe(experiment)
    waiting, running, free = list(jobs), list[_Running](), list(slots)
    unfinished, started = {job.name for job in jobs}, 0
    if list(slots) == [("cpu",)]:
        note("The jobs run on the CPU, one at a time.")
    try:
        while True:
            for job in [job for job in waiting if unfinished.isdisjoint(job.needs)][: len(free)]:
                slot = free.pop(0)
                child = child_of(
                    experiment,
                    job,
                    recipe,
                    devices=len(slot),
                    on_cpu="cpu" in slot,
                    environment=environment_of(slot),
                )
                running.append(_Running(job, slot, child.start()))
                waiting.remove(job)
                started += 1
                where = "the CPU" if "cpu" in slot else f"GPU {','.join(slot)}"
                note(
                    f"[{started}/{len(jobs)}] {job.name}"
                    + (f", on {where}" if job.uses_device else "")
                )
            if not running:
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            for ended in [each for each in running if each.process.poll() is not None]:
                running.remove(ended)
                free.append(ended.slot)
                ended.process.communicate()  # It closes the pipe, which ends any process left over.
                if ended.process.returncode == 0:
                    unfinished.remove(ended.job.name)
                else:
                    records.fail(ended.job.name, _cause(ended.process.returncode))
    finally:
        _stop(each.process for each in running)
