"""The Beam job, `Create(tasks) → ParDo(build)`, and what every runner of it does.

The job is one straight chain, and neither text nor tokens pass through Beam: on Dask, side inputs
can give wrong results and only the last branch runs.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from numerologic_core.errors import UsageError
from pipeline.job.worker import Job, run_task
from pipeline.settings import Execution


class Runner:
    """Where the job runs. Making one checks its options, so they are refused before any work."""

    def run(self, job: Job, task_ids: Sequence[str]) -> None:
        """Run the staged tasks to their end."""
        raise NotImplementedError

    def attach(self) -> Callable[[], None] | None:
        """Return a function that waits for the job that an earlier command left running, if any."""
        return None

    def cancel(self) -> None:
        """Stop the job that another thread is running or waiting for."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop whatever was started to run the jobs."""


class BuildShards(beam.DoFn):
    def __init__(self, job: str):
        self._job = job

    def process(self, task_id: str) -> None:
        run_task(Job.model_validate_json(self._job), task_id)


def submit(job: Job, task_ids: Sequence[str], runner: Any, options: PipelineOptions) -> Any:
    """Start the job and return its `PipelineResult`."""
    pipeline = beam.Pipeline(runner=runner, options=options)
    # `Create` reshuffles, which is what lets a runner spread the tasks over its workers.
    created = pipeline | "Tasks" >> beam.Create(task_ids)
    _ = created | "Build shards" >> beam.ParDo(BuildShards(job.model_dump_json()))
    return pipeline.run()


def beam_options(execution: Execution, *defaults: str) -> PipelineOptions:
    """Return the user's Beam options on top of `defaults`."""
    given = execution.beam_options
    if given and not given[0].startswith("--"):
        raise UsageError(
            f"Unexpected argument {given[0]!r}. Put a glob in quotes, and write Beam options as "
            "`-- --name=value`."
        )
    if any(option.split("=")[0] == "--runner" for option in given):
        raise UsageError("Give --runner before the `--`, as local, dask or dataflow.")
    options = PipelineOptions([*defaults, "--no_save_main_session", *given])
    try:
        options.get_all_options()
    except SystemExit:
        raise UsageError(f"Beam cannot read the options {' '.join(given)}.") from None
    return options


def library_log_level() -> int:
    """Return the level for Beam's and Dask's loggers: silent, unless INFO logs were asked for.

    Both log a worker's traceback before they raise it, and the command reports the cause once.
    """
    return logging.NOTSET if logging.getLogger().isEnabledFor(logging.INFO) else logging.CRITICAL


def failure_cause(report: str) -> str:
    """Return the line of a runner's error report that names the cause, without Beam's additions."""
    lines = report.strip().splitlines() or [""]
    # Beam marks a worker's exception with the step that raised it.
    marked = [line for line in lines if "[while running" in line]
    if marked:
        line = marked[-1].partition("[while running")[0]
    elif "Traceback" in report:
        line = lines[-1]
    else:
        line = lines[0]
    return line.strip().rstrip(".")[:500]
