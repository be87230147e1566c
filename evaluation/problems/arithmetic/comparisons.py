"""The pairs of arms that a report compares, each with its tests task by task."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluation.problems.arithmetic.analysis import Results, Row, differences
from evaluation.statistics import ALPHA, Difference, holm

NEAR_ZERO = 0.05
# A guess orders two numbers rightly half of the time, and three a sixth of the time.
_CHANCE = {"compare": 1 / 2, "order": 1 / 6}


class Outcome(NamedTuple):
    """One arm against another on one task."""

    row: Row
    arm: str
    baseline: str
    difference: Difference
    adjusted_p: float | None

    @property
    def comparison(self) -> str:
        """The name under which the page offers this pair of arms."""
        return f"{self.arm} against {self.baseline}"

    @property
    def side(self) -> int:
        """1 if the arm is detectably higher, -1 if it is detectably lower, and otherwise 0."""
        if self.adjusted_p is None or self.adjusted_p >= ALPHA:
            return 0
        return 1 if self.difference.difference > 0 else -1

    @property
    def unlearnt(self) -> bool:
        """Whether both arms are near zero, or no better than guessing."""
        return unlearnt(self.row, self.arm) and unlearnt(self.row, self.baseline)


class Pair(NamedTuple):
    """One arm against another on all tasks, or on all operations if it is `pooled`."""

    outcomes: list[Outcome]
    tests: int  # How many its p-values are adjusted for, those of other pairs included.
    pooled: bool


def unlearnt(row: Row, arm: str) -> bool:
    """Say whether an arm is near zero on a task, or no better than guessing where one can guess."""
    score = row.scores[arm]
    if row.operation in _CHANCE:
        return score.low <= _CHANCE[row.operation]
    return score.accuracy < NEAR_ZERO


def floor_of(rows: Sequence[Row]) -> str:
    """Return the words for a score that is `unlearnt` on these tasks."""
    if any(row.operation in _CHANCE for row in rows):
        return "no better than guessing"
    return "near zero"


def against_first(rows: Sequence[Row]) -> list[Outcome]:
    """Return each arm against the first, with p adjusted over them all."""
    return [
        Outcome(row, arm, next(iter(row.scores)), difference, row.scores[arm].p_holm)
        for row, arm, difference in differences(rows)
    ]


def leads_of_last(rows: Sequence[Row]) -> list[Outcome]:
    """Return the last arm against each but the first, with p adjusted over them all."""
    leads = differences(rows, "lead_of_last")
    adjusted = holm([difference.p for _, _, difference in leads])
    return [
        Outcome(row, [*row.scores][-1], baseline, difference, p)
        for (row, baseline, difference), p in zip(leads, adjusted, strict=True)
    ]


def by_pair(results: Results) -> Iterator[Pair]:
    """Yield each pair of arms on any pooled operations, and then each pair on the tasks."""
    for rows, pooled in ((results.operations, True), (results.tasks, False)):
        for family in (against_first(rows), leads_of_last(rows)):
            for comparison in dict.fromkeys(each.comparison for each in family):
                outcomes = [each for each in family if each.comparison == comparison]
                yield Pair(outcomes, len(family), pooled)
