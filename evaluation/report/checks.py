"""Scores are compared only if they answer the same questions, put in the same way."""

from collections.abc import Sequence

import pyarrow as pa

from evaluation.report.reading.scores import Scores
from evaluation.report.study import Study
from numerologic_core.errors import UsageError
from numerologic_core.options import option


def _same(*names: str) -> str:
    """Spell options of `evaluate` in which two inputs must agree."""
    return " and ".join(option(name, stage="evaluate") for name in names)


def _refusal(first: Scores, second: Scores, what: str, same: str) -> UsageError:
    return UsageError(
        f"Cannot compare {first.source} with {second.source}: they differ in {what}. "
        f"Evaluate them with the same {same}."
    )


def _first_change(first: pa.Table, second: pa.Table, columns: Sequence[str]) -> tuple[int, str]:
    """Return the first row and column in which two tables of one length differ, or row -1."""
    for column in columns:
        if not first[column].equals(second[column]):
            pairs = zip(first[column].to_pylist(), second[column].to_pylist(), strict=True)
            return next(row for row, (a, b) in enumerate(pairs) if a != b), column
    return -1, ""


def _check_questions(first: Scores, second: Scores) -> None:
    left, right = first.asked, second.asked
    assert left and right

    def differ(what: str, detail: str, same: str) -> UsageError:
        return _refusal(first, second, f"{what} ({detail})", same)

    if left.style != right.style:
        raise differ("prompt style", f"{left.style} against {right.style}", _same("style"))
    if left.shots != right.shots:
        raise differ("shots", f"{left.shots} against {right.shots}", _same("shots"))
    source = _same("mmlu", "limit")
    if left.label != right.label:
        raise differ("questions", f"{left.label} against {right.label}", source)
    for subject in sorted(first.totals.keys() | second.totals.keys()):
        counts = [scores.totals.get(subject, (0, 0))[1] for scores in (first, second)]
        if counts[0] != counts[1]:
            totals = [sum(n for _, n in scores.totals.values()) for scores in (first, second)]
            detail = "{:,} against {:,} in all; {:,} against {:,} in ".format(*totals, *counts)
            raise differ("questions", detail + subject, source)
    if first.questions is not None and second.questions is not None:
        columns = ("index", "question", "choices", "answer")
        row, column = _first_change(first.questions, second.questions, columns)
        if column:
            subject, index = (first.questions[key][row].as_py() for key in ("subject", "index"))
            raise differ("questions", f"`{column}` of {subject}, row {index}", source)
    if left.prompts and right.prompts and left.prompts != right.prompts:
        raise differ("prompt style", "the same questions have other prompts", "task files")


def _check_task(name: str, first: Scores, second: Scores) -> None:
    left, right = first.tasks[name], second.tasks[name]
    if None not in (left.shots, right.shots) and left.shots != right.shots:
        what = f"the shots of {name} ({left.shots} against {right.shots})"
        raise _refusal(first, second, what, _same("shots"))
    if left.rows.num_rows != right.rows.num_rows:
        detail = f"{left.rows.num_rows:,} scores against {right.rows.num_rows:,}"
    else:
        columns = ("metric", "task", "index", "doc_hash", "prompt_hash")
        row, column = _first_change(left.rows, right.rows, columns)
        if column == "prompt_hash":
            same = f"task file and {_same('shots')}"
            raise _refusal(first, second, f"the prompts of {name}", same)
        if not column:
            return
        detail = f"`{column}` of row {left.rows['index'][row].as_py()}"
    what = f"the questions of {name} ({detail})"
    raise _refusal(first, second, what, f"{_same('limit')} and release of lm-eval")


def _check_heldout(first: Scores, second: Scores) -> None:
    assert first.manifest and second.manifest
    left, right = first.manifest.heldout, second.manifest.heldout
    assert left and right
    if left.window_bytes != right.window_bytes:
        what = f"held-out windows ({left.window_bytes:,} against {right.window_bytes:,} bytes)"
        raise _refusal(first, second, what, "release")
    columns = ("document", "number_bytes", "other_bytes")
    same_text = (left.documents, left.sha256) == (right.documents, right.sha256)
    if not same_text or _first_change(first.heldout, second.heldout, columns)[1]:
        raise _refusal(first, second, "held-out documents", _same("dataset"))


def _check_numbers(first: Scores, second: Scores) -> None:
    columns = ["document", "offset", "number", "other_magnitude", "other_digit"]
    assert first.numbers is not None and second.numbers is not None
    if not first.numbers.select(columns).equals(second.numbers.select(columns)):
        raise _refusal(first, second, "the numbers tested in held-out text", "release")


def check_comparable(study: Study) -> None:
    """Refuse scores that differ in anything that would pass for a difference between models."""
    asked = [scores for scores in study.scores if scores.asked]
    for same_style in (asked, [scores.cloze for scores in study.scores if scores.cloze]):
        # Scores with the questions' text go first, so that all such texts meet each other.
        same_style.sort(key=lambda s: (s.questions is None, not (s.asked and s.asked.prompts)))
        for scores in same_style[1:]:
            _check_questions(same_style[0], scores)
    # Only a milestone, or a variant that was not chosen, may have been scored without questions.
    for scores in (run for m in study.models if m.chosen is not False for run in m.runs):
        if asked and not scores.asked and scores.final:
            what = "questions (the second has none)"
            raise _refusal(asked[0], scores, what, _same("mmlu", "tasks"))
    read = [scores for scores in study.scores if scores.heldout is not None]
    for scores in read[1:]:
        _check_heldout(read[0], scores)
    tested = [scores for scores in study.scores if scores.numbers is not None]
    for scores in tested[1:]:
        _check_numbers(tested[0], scores)
    firsts: dict[str, Scores] = {}
    for scores in study.scores:
        for name in scores.tasks:
            _check_task(name, firsts.setdefault(name, scores), scores)
    if not (asked or read or firsts):
        raise UsageError(
            f"{study.scores[0].source} has no score for single questions or documents, so there "
            "is nothing to compare. Evaluate on MMLU, or on a task whose metric is a mean."
        )
