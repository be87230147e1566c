"""Choosing where the job runs: this process's threads, a Dask cluster or Dataflow."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import joblib

from numerologic_core import console
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import missing_extra
from numerologic_core.options import option
from pipeline.settings import Execution

if TYPE_CHECKING:
    from pipeline.job.beam import Runner


def usable_cores() -> int:
    """Return how many cores this process may use, given its affinity and its container's quota."""
    return int(joblib.cpu_count())


def _is_wanted(record: logging.LogRecord) -> bool:
    return console.is_verbose() or "apache_beam" not in record.pathname


def make_runner(execution: Execution, folder: Folder, sources: Sequence[str]) -> "Runner":
    """Return the runner that `execution` names, once it has passed its checks.

    Only now is Beam imported. That takes seconds, which a wrong path need not wait for.
    """
    # Beam and Dask log a worker's traceback before they raise it, and we report the cause once.
    # On import Beam also warns of each cloud client that it lacks, partly through the root logger.
    log_level = logging.NOTSET if console.is_verbose() else logging.CRITICAL
    logging.getLogger("apache_beam").setLevel(log_level)
    logging.getLogger().addFilter(_is_wanted)
    from pipeline.job.beam import Local

    if execution.runner == "dataflow":
        try:
            from pipeline.job.dataflow.runner import Dataflow
        except ImportError as error:
            raise missing_extra(option("runner", "dataflow"), "the `gcp` extra", "gcp") from error
        return Dataflow(execution, folder, sources)
    workers = execution.workers or usable_cores()
    if execution.runner == "dask":
        try:
            from pipeline.job.dask_cluster import Dask
        except ImportError as error:
            raise missing_extra(option("runner", "dask"), "the `dask` extra", "dask") from error
        return Dask(execution, workers, log_level)
    return Local(execution, workers)
