"""Whether a rewritten arm has learnt its format yet. If not, it loses for that reason alone."""

import math
from collections.abc import Sequence

from evaluation.report.arms.models import Model
from evaluation.report.reading.scores import Scores
from evaluation.report.results import Adaptation

MOST_MALFORMED = 0.05  # Of the held-out numbers.
MOST_FALL = 0.02  # Of the bits on numbers, for each doubling of the training tokens.


def _total(runs: Sequence[Scores], column: str) -> float:
    return sum(float(run.heldout[column].to_numpy().sum()) for run in runs if run.heldout)


def _malformed(model: Model) -> float | None:
    """Return the share of numbers that the model is expected to write against its grammar."""
    runs = [
        run
        for run in model.runs
        if run.manifest and run.manifest.heldout and run.manifest.heldout.has_grammar
    ]
    numbers = _total(runs, "numbers")
    return _total(runs, "malformed_numbers") / numbers if numbers else None


def _fall(model: Model, tokens: int) -> float | None:
    """Return by what share the bits on numbers fell for each doubling, from `tokens` to the end."""
    last = {run.seed: run for run in model.runs if run.heldout}
    earlier = [
        run
        for run in model.milestones
        if run.heldout and run.nominal_tokens == tokens and run.seed in last
    ]
    bits = _total(earlier, "number_bits")
    end = model.runs[0].nominal_tokens
    if not bits or tokens >= end:
        return None
    fall = 1 - _total([last[run.seed] for run in earlier], "number_bits") / bits
    return fall / math.log2(end / tokens)


def judge(model: Model, models: Sequence[Model]) -> Adaptation | None:
    """Apply the rule of docs/measures.md to a rewritten arm that was scored on held-out text."""
    if model.format in (None, "plain") or not _total(model.runs, "number_bytes"):
        return None
    end = model.runs[0].nominal_tokens
    marks = {run.nominal_tokens for run in model.milestones if run.heldout}
    marks = {tokens for tokens in marks if 0 < tokens < end}
    since = min(sorted(marks), key=lambda tokens: abs(math.log2(2 * tokens / end)), default=None)
    fall = None if since is None else _fall(model, since)
    plain_fall = None
    # Any further training lowers the bits, so the fall of a plain arm like it is taken off.
    alike = (m for m in models if m.role == "plain" and m.training == model.training)
    if since is not None and (plain := next(alike, None)):
        plain_fall = _fall(plain, since) if plain.runs[0].nominal_tokens == end else None
    malformed, adapted = _malformed(model), None
    if fall is not None:
        adapted = fall - max(plain_fall or 0, 0) <= MOST_FALL
    if malformed is not None and malformed > MOST_MALFORMED:
        adapted = False
    return Adaptation(
        adapted=adapted, malformed=malformed, since_tokens=since, fall=fall, plain_fall=plain_fall
    )
