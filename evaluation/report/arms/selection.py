"""Taking each swept arm at its best, on held-out documents that the report then leaves out."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import pyarrow.compute as pc

from evaluation.report.arms.models import Model
from evaluation.report.reading.scores import Scores
from numerologic_core.errors import UsageError
from numerologic_core.options import option


def _first_half_bits_per_byte(run: Scores) -> float:
    if run.heldout is None or run.heldout.num_rows < 2:
        raise UsageError(
            f"{option('select', 'best')} needs at least two held-out documents for each run of a "
            f"swept arm, and {run.source} has {'none' if run.heldout is None else 'one'}. Evaluate "
            f"it with {option('dataset', stage='evaluate')}, on a dataset that holds out more."
        )
    half = run.heldout.slice(0, run.heldout.num_rows // 2)
    bits, size = (
        sum(half[f"{kind}_{unit}"].to_numpy().sum() for kind in ("number", "other"))
        for unit in ("bits", "bytes")
    )
    return float(bits / size)


def _with_second_half(scores: Scores) -> Scores:
    if scores.heldout is None:
        return scores
    half = scores.heldout.slice(scores.heldout.num_rows // 2)
    numbers = scores.numbers
    if numbers is not None:
        numbers = numbers.filter(pc.is_in(numbers["document"], half["document"].combine_chunks()))
    return replace(scores, heldout=half, numbers=numbers, parts=scores.folders)


def choose_best(models: Sequence[Model]) -> str:
    """Mark the best variant of each swept arm, and return a note that says how it was chosen.

    The first half of the held-out documents decides, and every model keeps only the second half.
    """
    swept = [model for model in models if model.swept]
    if not swept:
        return "No arm is swept, so there was no best variant to choose."
    for model in swept:
        model.selection_score = fmean(map(_first_half_bits_per_byte, model.runs))
    for model in swept:
        rivals = [other for other in swept if other.arm == model.arm]
        model.chosen = model is min(rivals, key=lambda other: other.selection_score or 0)
    heldout = swept[0].runs[0].heldout
    assert heldout is not None
    for model in models:
        model.runs = [_with_second_half(scores) for scores in model.runs]
        model.milestones = [_with_second_half(scores) for scores in model.milestones]
    first = heldout.num_rows // 2
    return (
        f"Each swept arm is compared at its best, by bits per byte on the first {first:,} of the "
        f"{heldout.num_rows:,} held-out documents. Held-out results are of the other "
        f"{heldout.num_rows - first:,}, and no question took part in the choice."
    )
