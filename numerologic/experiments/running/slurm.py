"""Submitting a graph of jobs to Slurm through submitit, and waiting for them."""

import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from numerologic.experiments.running.child import SECONDS_TO_STOP, Child, child_of, keep_recipe
from numerologic.experiments.running.graph import Experiment, Job
from numerologic.experiments.running.queue import (
    SLURM,
    Queued,
    call_slurm,
    checksum,
    queued_jobs,
    slurm_name,
)
from numerologic.experiments.running.records import JobRecord, Records
from numerologic.experiments.running.settings import LaunchSettings
from numerologic_core.console import note
from numerologic_core.errors import RunError, StoppedError, UsageError, missing_extra
from numerologic_core.options import option

_DEFAULT_MINUTES = 240
_MOST_REQUEUES = 20  # After reaching the time limit. Each continues from a checkpoint.
_LONGEST_PAUSE = 30  # In seconds, between two looks at the queue.


def check_slurm() -> None:
    """Refuse a machine from which no job can be submitted."""
    slurm = option("executor", "slurm")
    if not find_spec("submitit"):
        raise missing_extra(slurm, "submitit", "slurm")
    for program in ("sbatch", "srun", "squeue"):
        if not shutil.which(program):
            raise UsageError(f"{slurm} needs Slurm's {program}. Run it on a cluster's login node.")


@dataclass
class _SlurmJob:
    """What submitit calls on a node: it runs a job's process, and stops it at the time limit."""

    child: Child
    process: "subprocess.Popen[bytes] | None" = None

    def __call__(self) -> None:
        # Slurm warns every process of the time limit by this signal. The job's own
        # processes start with it ignored, and are stopped by `checkpoint` instead.
        handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        self.process = self.child.start()
        signal.signal(signal.SIGUSR2, handler)
        while self.process.poll() is None:  # `wait` would hold a lock that `checkpoint` needs.
            time.sleep(0.2)
        if self.process.returncode:
            raise RunError(f"The job failed. See {self.child.log}.")

    def checkpoint(self) -> Any:
        """Let the job save its work, and have submitit queue it again. A signal calls this."""
        from submitit.helpers import DelayedSubmission

        if self.process and self.process.stdin:
            self.process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(SECONDS_TO_STOP)
        return DelayedSubmission(_SlurmJob(self.child))


def _asks_for_gpus(key: str) -> bool:
    return key == "gres" or "gpu" in key


def sbatch_options(job: Job, settings: LaunchSettings) -> dict[str, str | bool]:
    """Return a job's resources: the user's options, with GPUs only for a job that uses them."""
    if not job.uses_device:
        shared = {key: value for key, value in settings.sbatch.items() if not _asks_for_gpus(key)}
        return shared | settings.sbatch_cpu
    names_gpus = any(key == "gres" or key.startswith("gpus") for key in settings.sbatch)
    if settings.device == "cpu" or names_gpus:
        return dict(settings.sbatch)
    return {
        "gres": f"gpu:{1 if job.stage == 'probe' else settings.gpus_per_job}",
        **settings.sbatch,
    }


def _resources(job: Job, settings: LaunchSettings) -> str:
    return checksum([sbatch_options(job, settings), settings.gpus_per_job, settings.device])


def _submit(
    experiment: Experiment, job: Job, child: Child, after: Sequence[str], settings: LaunchSettings
) -> str:
    """Submit one job that starts once the Slurm jobs `after` have succeeded, and return its id."""
    import submitit
    from submitit.core.utils import FailedJobError

    folder = Records(experiment.root).folder.path / SLURM
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_REQUEUES)
    recipe = checksum(experiment.recipe)
    options: dict[str, str | bool] = {"requeue": True, "kill-on-invalid-dep": "yes"}
    executor.update_parameters(
        job_name=slurm_name(experiment.root, job.name, recipe, _resources(job, settings)),
        time=_DEFAULT_MINUTES,
        ntasks_per_node=1,
        dependency=f"afterok:{':'.join(after)}" if after else None,
        stderr_to_stdout=True,
        additional_parameters=options | sbatch_options(job, settings),
        # Since Slurm 22.05, srun does not inherit the job's CPUs.
        setup=['[ -n "$SLURM_CPUS_PER_TASK" ] && export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK'],
    )
    try:
        return str(executor.submit(_SlurmJob(child)).job_id)
    except FailedJobError as error:
        raise UsageError(
            f"Slurm refused the job {job.name}: {' '.join(str(error).split())} Check "
            f"{option('sbatch')}; {option('device', 'cpu')} asks for no GPU. Any jobs that were "
            "submitted before it go on, and the corrected command submits the rest."
        ) from error


