"""The questions that one model got right and the other got wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evaluation.rendering.cells import plural
from evaluation.rendering.document import Entry, Listing
from evaluation.report.arms.models import Model
from evaluation.report.reading.scores import logprobs
from evaluation.report.results import Pair, Results
from evaluation.report.slices import longest_number
from evaluation.report.study import Study
from evaluation.scores import has_uneven_numbers
from numerologic_core.mmlu import LETTERS

_MOST_LISTED = 2000  # For each comparison. flips.csv has them all.


@dataclass(frozen=True)
class Flip:
    """A question on which two models differ. The fields are the columns of flips.csv."""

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
    """Return for each question the share of runs that were right, and each run's pick."""
    tables = [run.questions for run in model.runs if run.questions is not None]
    right = np.mean([table["correct"].to_numpy() for table in tables], axis=0)
    return right, np.array([logprobs(table).argmax(axis=1) for table in tables]).T


def _flips(model: Model, baseline: Model, *, cloze: bool) -> Iterator[Flip]:
    (right, picks), (was_right, old_picks) = _outcomes(model), _outcomes(baseline)
    change = right - was_right
    # The flips on which all seeds agree come first.
    indices = np.argsort(-abs(change).round(9), kind="stable")[: np.count_nonzero(change)]
    table = next(run.questions for run in model.runs if run.questions is not None)
    for index, row in zip(indices, table.take(indices).to_pylist(), strict=True):
        yield Flip(
            subject=row["subject"],
            index=row["index"],
            change=float(change[index]),
            answer=LETTERS[row["answer"]],
            baseline_answers=" ".join(LETTERS[pick] for pick in old_picks[index]),
            model_answers=" ".join(LETTERS[pick] for pick in picks[index]),
            has_numbers=longest_number(row["question"], *row["choices"]) > 0,
            cloze_flagged=cloze and has_uneven_numbers(row["choices"]),
            question=row["question"],
            choices=row["choices"],
        )


def find(study: Study, results: Results) -> list[tuple[Pair, list[Flip]]]:
    """Return the flips of each leading and secondary comparison."""
    if not (results.questions and results.paired):
        return []
    models, cloze = {model.name: model for model in study.models}, "cloze_flagged" in results.slices
    return [
        (pair, list(_flips(models[pair.model], models[pair.baseline], cloze=cloze)))
        for pair in results.leading + results.secondary
        if pair.paired and results.slices["all"].between(pair)
    ]


def listing(results: Results, pair: Pair, flips: list[Flip]) -> Listing:
    """Return one comparison's flips as a list that a reader can search."""
    baseline, entries, note = results.label(pair.baseline), [], ""
    filters = {"gained": "Gained", "lost": "Lost", "numbers": "With numbers"}
    if "cloze_flagged" in results.slices:
        filters["flagged"] = "Choices differ in their count of numbers"
    for flip in flips[:_MOST_LISTED]:
        tags = ["gained" if flip.change > 0 else "lost"]
        detail = (
            f"{flip.subject.replace('_', ' ')}, row {flip.index} · {baseline}: "
            f"{flip.baseline_answers} · {pair.model}: {flip.model_answers} · right: {flip.answer}"
        )
        if flip.has_numbers:
            tags.append("numbers")
        if flip.cloze_flagged:
            tags.append("flagged")
            detail += " · some choices hold more numbers than others"
        answer = LETTERS.index(flip.answer)
        entries.append(Entry(tags, detail, flip.question.strip(), flip.choices, answer))
    if len(flips) > _MOST_LISTED:
        note = f"The first {_MOST_LISTED:,} are shown here; flips.csv has them all."
    title = f"From {baseline} to {pair.model}: {plural(len(flips), 'question')}"
    return Listing(title, note, filters, entries, results.title(pair))
