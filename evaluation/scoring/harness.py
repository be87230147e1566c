"""Calling lm-eval on tasks that are already loaded."""

import io
import logging
import random
import sys
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
)
from typing import Any

import numpy as np

from numerologic_core.console import is_verbose
from numerologic_core.environment import environment

SEED = 1234  # lm-eval's own default, for NumPy and for drawing solved examples.
_BOOTSTRAP_ROUNDS = 1000  # Only for lm-eval's own errors of metrics that are not means.


@contextmanager
def isolated() -> Iterator[None]:
    """Seed lm-eval as `simple_evaluate` does and keep it quiet, and undo both after the block."""
    from datasets import config
    from datasets.utils import disable_progress_bars, enable_progress_bars, is_progress_bar_enabled

    logger = logging.getLogger("lm_eval")
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(SEED)
        if not is_verbose():
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        if is_progress_bar_enabled():
            undo.callback(enable_progress_bars)
            disable_progress_bars()
        # `datasets` would report each load to a download counter, even that of a local file.
        undo.callback(
            setattr, config, "HF_UPDATE_DOWNLOAD_COUNTS", config.HF_UPDATE_DOWNLOAD_COUNTS
        )
        config.HF_UPDATE_DOWNLOAD_COUNTS = False
        # Forking a pool of workers is not safe once torch has started its threads. And for a
        # metric that it lacks, lm-eval would have `evaluate` fetch code from the Hub.
        with (
            environment(DISABLE_MULTIPROC="1", HF_EVALUATE_OFFLINE="1"),
            redirect_stdout(sys.stderr),
        ):
            yield


def set_shots(loaded: dict[str, Any], shots: int | None) -> None:
    """Set the solved examples as `simple_evaluate` does: a task that fixes 0 keeps 0."""
    for task in loaded["tasks"].values():
        own = task.get_config("num_fewshot")
        task.set_config(key="num_fewshot", value=(own or 0) if shots is None or own == 0 else shots)
        task.set_fewshot_seed(seed=SEED)


def _without_progress_bars() -> AbstractContextManager[object]:
    """Drop lm-eval's standard error, since it has no switch for its bar of each subject."""
    return redirect_stderr(sys.stderr if is_verbose() else io.StringIO())


def request_texts(loaded: dict[str, Any], limit: int | None) -> list[str]:
    """Return the text of each request that `run` would make: a prompt, with its choice if any."""
    with _without_progress_bars(), isolated():
        for task in loaded["tasks"].values():
            task.build_all_requests(limit=limit)
    return [
        "".join(part for part in request.args if isinstance(part, str))
        for task in loaded["tasks"].values()
        for request in task.instances
    ]


def run(lm: Any, loaded: dict[str, Any], limit: int | None) -> dict[str, Any]:
    """Return lm-eval's results, with its sample logs under `samples`.

    `simple_evaluate` would add seconds of running pip and git to describe the machine.
    """
    from lm_eval.evaluator import evaluate

    with _without_progress_bars(), isolated():
        return dict(evaluate(lm, loaded, limit=limit, bootstrap_iters=_BOOTSTRAP_ROUNDS))
