"""The Beam job, `Create(tasks) → ParDo(build)`, what every runner does, and the local one.

The job is one straight chain, and neither text nor tokens pass through Beam: on Dask, side inputs
can give wrong results and only the last branch runs.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from numerologic_core.errors import UsageError
from numerologic_core.options import current_naming, naming, option
from pipeline.curation.mixing import MOST_THREADS
from pipeline.job.worker import FAILURES, Job, run_task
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


class Local(Runner):
    """Runs the job in threads of this process, since the heavy work releases the GIL.

    Beam's `DirectRunner` downloads a binary, and the `multi_processing` mode of this runner listens
    on every interface and hangs when a worker dies. The `in_memory` mode does neither.
    """

    def __init__(self, execution: Execution, threads: int):
        self._threads = threads
        self._options = beam_options(
            execution, "--direct_running_mode=in_memory", f"--direct_num_workers={threads}"
        )

    def run(self, job: Job, task_ids: Sequence[str]) -> None:
        FAILURES.clear()
        threads = min(math.ceil(self._threads / len(task_ids)), MOST_THREADS)
        job = job.model_copy(update={"threads": threads, "in_launcher": True})
        submit(job, task_ids, FnApiRunner(), self._options).wait_until_finish()
        if FAILURES:
            raise FAILURES[0]

    def cancel(self) -> None:
        FAILURES.append(KeyboardInterrupt())


class BuildShards(beam.DoFn):
    """Runs each task of a job on a worker."""

    def __init__(self, job: str):
        self._job = job

    def process(self, task_id: str) -> None:
        job = Job.model_validate_json(self._job)
        with naming(job.naming):
            run_task(job, task_id)


def submit(job: Job, task_ids: Sequence[str], runner: Any, options: PipelineOptions) -> Any:
    """Start the job and return its `PipelineResult`."""
    pipeline = beam.Pipeline(runner=runner, options=options)
    # In a notebook, a step that is added to the root starts Interactive Beam, which fails with
    # pandas 3 and loads scripts from the web. A shallow copy of the root gives the same graph.
    pipeline.transforms_stack.append(copy.copy(pipeline.transforms_stack[0]))
    # `Create` reshuffles, which is what lets a runner spread the tasks over its workers.
    created = pipeline | "Tasks" >> beam.Create(task_ids)
    _ = created | "Build shards" >> beam.ParDo(BuildShards(job.model_dump_json()))
    pipeline.transforms_stack.pop()
    return pipeline.run()


def beam_option(text: str) -> str:
    """Spell one of Beam's options, such as `--region=R`, as the user would give it."""
    return f"`-- {text}`" if current_naming().style == "flag" else option("beam_options", [text])


def beam_options(execution: Execution, *defaults: str) -> PipelineOptions:
    """Return the user's Beam options on top of `defaults`."""
    given = execution.beam_options
    if given and not given[0].startswith("--"):
        raise UsageError(
            f"Unexpected argument {given[0]!r}. Put a glob in quotes, and write Beam options as "
            f"{beam_option('--name=value')}."
        )
    if any(text.split("=")[0] == "--runner" for text in given):
        raise UsageError(
            f"Give {option('runner')} as local, dask or dataflow, and not among the Beam options."
        )
    options = PipelineOptions([*defaults, "--no_save_main_session", *given])
    try:
        options.get_all_options()
    except SystemExit:
        raise UsageError(f"Beam cannot read the options {' '.join(given)}.") from None
    return options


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
