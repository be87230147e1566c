"""Where the job runs: this process's threads, a Dask cluster or Dataflow."""

import logging
import os
from collections.abc import Sequence
from typing import Any, Protocol

from apache_beam.options.pipeline_options import PipelineOptions

from numerologic import console
from numerologic.errors import RunError, UsageError, first_line
from numerologic.storage import Folder
from pipeline import worker
from pipeline.job import submit
from pipeline.settings import Execution
from pipeline.worker import Job, Task

_DASK_POLL_SECONDS, _DASK_PATIENCE_SECONDS = 2, 120


class Runner(Protocol):
    """Making one checks its options, so that they are refused before any work."""

    def run(self, job: Job, tasks: Sequence[Task]) -> None:
        """Run the tasks to their end."""

    def cancel(self) -> None:
        """Stop a `run` that is going on in another thread."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def beam_options(execution: Execution, *defaults: str) -> PipelineOptions:
    """The user's Beam options on top of ours."""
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


class Local:
    """Threads of this process, in which the heavy work releases the GIL.

    Beam's `DirectRunner` downloads a binary, and the `multi_processing` mode of this runner listens
    on every interface and hangs when a worker dies. The `in_memory` mode does neither.
    """

    def __init__(self, execution: Execution):
        self._workers = execution.workers or usable_cores()
        self._options = beam_options(
            execution, "--direct_running_mode=in_memory", f"--direct_num_workers={self._workers}"
        )

    def run(self, job: Job, tasks: Sequence[Task]) -> None:
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        worker.FAILURES.clear()
        job = job.model_copy(
            update={"spare_cores": len(tasks) < self._workers, "in_launcher": True}
        )
        submit(job, tasks, FnApiRunner(), self._options).wait_until_finish()
        if worker.FAILURES:
            raise worker.FAILURES[0]

    def cancel(self) -> None:
        worker.FAILURES.append(KeyboardInterrupt())


class Dask:
    """A running Dask cluster, whose workers have this package installed."""

    def __init__(self, execution: Execution):
        try:
            from apache_beam.runners.dask.dask_runner import DaskOptions
            from distributed import Client
        except ImportError as error:
            raise UsageError(
                "--runner dask needs the `dask` extra: pip install '.[dask]'."
            ) from error
        self._options = beam_options(execution, "--dask_partition_size=1")
        dask = self._options.view_as(DaskOptions)
        if not dask.address:
            raise UsageError(
                "--runner dask needs a scheduler: add `-- --dask_client_address=tcp://HOST:PORT`."
            )
        try:
            timeout = dask.timeout if isinstance(dask.timeout, int | float) else 10
            with Client(dask.address, timeout=timeout, set_as_default=False):
                pass
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler answers at {dask.address}: {first_line(error)}"
            ) from error
        self._result: Any = None

    def run(self, job: Job, tasks: Sequence[Task]) -> None:
        from apache_beam.runners.dask.dask_runner import DaskRunner

        result = self._result = submit(job, tasks, DaskRunner(), self._options)
        try:
            idle = 0
            while not self._finishes_soon(result):
                idle = 0 if result.client.nthreads() else idle + _DASK_POLL_SECONDS
                if idle == _DASK_POLL_SECONDS:
                    console.note("The Dask cluster has no worker. Waiting for one.")
                if idle >= _DASK_PATIENCE_SECONDS:
                    raise RunError(
                        f"The Dask cluster has had no worker for {idle} s. Start one, and repeat "
                        "the command."
                    )
        finally:
            result.client.close()

    @staticmethod
    def _finishes_soon(result: Any) -> bool:
        try:
            result.wait_until_finish(_DASK_POLL_SECONDS * 1000)
        except TimeoutError:
            if any(future.status == "error" for future in result.futures):
                raise
            return False
        return True

    def cancel(self) -> None:
        if self._result is not None:
            self._result.client.close()


def make_runner(execution: Execution, folder: Folder, source: str) -> Runner:
    # Beam logs a worker's traceback before raising it; the command reports the cause once.
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    if execution.runner == "dataflow":
        from pipeline.dataflow import Dataflow

        return Dataflow(execution, folder, source)
    return Dask(execution) if execution.runner == "dask" else Local(execution)
