"""Joining one model's scores from several folders, such as MMLU in one and a task in another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from evaluation.report.reading.scores import Scores
from numerologic_core.errors import UsageError

_COUNTS = ("truncated_prompts", "truncated_by_rewriting", "boundary_numbers")


def _model_key(scores: Scores) -> tuple[str, ...]:
    """Return what two inputs share if they are one model in one precision, wherever it lay."""
    if not (scores.manifest and scores.identity):
        return (scores.source, scores.name)
    # Equal weights are not enough: a setting that a format does not use leaves them as they are.
    model = scores.manifest.model.model_dump_json(exclude={"name", "base_model"})
    return scores.identity, scores.manifest.dtype, model


def _contents(scores: Scores) -> dict[str, Any]:
    """Return each thing that an input holds, with its results and how they were got."""
    contents: dict[str, Any] = {f"the task {name}": task for name, task in scores.tasks.items()}
    for each in (scores, scores.cloze):
        if each and each.asked:
            what = "the questions in cloze" if each is scores.in_cloze else "the questions"
            contents[what] = each.asked, each.questions
    if scores.manifest and scores.heldout is not None:
        contents["held-out text"] = scores.manifest.heldout, scores.heldout, scores.numbers
    return contents


def _conflict(group: Sequence[Scores]) -> str | None:
    """Say which two inputs have different results for one thing, if any two have."""
    for first, second in combinations(group, 2):
        left, right = _contents(first), _contents(second)
        for what in sorted(left.keys() & right.keys()):
            if left[what] != right[what]:
                return f"{first.source} and {second.source} score one model, and differ on {what}"
    return None


def _joined(group: Sequence[Scores]) -> Scores:
    """Join inputs that do not conflict. The first with questions, as letters, gives the path."""
    group = sorted(
        group, key=lambda s: (not s.asked, s.in_cloze is s, -len(_contents(s)), s.source)
    )
    first = group[0]
    assert first.manifest is not None
    read = next((scores for scores in group if scores.heldout is not None), first)
    assert read.manifest is not None
    cloze = next((scores.in_cloze for scores in group if scores.in_cloze), None)
    counts, counted = dict.fromkeys(_COUNTS, 0), set[str]()
    for scores in group:
        if asked := _contents(scores).keys() - counted - {"held-out text"}:  # Never twice.
            counts = {key: counts[key] + getattr(scores.manifest, key) for key in _COUNTS}
            counted |= asked
    name = next((scores.given_name for scores in group if scores.given_name), None)
    update = {"heldout": read.manifest.heldout, "arm": name, **counts}
    return replace(
        first,
        manifest=first.manifest.model_copy(update=update),
        cloze=None if cloze is first else cloze,
        heldout=read.heldout,
        numbers=read.numbers,
        tasks={name: task for scores in group for name, task in scores.tasks.items()},
        unread=sorted({name for scores in group for name in scores.unread}),
        parts=group,
    )


def _by_name(group: Sequence[Scores]) -> list[list[Scores]]:
    """Part one model's inputs by the names given to them, since two arms may be defined alike.

    Inputs without a name go with the only named ones if they merely add to them.
    """
    by_name = defaultdict(list)
    for scores in group:
        by_name[scores.given_name].append(scores)
    if len(by_name) == 2 and None in by_name:
        left, right = ({what for s in part for what in _contents(s)} for part in by_name.values())
        if not left & right:
            return [list(group)]
    return list(by_name.values())


def join(inputs: Sequence[Scores]) -> list[Scores]:
    """Return the inputs with those of one model joined, in the place of the first of them.

    Inputs whose results conflict stay apart, so that they can be compared with each other.
    """
    by_model = defaultdict(list)
    for scores in inputs:
        by_model[_model_key(scores)].append(scores)
    joined: list[Scores] = []
    for group in (part for same in by_model.values() for part in _by_name(same)):
        conflict = _conflict(sorted(group, key=lambda scores: scores.source))
        if conflict and len({frozenset(_contents(scores)) for scores in group}) > 1:
            raise UsageError(f"{conflict}. Give only one of them.")
        joined += group if conflict or len(group) == 1 else [_joined(group)]
    position = {id(scores): index for index, scores in enumerate(inputs)}
    return sorted(joined, key=lambda scores: min(position[id(each)] for each in scores.folders))
