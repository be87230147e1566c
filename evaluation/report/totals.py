"""Accuracy from each subject's totals, for models that have no score for single questions."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaluation import statistics
from evaluation.report.measure import Runs, adjusted
from evaluation.report.results import Compared, Pair, Row
from evaluation.report.slices import Slice


def add_unpaired(
    rows: dict[str, Row],
    parts: Mapping[str, Slice],
    subjects: NDArray[np.str_],
    runs: Runs,
    pairs: Sequence[Pair],
) -> None:
    """Add to the rows the scores that they lack, and the comparisons that cannot be paired.

    `parts` are the rows that consist of whole subjects, and `subjects` has each question's. A
    model with several seeds counts as one run with their mean number of right answers.
    """
    unpaired = [pair for pair in pairs if not pair.paired]
    for key, part in parts.items():
        row = rows[key]
        if part.mask is None or not row.n:
            continue
        included = np.unique(subjects[part.mask]).tolist()
        right: dict[str, Any] = {
            name: float(np.mean([sum(run.totals[s][0] for s in included) for run in group]))
            for name, group in runs.items()
            if all(run.totals for run in group)
        }
        for name, count in right.items():
            row.scores.setdefault(name, count / row.n)
        for pair in unpaired:
            if pair.model not in right or pair.baseline not in right:
                continue
            difference = statistics.unpaired_accuracy(
                right[pair.model], right[pair.baseline], row.n
            )
            compared = Compared(
                model=pair.model,
                baseline=pair.baseline,
                model_runs=len(runs[pair.model]),
                baseline_runs=len(runs[pair.baseline]),
                **asdict(difference),
            )
            row.differences.append(compared)
        order = [(pair.model, pair.baseline) for pair in pairs]
        row.differences.sort(key=lambda each: order.index((each.model, each.baseline)))
    adjusted(rows, unpaired)
