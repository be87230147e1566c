"""The Dask runner: on a cluster that is already running, or on one started on this machine."""

from collections.abc import Sequence
from typing import Any

import dask
from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner
from distributed import Client, LocalCluster

from numerologic_core import console
from numerologic_core.errors import RunError, UsageError, first_line
from pipeline.job.beam import Runner, beam_option, beam_options, submit
from pipeline.job.worker import Job
from pipeline.settings import Execution

POLL_SECONDS, PATIENCE_SECONDS = 2, 120


class Dask(Runner):
    """Uses the scheduler that the Beam options name, or else starts `processes` workers here."""

    def __init__(self, execution: Execution, processes: int, log_level: int):
        self._processes, self._log_level = processes, log_level
        self._options = beam_options(execution, "--dask_partition_size=1").view_as(DaskOptions)
        self._cluster: LocalCluster | None = None
        self._result: Any = None
        if self._options.address:
            _check_scheduler(self._options)
        elif self._options.scheduler_file:  # Dask would wait for ever for one that is missing.
            example = beam_option("--dask_client_address=tcp://HOST:PORT")
            raise UsageError(f"Name the scheduler by its address, as {example}.")

    def run(self, job: Job, task_ids: Sequence[str]) -> None:
        if not self._options.address:
            self._cluster = _start_cluster(self._processes, self._log_level)
            self._options.address = self._cluster.scheduler_address
        result = self._result = submit(job, task_ids, DaskRunner(), self._options)
        try:
            idle = 0
            while not _finishes_soon(result):
                idle = 0 if result.client.nthreads() else idle + POLL_SECONDS
                if idle == POLL_SECONDS:
                    console.note("The Dask cluster has no worker. Waiting for one.")
                if idle >= PATIENCE_SECONDS:
                    raise RunError(
                        f"The Dask cluster has had no worker for {idle} s. Start one, and repeat "
                        "the command."
                    )
        finally:
            result.client.close()

    def cancel(self) -> None:
        if self._result is not None:
            self._result.client.close()

    def close(self) -> None:
        if self._cluster is not None:
            self._cluster.close()


def _check_scheduler(options: DaskOptions) -> None:
    timeout = options.timeout if isinstance(options.timeout, int | float) else 10
    try:
        Client(options.address, timeout=timeout, set_as_default=False).close()
    except (OSError, ValueError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {options.address}: {first_line(error)}"
        ) from error


def _start_cluster(processes: int, log_level: int) -> LocalCluster:
    """Start a scheduler and its workers, which listen on loopback alone."""
    noun = "worker" if processes == 1 else "workers"
    console.note(f"Starting {processes} Dask {noun} on this machine.")
    # Dask would leave OMP_NUM_THREADS=1 in this process's environment, for every later stage.
    with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
        return LocalCluster(
            n_workers=processes,
            threads_per_worker=1,
            host="127.0.0.1",
            # The scheduler serves HTTP even without a dashboard, by default on the fixed port 8787.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            # Over a limit Dask pauses a worker until it has spilt results, and ours have none.
            memory_limit=0,
            silence_logs=log_level,
        )


def _finishes_soon(result: Any) -> bool:
    try:
        result.wait_until_finish(POLL_SECONDS * 1000)
    except TimeoutError:
        if any(future.status == "error" for future in result.futures):
            raise
        return False
    return True
