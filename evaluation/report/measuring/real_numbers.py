"""Whether models prefer the numbers of held-out documents to corrupted ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from evaluation.measures import Definition, of_source
from evaluation.report.measure import Runs
from evaluation.report.measuring.means import Means
from evaluation.report.reading.scores import Scores
from evaluation.report.results import Pair, Results
from evaluation.report.slices import Slice
from evaluation.statistics import Array


def _values(measure: Definition, run: Scores) -> Array | None:
    if run.numbers is None:
        return None
    margins = np.asarray(run.numbers[measure.formula])
    return (margins > 0).astype(float) if measure.unit == "share" else margins


def _first_table(runs: Runs) -> pa.Table | None:
    return next((run.numbers for group in runs.values() for run in group if run.numbers), None)


def by_kind(numbers: pa.Table) -> dict[str, Slice]:
    """Return the slices of the tested numbers. Years stand apart, since their magnitude is easy."""
    years = numbers["is_year"].to_numpy()
    return {
        "without_years": Slice("Without years", "numbers", ~years),
        "years": Slice("Years", "numbers", years),
        "all": Slice("All numbers", "overall", np.ones_like(years)),
    }


def gather(measure: Definition, runs: Runs, pairs: Sequence[Pair]) -> Means:
    """Return every run's score for each number. A document's numbers count as one cluster."""
    scores, table = Means.of(runs, pairs, partial(_values, measure)), _first_table(runs)
    assert isinstance(scores, Means) and table is not None
    scores.clusters, scores.binary = table["document"].to_numpy(), measure.unit == "share"
    return scores


def add(results: Results, runs: Runs) -> None:
    """Add each measure of the tested numbers, if any run has them."""
    if table := _first_table(runs):
        for measure in of_source("numbers"):
            scores = gather(measure, runs, results.comparisons)
            results.add(measure.table, scores.rows(by_kind(table)))
