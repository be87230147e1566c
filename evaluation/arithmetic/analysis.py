"""Answers in; each format's accuracy, its difference from the first format, and its curve out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from evaluation import statistics
from evaluation.arithmetic.answers import Answers
from evaluation.statistics import Difference
from numerologic.folders import FORMAT_VERSION

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Run:
    """One trained model's answers at the end, and on fewer tests at each milestone."""

    final: Answers
    milestones: Sequence[Answers]

    def column(self, name: str) -> NDArray[np.generic]:
        return np.asarray(self.final.table[name].to_numpy())


# The models that were trained on one dataset: for each format, a run for each seed.
Arms = Mapping[str, Sequence[Run]]


class Score(BaseModel):
    accuracy: float
    low: float
    high: float
    by_seed: list[float]
    wrong_counts: float | None  # The share of the numbers written. None where none has a count.
    difference: Difference | None = None  # From the first format.
    p_holm: float | None = None


class Row(BaseModel):
    task: str
    length: str | None = None
    seen: bool = False
    n: int
    scores: dict[str, Score]


class Point(BaseModel):
    steps: int
    tokens: float  # The mean over the seeds.
    by_seed: list[float]


class Curves(BaseModel):
    task: str
    n: int
    points: dict[str, list[Point]]


class Results(BaseModel):
    format_version: int = FORMAT_VERSION
    model: str
    formats: list[str]
    seeds: list[int]
    tasks: list[Row]
    lengths: list[Row]
    curves: list[Curves]


def _scores(arms: Arms, mask: Mask) -> dict[str, Score]:
    def stacked(runs: Sequence[Run], name: str) -> NDArray[np.float64]:
        return np.array([run.column(name)[mask] for run in runs], np.float64)

    first, *_ = arms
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
        if name != first:
            baseline = stacked(arms[first], "correct")
            scores[name].difference = statistics.paired_accuracy(right, baseline, matched=True)
    return scores


def _adjust(rows: Sequence[Row]) -> None:
    """Holm's adjustment over all the differences of one table."""
    tested = [
        (score, score.difference.p)
        for row in rows
        for score in row.scores.values()
        if score.difference and score.difference.p is not None
    ]
    for (score, _), p in zip(tested, statistics.holm([p for _, p in tested]), strict=True):
        score.p_holm = p


def _curve(runs: Sequence[Run], task: str, n: int) -> list[Point]:
    def accuracy(answers: Answers) -> float:
        table = answers.table
        ours = (table["task"].to_numpy() == task) & ~table["extra"].to_numpy()
        return float(table["correct"].to_numpy()[ours][:n].mean())

    return [
        Point(
            steps=seeds[0].model.steps,
            tokens=float(np.mean([answers.model.tokens for answers in seeds])),
            by_seed=[*map(accuracy, seeds)],
        )
        for seeds in zip(*([*run.milestones, run.final] for run in runs), strict=True)
    ]


def analyse(model: str, datasets: Sequence[Arms]) -> Results:
    """The tasks of all `datasets`, whose arms have the same formats and seeds."""
    tasks, lengths, curves = [], [], []
    for arms in datasets:
        first = next(iter(arms.values()))[0]
        names, length, seen = (first.column(name) for name in ("task", "length", "seen"))
        for task in dict.fromkeys(names.tolist()):
            ours = names == task
            scored = ours & ~first.column("extra").astype(bool)
            tasks.append(Row(task=task, n=scored.sum(), scores=_scores(arms, scored)))
            shapes = set(zip(length[ours].tolist(), seen[ours].tolist(), strict=True))
            for digits, known in sorted(shapes, key=_longer_last):
                mask = ours & (length == digits) & (seen == known)
                scores = _scores(arms, mask)
                lengths.append(
                    Row(task=task, length=digits, seen=known, n=mask.sum(), scores=scores)
                )
            if first.milestones:
                n = first.milestones[0].table["task"].to_pylist().count(task)
                points = {name: _curve(runs, task, n) for name, runs in arms.items()}
                curves.append(Curves(task=task, n=n, points=points))
    _adjust(tasks)
    _adjust(lengths)
    runs = next(iter(datasets[0].values()))
    return Results(
        model=model,
        formats=[*datasets[0]],
        seeds=[run.final.model.seed or 0 for run in runs],
        tasks=tasks,
        lengths=lengths,
        curves=curves,
    )


def _longer_last(shape: tuple[str, bool]) -> tuple[list[int], bool]:
    return [int(word) for word in reversed(shape[0].split()) if word.isdigit()], shape[1]
