"""Doing whatever an experiment still lacks, wherever its jobs run."""

import time
from collections.abc import Sequence
from typing import cast

import yaml

from evaluation.rendering import Document
from numerologic.experiments.running.child import SECONDS_TO_STOP, end_with_parent
from numerologic.experiments.running.graph import Experiment, Job
from numerologic.experiments.running.local import run_side_by_side, slots_of
from numerologic.experiments.running.queue import queued_jobs
from numerologic.experiments.running.records import JobRecord, Records
from numerologic.experiments.running.serial import run_job, run_serially
from numerologic.experiments.running.settings import LaunchSettings
from numerologic.experiments.running.slurm import check_slurm, run_on_slurm
from numerologic_core.artifacts.damage import check_plan, folders_inside
from numerologic_core.artifacts.folders import (
    MANIFEST,
    PLAN,
    Manifest,
    locked,
    versions,
    write_plan,
)
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.console import note
from numerologic_core.errors import RunError, UsageError, unknown
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup


def _output(root: AnyPath, command: str | None) -> Output:
    """Return an experiment's folder, whose plan names only the command.

    Each stage keeps its own plan and refuses other settings, so arms and seeds can be added later.
    """
    return Output(Folder.at(root), "experiment", {"command": command})


def check_folder(root: AnyPath, command: str | None) -> None:
    """Refuse a folder that holds anything but an experiment of this command."""
    if command:
        _output(root, command).is_finished()


def _finish(experiment: Experiment) -> None:
    """Keep the recipe, and write the manifest anew. It lists the stages' folders."""
    if not experiment.command:
        return
    output = _output(experiment.root, experiment.command)
    if experiment.recipe:
        text = yaml.safe_dump(experiment.recipe, sort_keys=False, allow_unicode=True)
        output.folder.write("recipe.yaml", text)
    parts = list(folders_inside(output.folder))
    Manifest(kind=output.kind, versions=versions(), parts=parts).write(output.folder, output.plan)


def _record_graph(experiment: Experiment) -> None:
    Records(experiment.root).write_graph({job.name: job.needs for job in experiment.jobs})


def run_one_job(experiment: Experiment, name: str) -> list[Document]:
    """Do one job in this process, beside any others, and return its report if it makes one."""
    end_with_parent()
    jobs = {job.name: job for job in experiment.jobs}
    if name not in jobs:
        raise unknown("job", name, jobs)
    job, group = jobs[name], ProcessGroup.launched()
    if group.size > job.processes(group.size):
        raise UsageError(f"The job {name} runs in one process. Start it without a launcher.")
    for need in job.reads:
        if not all((folder / MANIFEST).exists() for folder in jobs[need].folders(experiment.root)):
            raise UsageError(f"The job {name} needs {need}, which is not finished. Run that first.")
    output = _output(experiment.root, experiment.command)
    if group.is_main_process and not output.folder.exists(PLAN):
        if experiment.command:
            write_plan(output.folder, output.kind, output.plan)
        _record_graph(experiment)
    result = run_job(experiment, job)
    if job.stage == "report":
        _finish(experiment)
    return [result] if isinstance(result, Document) else []


def _wait_for_earlier_launch(experiment: Experiment, settings: LaunchSettings) -> None:
    """Wait for local jobs that are still saving their work, and refuse to race those on Slurm."""
    records = Records(experiment.root)
    on_slurm = queued_jobs(experiment.root)
    for _ in range(SECONDS_TO_STOP):  # A job that was just cancelled is still listed for a while.
        if all(job.state != "COMPLETING" for job in on_slurm.values()):
            break
        time.sleep(1)
        on_slurm = queued_jobs(experiment.root)
    if settings.executor != "slurm" and on_slurm:
        ids = " ".join(job.id for job in on_slurm.values())
        raise UsageError(
            f"{experiment.root} still has jobs on Slurm. Give {option('executor', 'slurm')} to "
            f"wait for them, or end them: scancel {ids}"
        )
    for name in records.read_graph().keys() - on_slurm.keys():
        if records.read(name).runs_here:
            note(f"Waiting for {name}, which process {records.read(name).pid} is still running.")
        while records.read(name).runs_here:
            time.sleep(0.2)


def _reset_records(experiment: Experiment, unfinished: Sequence[Job]) -> None:
    """Make the records say what the folders have shown. A job on Slurm keeps its own."""
    records, on_slurm = Records(experiment.root), queued_jobs(experiment.root)
    _record_graph(experiment)
    waiting = {job.name for job in unfinished}
    for job in experiment.jobs:
        record = JobRecord(state="waiting" if job.name in waiting else "finished")
        if job.name not in on_slurm and records.read(job.name).state != record.state:
            records.write(job.name, record)


def _refuse_failures(
    experiment: Experiment, jobs: Sequence[Job], errors: Sequence[Exception]
) -> None:
    """Give each failed job's cause and log, if any failed. `errors` were raised in this process."""
    records = Records(experiment.root)
    states = {job.name: records.read(job.name) for job in jobs}
    failed = {name: record for name, record in states.items() if record.state == "failed"}
    if not failed:
        if errors:  # The disk had no room for its record.
            raise errors[0]
        return
    lines = [records.failure(name) for name in failed]
    if blocked := sum(record.state == "waiting" for record in states.values()):
        lines.append(f"Jobs that could therefore not start: {blocked:,}.")
    lines.append("What is finished is kept, and the same command continues.")
    kind = UsageError if all(record.is_usage_error for record in failed.values()) else RunError
    raise kind("\n".join(lines)) from next(iter(errors), None)


def launch(experiment: Experiment, settings: LaunchSettings) -> list[Document]:
    """Run the jobs that are unfinished, and return the experiment's reports."""
    if ProcessGroup.launched().size > 1:
        raise UsageError(
            "An experiment starts its own processes. Run it without a launcher, and give "
            f"{option('devices', 'all')} for several GPUs."
        )
    slots = slots_of(settings) if settings.devices else []
    if settings.executor == "slurm":
        check_slurm()
    output = _output(experiment.root, experiment.command)
    with output.claim() if experiment.command else locked(output.folder):
        if experiment.command:
            output.restore_plan(check_plan(output.folder, required=True))
        _wait_for_earlier_launch(experiment, settings)
        jobs = experiment.unfinished()
        experiment.refuse_changed_settings(jobs)
        _reset_records(experiment, jobs)
        results, errors = dict[str, object](), list[Exception]()
        only_reports = all(job.stage == "report" for job in jobs)
        if settings.is_serial or (only_reports and not queued_jobs(experiment.root)):
            results, errors = run_serially(experiment, jobs)
        elif slots:
            run_side_by_side(experiment, jobs, slots)
        else:
            run_on_slurm(experiment, jobs, settings)
        _refuse_failures(experiment, jobs, errors)
        reports = [job for job in experiment.jobs if job.stage in ("report", "probe")]
        for job in reports:
            if job.name not in results:  # Another process wrote it, so its work only reads.
                results[job.name] = experiment.call(job, job.work)
        _finish(experiment)
    return [cast(Document, results[job.name]) for job in reports]
