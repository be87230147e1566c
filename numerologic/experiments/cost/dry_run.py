"""`run --dry-run`: an experiment's jobs, what they will cost, and what they could find."""

import heapq
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.filesize import decimal

from numerologic.experiments.cost import disk
from numerologic.experiments.cost.speed import Speeds
from numerologic.experiments.running.graph import Experiment, Job
from numerologic.experiments.running.local import slots_of
from numerologic.experiments.running.settings import LaunchSettings
from numerologic.experiments.workload import Training, Workload
from numerologic_core.console import TextTable

if TYPE_CHECKING:
    from evaluation.power import Forecast

_HEADER = ("Job", "Tokens", "Memory", "Disk", "Time")


@dataclass(frozen=True)
class _Price:
    """What one job will take. None is unknown, or too little to count."""

    job: Job
    workload: Workload | None = None
    memory: float | None = None  # In bytes, for each of its processes.
    disk: int | None = None
    seconds: float | None = None

    def cells(self) -> list[str]:
        return [
            self.job.name,
            f"{self.workload.tokens:,}" if self.workload and self.workload.tokens else "",
            decimal(int(self.memory)) if self.memory else "",
            decimal(self.disk) if self.disk else "",
            _duration(self.seconds) if self.seconds else "",
        ]


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=max(1, round(seconds))))


def _as_on_its_device(workload: Workload, settings: LaunchSettings) -> Workload:
    """Size a run for the GPU that Slurm will give it, which the login node lacks."""
    on_a_gpu = settings.executor == "slurm" and settings.device != "cpu"
    if on_a_gpu and isinstance(workload, Training) and workload.settings.dtype == "auto":
        return replace(workload, settings=workload.settings.changed(dtype="bfloat16"))
    return workload


def _prices(
    experiment: Experiment, jobs: Sequence[Job], settings: LaunchSettings, speeds: Speeds
) -> Iterator[_Price]:
    workloads = {
        job.name: _as_on_its_device(job.workload(), settings)
        for job in experiment.jobs
        if job.workload
    }
    runs = {name: work for name, work in workloads.items() if isinstance(work, Training)}
    for job in jobs:
        workload, processes = workloads.get(job.name), job.processes(settings.gpus_per_job)
        if workload is None or not workload.tokens:
            yield _Price(job)
        elif job.stage == "build":
            yield _Price(job, workload, disk=disk.finished_bytes(workload))
        elif isinstance(workload, Training):
            rates = speeds.of(workload)
            seconds = rates and workload.tokens / rates.training / processes
            memory = disk.size_of(workload, processes).memory_bytes
            yield _Price(job, workload, memory, disk.finished_bytes(workload), seconds or None)
        else:
            # A model that is not trained here is taken to be as fast as the first that is.
            rates = speeds.of(runs.get(job.reads[0]) or next(iter(runs.values())))
            seconds = rates and workload.tokens / rates.scoring / processes
            yield _Price(job, workload, seconds=seconds or None)


def finishing_time(jobs: Sequence[Job], seconds: Mapping[str, float], slots: int) -> float:
    """Return when the last job ends, if each starts as soon as it is ready and a slot is free."""
    waiting, unfinished, now = list(jobs), {job.name for job in jobs}, 0.0
    running: list[tuple[float, str]] = []
    while waiting or running:
        ready = [job for job in waiting if unfinished.isdisjoint(job.needs)]
        for job in ready[: slots - len(running)]:
            heapq.heappush(running, (now + seconds.get(job.name, 0), job.name))
            waiting.remove(job)
        now, name = heapq.heappop(running)
        unfinished.remove(name)
    return now


def _time(prices: Sequence[_Price], settings: LaunchSettings, slots: int) -> Iterator[str]:
    seconds = {price.job.name: price.seconds for price in prices if price.seconds}
    if not seconds:
        return
    jobs = [price.job for price in prices]
    hours = sum(seconds.values()) * settings.gpus_per_job / 3600
    how = "one job at a time" if slots == 1 else f"with {slots} jobs at a time"
    if settings.executor == "slurm":
        how = "if no job waits in Slurm's queue"
    yield (
        f"About {_duration(finishing_time(jobs, seconds, slots))}, {how}. That is {hours:,.2f} "
        "device-hours, without loading models, saving them, or generating answers."
    )
    if untimed := sum(job.uses_device and job.name not in seconds for job in jobs):
        yield f"Jobs that run a model and have no estimate: {untimed:,}."


def _totals(
    experiment: Experiment, prices: Sequence[_Price], settings: LaunchSettings, speeds: Speeds
) -> Iterator[tuple[str, Sequence[str]]]:
    slots = len(slots_of(settings)) if settings.devices else 1
    if settings.executor == "slurm":
        slots = len(prices)
    stages = {"train": "to train on", "evaluate": "to score"}
    tokens = dict.fromkeys(stages, 0)
    for price in prices:
        if price.workload and price.job.stage in tokens:
            tokens[price.job.stage] += price.workload.tokens
    counts = [f"{count:,} {stages[stage]}" for stage, count in tokens.items() if count]
    if counts:
        yield "Tokens", [f"About {' and '.join(counts)}."]
    if memory := max(price.memory or 0 for price in prices):
        yield "Memory", [f"About {decimal(int(memory))} in each process. Allow a fifth more."]
    stored = {experiment.root / p.job.name: p.workload for p in prices if p.workload and p.disk}
    if needed := disk.needed_bytes(stored, slots):
        free = disk.free_bytes(experiment.root)
        verdict = "which is too little" if needed > free else "which is enough"
        line = f"About {decimal(needed)} at the peak. There are {decimal(free)} free, {verdict}."
        yield "Disk", [line]
    yield "Time", [*_time(prices, settings, slots), *speeds.remarks]


def _power(forecast: "Forecast | None") -> list[str]:
    if forecast is None:
        return ["It is worked out only where the primary result is accuracy on MMLU."]
    chance = f"The primary result would find the gain {forecast.power:.0%} of the time."
    if forecast.detectable is not None:
        chance += f" A gain of {forecast.detectable:.2g} points would be found 80% of the time."
    warnings = [f"Warning: {forecast.warning}"] if forecast.warning else []
    return [chance, forecast.assumptions, *warnings]


def dry_run(
    experiment: Experiment,
    settings: LaunchSettings,
    forecast: "Forecast | None",
    *,
    launch_command: Sequence[str],
    tokens_per_second: float | None,
) -> list[TextTable | str]:
    """Return the unfinished jobs and their price, for `console.show`. Nothing is written.

    A job that is no stage's own command is shown as `launch_command` with its `--job`.
    """
    jobs = experiment.unfinished()
    experiment.refuse_changed_settings(jobs)
    speeds = Speeds(tokens_per_second, elsewhere=settings.executor == "slurm")
    prices = list(_prices(experiment, jobs, settings, speeds))
    parts: list[TextTable | str] = ["Commands, in an order in which they can run"]
    for job in jobs:
        words = (job.command and job.command()) or [*launch_command, "--job", job.name]
        parts.append(f"  {shlex.join(['numerologic', *words])}")
    title = f"Jobs to do in {experiment.root}: {len(jobs):,} of {len(experiment.jobs):,}"
    parts += ["", TextTable(title, _HEADER, [price.cells() for price in prices])]
    totals = [*_totals(experiment, prices, settings, speeds)]
    totals.append(("Power", _power(forecast)))
    for name, lines in totals:
        parts += [f"{'' if index else name:<8}{line}" for index, line in enumerate(lines)]
    return [*parts, "Nothing was written."]
