"""Which runs of an arithmetic experiment are paired, and which seeds it reports."""

import numpy as np
import pyarrow as pa
import pytest

from evaluation import statistics
from evaluation.problems.answers import Answers
from evaluation.problems.arithmetic.analysis import Run, analyse
from evaluation.scores import Scored

# The second run of each arm is the best, and the third the worst.
RIGHT = {
    name: np.arange(400) < np.array([[200], [300], [100]]) + extra
    for name, extra in (("plain", 0), ("braces", [[38], [40], [43]]))
}


def runs(rows, seeds):
    same = {"task": "t", "length": "", "seen": False, "extra": False}
    same |= {"counted": 0, "wrong_counts": 0}
    return [
        Run(
            Answers(
                Scored(name="m", base_model="m", seed=seed),
                pa.Table.from_pylist([same | {"correct": right} for right in row.tolist()]),
                "",
            ),
            [],
        )
        for row, seed in zip(rows, seeds, strict=True)
    ]


@pytest.mark.parametrize(("seeds", "paired"), [((0, 1, 2), True), ((3, 4, 5), False)])
def test_runs_are_paired_only_if_their_seeds_are_equal(seeds, paired):
    arms = {"plain": runs(RIGHT["plain"], (0, 1, 2)), "braces": runs(RIGHT["braces"], seeds)}
    difference = analyse("m", [arms]).tasks[0].scores["braces"].difference
    expected = statistics.paired_accuracy(RIGHT["braces"], RIGHT["plain"], same_seeds=paired)
    assert difference == expected
    assert (difference.p < 0.05) == paired


@pytest.mark.parametrize("seed", [None, 7])
def test_an_outside_model_changes_neither_the_seeds_nor_the_others_intervals(seed):
    arms = {name: runs(rows, (0, 1, 2)) for name, rows in RIGHT.items()}
    alone = analyse("m", [arms]).tasks[0].scores["braces"]
    results = analyse("m", [arms | {"outside": runs(RIGHT["plain"][:1], [seed])}])
    assert results.seeds == [0, 1, 2]
    beside = results.tasks[0].scores["braces"]
    assert (beside.low, beside.high, beside.difference) == (alone.low, alone.high, alone.difference)
