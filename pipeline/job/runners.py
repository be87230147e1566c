"""Choosing where the job runs: this process's threads, a Dask cluster or Dataflow."""

import logging
from collections.abc import Sequence

import joblib
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from pipeline.job import worker
from pipeline.job.beam import Runner, beam_options, library_log_level, submit
from pipeline.job.worker import Job
from pipeline.settings import Execution


def usable_cores() -> int:
    """Return how many cores this process may use, given its affinity and its container's quota."""
    return int(joblib.cpu_count())


class Local(Runner):
    """Threads of this process, in which the heavy work releases the GIL.

    Beam's `DirectRunner` downloads a binary, and the `multi_processing` mode of this runner listens
    on every interface and hangs when a worker dies. The `in_memory` mode does neither.
    """

    def __init__(self, execution: Execution, threads: int):
        self._threads = threads
        self._options = beam_options(
            execution, "--direct_running_mode=in_memory", f"--direct_num_workers={threads}"
        )

    def run(self, job: Job, task_ids: Sequence[str]) -> None:
        worker.FAILURES.clear()
        job = job.model_copy(
            update={"spare_cores": len(task_ids) < self._threads, "in_launcher": True}
        )
        submit(job, task_ids, FnApiRunner(), self._options).wait_until_finish()
        if worker.FAILURES:
            raise worker.FAILURES[0]

    def cancel(self) -> None:
        worker.FAILURES.append(KeyboardInterrupt())


def make_runner(execution: Execution, folder: Folder, source: str) -> Runner:
    """Return the runner that `execution` names, once it has passed its checks."""
    logging.getLogger("apache_beam").setLevel(library_log_level())
    if execution.runner == "dataflow":
        try:
            from pipeline.job.dataflow import Dataflow
        except ImportError as error:
            raise _missing_extra("dataflow", "gcp") from error
        return Dataflow(execution, folder, source)
    workers = execution.workers or usable_cores()
    if execution.runner == "dask":
        try:
            from pipeline.job.dask_cluster import Dask
        except ImportError as error:
            raise _missing_extra("dask", "dask") from error
        return Dask(execution, workers)
    return Local(execution, workers)


def _missing_extra(runner: str, extra: str) -> UsageError:
    return UsageError(
        f"--runner {runner} needs the `{extra}` extra. In a clone of the project, run "
        f"pip install --constraint requirements.lock '.[{extra}]'."
    )
