"""The questions that one model got right and the other got wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evaluation.report.results import Pair, Results
from evaluation.report.scores import logprobs
from evaluation.report.slices import longest_number
from evaluation.report.study import Model, Study
from evaluation.report.wording import LETTERS
from evaluation.scores import has_uneven_numbers


@dataclass(frozen=True)
class Flip:
    subject: str
    index: int
    change: float  # In the share of runs that are right: +1 or -1 with one seed.
    answer: str
    baseline_answers: str  # A letter for each seed.
    model_answers: str
    has_numbers: bool
    cloze_flagged: bool
    question: str
    choices: list[str]


def _outcomes(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """For each question, the share of runs that were right, and each run's pick."""
    tables = [run.questions for run in model.runs if run.questions is not None]
    right = np.mean([table["correct"].to_numpy() for table in tables], axis=0)
    return right, np.array([logprobs(table).argmax(axis=1) for table in tables]).T


def _flips(model: Model, baseline: Model, *, cloze: bool) -> Iterator[Flip]:
    (right, picks), (was_right, old_picks) = _outcomes(model), _outcomes(baseline)
    change = right - was_right
    # The flips on which all seeds agree come first.
    places = np.argsort(-abs(change).round(9), kind="stable")[: np.count_nonzero(change)]
    table = next(run.questions for run in model.runs if run.questions is not None)
    for place, row in zip(places, table.take(places).to_pylist(), strict=True):
        yield Flip(
            subject=row["subject"],
            index=row["index"],
            change=float(change[place]),
            answer=LETTERS[row["answer"]],
            baseline_answers=" ".join(LETTERS[pick] for pick in old_picks[place]),
            model_answers=" ".join(LETTERS[pick] for pick in picks[place]),
            has_numbers=longest_number(row["question"], *row["choices"]) > 0,
            cloze_flagged=cloze and has_uneven_numbers(row["choices"]),
            question=row["question"],
            choices=row["choices"],
        )


def find(study: Study, results: Results) -> list[tuple[Pair, list[Flip]]]:
    """The flips of each leading comparison."""
    if not (results.questions and results.paired):
        return []
    models, cloze = {model.name: model for model in study.models}, "cloze_flagged" in results.slices
    return [
        (pair, list(_flips(models[pair.model], models[pair.baseline], cloze=cloze)))
        for pair in results.leading
        if results.slices["all"].between(pair)
    ]
