"""Measuring each arm's accuracy, its difference from the first arm, and its learning curve."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from evaluation import statistics
from evaluation.problems.answers import Answers
from evaluation.statistics import Difference
from numerologic_core.artifacts.folders import FORMAT_VERSION

Mask = NDArray[np.bool_]
BIG_BENCH = re.compile(r"([1-5])_digit_(add|sub|mul|div)(?:ition|traction|tiplication|ision)")
# A main table has room for this many tasks with their differences, or without any.
_MOST_COMPARED, _MOST_ALONE = 8, 12


@dataclass(frozen=True)
class Run:
    """One trained model's answers at the end, and on fewer tests at each milestone."""

    final: Answers
    milestones: Sequence[Answers]

    def column(self, name: str) -> NDArray[np.generic]:
        """Return one column of the final answers."""
        return np.asarray(self.final.table[name].to_numpy())


# The models that answered the same tests: for each arm, such as a format, a run for each seed.
Arms = Mapping[str, Sequence[Run]]


class Score(BaseModel):
    """One arm's exact match on some problems, with its 95% interval."""

    accuracy: float
    low: float
    high: float
    by_seed: list[float]
    wrong_counts: float | None  # The share of the numbers written. None where none has a count.
    difference: Difference | None = None  # From the first arm.
    p_holm: float | None = None
    lead_of_last: Difference | None = None  # The last arm minus one that is not the first.
    digit_match: float | None = None  # This and the kinds of `faults`: Goat's problems only.
    faults: dict[str, int] = {}


class Row(BaseModel):
    """Every arm's score on one task, or on its problems of one length."""

    task: str
    length: str | None = None
    seen: bool = False
    n: int
    scores: dict[str, Score]

    @property
    def label(self) -> str:
        """What a table calls this row: its length if it has one, or else its task."""
        name = self.length or self.task
        return f"{name} (seen)" if self.seen else name

    @property
    def operation(self) -> str:
        """What the task asks for, such as `add`."""
        match = BIG_BENCH.fullmatch(self.task)
        return match[2] if match else self.task.partition("-")[0]


class Point(BaseModel):
    """One arm's exact match at one milestone."""

    steps: int
    tokens: float  # The mean over the seeds.
    by_seed: list[float]


class Curves(BaseModel):
    """Every arm's learning curve on the first `n` problems of one task."""

    task: str
    n: int
    points: dict[str, list[Point]]


class Results(BaseModel):
    """Everything that report.json holds."""

    format_version: int = FORMAT_VERSION
    model: str
    arms: list[str]
    seeds: list[int]
    tasks: list[Row]
    lengths: list[Row]
    curves: list[Curves]
    operations: list[Row] = []  # The tasks pooled by operation, if they are too many for one table.

    @property
    def headline(self) -> list[Row]:
        """What the verdict, the main table and the main plot are about."""
        return self.operations or self.tasks


def _seeds(runs: Sequence[Run]) -> list[int]:
    """Return the runs' seeds, in order. A base model or an outside model has none."""
    return [seed for run in runs if (seed := run.final.model.seed) is not None]


def _scores(arms: Arms, mask: Mask) -> dict[str, Score]:
    def stacked(runs: Sequence[Run], name: str) -> NDArray[np.float64]:
        return np.array([run.column(name)[mask] for run in runs], np.float64)

    def difference(model: str, baseline: str) -> Difference:
        model_correct, baseline_correct = (
            stacked(arms[model], "correct"),
            stacked(arms[baseline], "correct"),
        )
        seeds = _seeds(arms[model])
        same_seeds = len(seeds) == len(model_correct) and seeds == _seeds(arms[baseline])
        return statistics.paired_accuracy(model_correct, baseline_correct, same_seeds=same_seeds)

    first, last = next(iter(arms)), [*arms][-1]
    scores = {}
    for name, runs in arms.items():
        right, counted = stacked(runs, "correct"), stacked(runs, "counted").sum()
        mean, low, high = statistics.accuracy(right)
        scores[name] = Score(
            accuracy=mean,
            low=low,
            high=high,
            by_seed=right.mean(axis=1).tolist(),
            wrong_counts=stacked(runs, "wrong_counts").sum() / counted if counted else None,
        )
        if "fault" in runs[0].final.table.column_names:
            faults = (kind for run in runs for kind in run.column("fault")[mask].tolist())
            scores[name].faults = Counter(filter(None, faults))
            scores[name].digit_match = float(stacked(runs, "digit_match").mean())
        if name != first:
            scores[name].difference = difference(name, first)
        if name not in (first, last):
            scores[name].lead_of_last = difference(last, name)
    return scores


