"""Running jobs in this process, each with a record of how far it is."""

import time
import traceback
from collections.abc import Sequence
from contextlib import suppress

from numerologic.experiments.running.graph import Experiment, Job
from numerologic.experiments.running.records import JobRecord, Records
from numerologic_core.console import Reading, note, watching_progress
from numerologic_core.errors import RunError, StoppedError, UsageError, causes, first_line
from numerologic_core.processes import ProcessGroup

_SECONDS_BETWEEN_RECORDS = 2


def _describe(error: Exception) -> str:
    if isinstance(error, UsageError | RunError | OSError):
        return str(error)
    return f"It raised {type(error).__name__}: {first_line(error)}"


def run_job(experiment: Experiment, job: Job) -> object:
    """Do one job, and keep its record up to date. Of a launcher's processes, the main one does."""
    if not ProcessGroup.launched().is_main_process:
        return experiment.call(job, job.work)
    records, record, written_at = Records(experiment.root), JobRecord.beginning(), 0.0

    def on_progress(reading: Reading) -> None:
        nonlocal written_at
        is_new_part = reading.label != record.doing
        record.doing, record.fraction = reading.label, reading.fraction
        record.seconds_left = reading.seconds_left
        if reading.status.startswith("loss "):
            record.loss = float(reading.status.removeprefix("loss "))
        if is_new_part or time.monotonic() - written_at > _SECONDS_BETWEEN_RECORDS:
            written_at = time.monotonic()
            records.write(job.name, record)

    records.write(job.name, record)
    try:
        with watching_progress(on_progress):
            result = experiment.call(job, job.work)
        record.state = "finished"
        return result
    except (StoppedError, KeyboardInterrupt):
        record.state = "stopped"
        raise
    except Exception as error:
        record.state, record.error = "failed", _describe(error)
        record.is_usage_error = isinstance(error, UsageError)
        raise
    finally:
        records.write(job.name, record)


def run_serially(
    experiment: Experiment, jobs: Sequence[Job]
) -> tuple[dict[str, object], list[Exception]]:
    """Do the jobs one after another. Return their results by name, and the errors of any failures.

    A job whose needs have failed is left out.
    """
    records, lost = Records(experiment.root), set[str]()
    results, errors = dict[str, object](), list[Exception]()
    for number, job in enumerate(jobs, 1):
        if not lost.isdisjoint(job.needs):
            lost.add(job.name)
            continue
        note(f"[{number}/{len(jobs)}] {job.name}")
        try:
            results[job.name] = run_job(experiment, job)
        except StoppedError:
            raise
        except Exception as error:  # A user's loss or format may raise anything.
            trace = "".join(traceback.format_exception(error))
            with suppress(OSError), records.log(job.name).open("a", encoding="utf-8") as log:
                log.write(trace)
            note(f"[{number}/{len(jobs)}] {job.name} failed. See {records.log(job.name)}.")
            _release_frames(error)
            errors.append(error)
            lost.add(job.name)
    return results, errors


def _release_frames(error: BaseException) -> None:
    """Drop the variables that an error's traceback holds. They would keep a model on the GPU."""
    for cause in causes(error):
        traceback.clear_frames(cause.__traceback__)
