"""Calling lm-eval on tasks that are already loaded."""

import logging
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any
from unittest import mock

import numpy as np

from numerologic_core.console import is_verbose
from numerologic_core.environment import environment

SEED = 1234  # lm-eval's own default, for NumPy and for drawing solved examples.
_BOOTSTRAP_ROUNDS = 1000  # Only for lm-eval's own errors of metrics that are not means.


@contextmanager
def quietly() -> Iterator[None]:
    """Keep lm-eval's bar for each subject, its advice and its prints away from our output."""
    from datasets import config
    from datasets.utils import disable_progress_bars, enable_progress_bars, is_progress_bar_enabled

    logger = logging.getLogger("lm_eval")
    level, had_bars = logger.level, is_progress_bar_enabled()
    if not is_verbose():
        logger.setLevel(logging.ERROR)
    disable_progress_bars()
    # `datasets` would report each load to a download counter, even that of a local file.
    counted, config.HF_UPDATE_DOWNLOAD_COUNTS = config.HF_UPDATE_DOWNLOAD_COUNTS, False
    try:
        with (
            mock.patch("lm_eval.api.task.tqdm", lambda items, **_: items),
            # Forking a pool of workers is not safe once torch has started its threads. And for a
            # metric that it lacks, lm-eval would have `evaluate` fetch code from the Hub.
            environment(DISABLE_MULTIPROC="1", HF_EVALUATE_OFFLINE="1"),
            redirect_stdout(sys.stderr),
        ):
            yield
    finally:
        logger.setLevel(level)
        config.HF_UPDATE_DOWNLOAD_COUNTS = counted
        if had_bars:
            enable_progress_bars()


def seed() -> None:
    """As `simple_evaluate` does before it loads tasks, since some shuffle their choices."""
    random.seed(0)
    np.random.seed(SEED)


def set_shots(loaded: dict[str, Any], shots: int | None) -> None:
    """As `simple_evaluate` does: a task that fixes 0 shots keeps them."""
    for task in loaded["tasks"].values():
        own = task.get_config("num_fewshot")
        task.set_config(key="num_fewshot", value=(own or 0) if shots is None or own == 0 else shots)
        task.set_fewshot_seed(seed=SEED)


def run(lm: Any, loaded: dict[str, Any], limit: int | None) -> dict[str, Any]:
    """lm-eval's results, with its sample logs under `samples`.

    `simple_evaluate` would add seconds of running pip and git to describe the machine.
    """
    from lm_eval.evaluator import evaluate

    seed()
    with quietly():
        return dict(evaluate(lm, loaded, limit=limit, bootstrap_iters=_BOOTSTRAP_ROUNDS))