def differences(
    rows: Sequence[Row], field: str = "difference"
) -> list[tuple[Row, str, Difference]]:
    """Return each row and arm whose score has a difference in that field, with the difference."""
    scores = ((row, arm, score) for row in rows for arm, score in row.scores.items())
    return [
        (row, arm, difference)
        for row, arm, score in scores
        if (difference := getattr(score, field))
    ]


def _curve(runs: Sequence[Run], task: str, n: int) -> list[Point]:
    def accuracy(answers: Answers) -> float:
        table = answers.table
        in_task = (table["task"].to_numpy() == task) & ~table["extra"].to_numpy()
        return float(table["correct"].to_numpy()[in_task][:n].mean())

    return [
        Point(
            steps=seeds[0].model.steps,
            tokens=float(np.mean([answers.model.tokens for answers in seeds])),
            by_seed=[*map(accuracy, seeds)],
        )
        for seeds in zip(*([*run.milestones, run.final] for run in runs), strict=True)
    ]


def _pooled(operation: str, rows: Sequence[Row], datasets: Sequence[Arms]) -> Row:
    """Score the problems of one operation together. Seen tasks count only if it has no others."""
    rows = [row for row in rows if not row.seen] or rows
    if len(rows) == 1:
        return rows[0].model_copy(deep=True)
    tasks = [row.task for row in rows]

    def mask(run: Run) -> Mask:
        return np.isin(run.column("task"), tasks) & ~run.column("extra").astype(bool)

    def joined(runs: Sequence[Run]) -> Run:
        table = pa.concat_tables(run.final.table.filter(mask(run)) for run in runs)
        return Run(replace(runs[0].final, table=table), [])

    holding = [arms for arms in datasets if mask(next(iter(arms.values()))[0]).any()]
    arms = {
        name: [*map(joined, zip(*(each[name] for each in holding), strict=True))]
        for name in holding[0]
    }
    n = sum(row.n for row in rows)
    return Row(task=operation, seen=rows[0].seen, n=n, scores=_scores(arms, np.ones(n, bool)))


def _operations(tasks: Sequence[Row], datasets: Sequence[Arms]) -> list[Row]:
    """Return a row for each operation, or none if the tasks are few or share no operation."""
    by_operation: dict[str, list[Row]] = {}
    for row in tasks:
        by_operation.setdefault(row.operation, []).append(row)
    most = _MOST_COMPARED if differences(tasks) else _MOST_ALONE
    if len(tasks) <= max(most, len(by_operation)):
        return []
    return [_pooled(operation, rows, datasets) for operation, rows in by_operation.items()]


def analyse(model: str, datasets: Sequence[Arms]) -> Results:
    """Compare the arms on the tasks of all `datasets`, whose trained arms have the same seeds."""
    tasks, lengths, curves = [], [], []
    for arms in datasets:
        first = next(iter(arms.values()))[0]
        names, length, seen = (first.column(name) for name in ("task", "length", "seen"))
        for task in dict.fromkeys(names.tolist()):
            in_task = names == task
            scored = in_task & ~first.column("extra").astype(bool)
            scores = _scores(arms, scored)
            tasks.append(Row(task=task, seen=seen[scored].any(), n=scored.sum(), scores=scores))
            shapes = set(zip(length[in_task].tolist(), seen[in_task].tolist(), strict=True))
            for digits, known in sorted((s for s in shapes if s[0]), key=_longer_last):
                mask = in_task & (length == digits) & (seen == known)
                scores = _scores(arms, mask)
                lengths.append(
                    Row(task=task, length=digits, seen=known, n=mask.sum(), scores=scores)
                )
            if kept := {name: runs for name, runs in arms.items() if runs[0].milestones}:
                early = next(iter(kept.values()))[0].milestones[0]
                n = early.table["task"].to_pylist().count(task)
                points = {name: _curve(runs, task, n) for name, runs in kept.items()}
                curves.append(Curves(task=task, n=n, points=points))
    operations = _operations(tasks, datasets)
    for family in map(differences, (tasks, lengths, operations)):
        adjusted = statistics.holm([difference.p for _, _, difference in family])
        for (row, arm, _), p in zip(family, adjusted, strict=True):
            row.scores[arm].p_holm = p
    return Results(
        model=model,
        arms=[*dict.fromkeys(name for arms in datasets for name in arms)],
        seeds=max((_seeds(runs) for arms in datasets for runs in arms.values()), key=len),
        tasks=tasks,
        lengths=lengths,
        curves=curves,
        operations=operations,
    )


def _longer_last(shape: tuple[str, bool]) -> tuple[list[int], bool]:
    return [int(word) for word in reversed(shape[0].split()) if word.isdigit()], shape[1]