def _jobs_to_keep(experiment: Experiment) -> dict[str, Queued]:
    """Return the queued jobs that read this recipe, and cancel those of an earlier one.

    One that is running already would go on with settings that the user has since changed.
    """
    queued, recipe = queued_jobs(experiment.root), checksum(experiment.recipe)
    outdated = {name: job for name, job in queued.items() if job.recipe != recipe}
    if running := [job.id for job in outdated.values() if job.state != "PENDING"]:
        raise UsageError(
            "The recipe has changed since the jobs that are running on Slurm were submitted. Wait "
            f"for them, or end them (training saves a checkpoint): scancel {' '.join(running)}"
        )
    if outdated:
        call_slurm("scancel", *(job.id for job in outdated.values()))
        note(f"The recipe has changed. Pending jobs that were cancelled: {len(outdated):,}.")
    return {name: job for name, job in queued.items() if name not in outdated}


def _submit_missing(
    experiment: Experiment, jobs: Sequence[Job], settings: LaunchSettings
) -> dict[str, str]:
    """Submit the jobs that are not in the queue yet, and return the Slurm id of every job."""
    queued, ids, submitted = _jobs_to_keep(experiment), dict[str, str](), set[str]()
    records, recipe = Records(experiment.root), keep_recipe(experiment)
    for job in jobs:
        if earlier := queued.get(job.name):
            waits_for_its_needs = submitted.isdisjoint(job.needs)
            asks_for_the_same = earlier.resources == _resources(job, settings)
            if earlier.state != "PENDING" or (waits_for_its_needs and asks_for_the_same):
                ids[job.name] = earlier.id
                continue
            call_slurm("scancel", earlier.id)
        on_cpu = settings.device == "cpu"
        child = child_of(experiment, job, recipe, devices=settings.gpus_per_job, on_cpu=on_cpu)
        records.write(job.name, JobRecord())
        after = [ids[need] for need in job.needs if need in ids]
        ids[job.name] = _submit(experiment, job, child, after, settings)
        submitted.add(job.name)
    note(
        f"Jobs submitted to Slurm: {len(submitted):,}. "
        f"Jobs that were in its queue already: {len(ids) - len(submitted):,}."
    )
    return ids


def _wait(experiment: Experiment, jobs: Sequence[Job], ids: Mapping[str, str]) -> None:
    """Say how each job ends as it leaves the queue, until all have left."""
    records, began = Records(experiment.root), time.monotonic()
    waiting, lost = list(jobs), set[str]()
    while waiting:
        time.sleep(min(1 + (time.monotonic() - began) / 60, _LONGEST_PAUSE))
        queued = queued_jobs(experiment.root)
        for job in [job for job in waiting if job.name not in queued]:
            waiting.remove(job)
            if records.read(job.name).state == "finished":
                note(f"[{len(ids) - len(waiting)}/{len(ids)}] {job.name} is finished.")
                continue
            if lost.isdisjoint(job.needs):
                log = records.folder.path / SLURM / f"{ids[job.name]}_0_log.out"
                cause = f"Slurm job {ids[job.name]} was cancelled or killed"
                records.fail(job.name, f"{cause}: see {log}." if log.exists() else f"{cause}.")
            lost.add(job.name)


def run_on_slurm(experiment: Experiment, jobs: Sequence[Job], settings: LaunchSettings) -> None:
    """Submit the jobs with their dependencies, and wait. They go on if this process ends."""
    try:
        ids = _submit_missing(experiment, jobs, settings)
        note(f"Waiting for them. `numerologic status {experiment.root}` shows how far they are.")
        _wait(experiment, jobs, ids)
    except KeyboardInterrupt:
        queued = " ".join(job.id for job in queued_jobs(experiment.root).values())
        cancel = f" To end them, run: scancel {queued}" if queued else ""
        raise StoppedError(
            f"Stopped waiting. The submitted jobs go on, and the same command waits again.{cancel}"
        ) from None
