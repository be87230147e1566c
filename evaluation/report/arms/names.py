"""The short names by which a report calls models, in place of their paths."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from pathlib import PurePath

from evaluation.report.reading.scores import Scores, one_line


def _shortest_end(path: str, others: Sequence[str], taken: Collection[str]) -> str | None:
    """Return the fewest last parts of a path that no other ends in, or None if there are none."""

    def end(path: str, depth: int) -> str:
        return "/".join(path.strip("/").split("/")[-depth:])

    for depth in range(1, path.count("/") + 2):
        name = end(path, depth)
        if name and name not in taken and all(end(other, depth) != name for other in others):
            return name
    return None


def base_names(paths: Collection[str]) -> dict[str, str]:
    """Return a short name for each base model: `SmolLM2-360M` for `HuggingFaceTB/SmolLM2-360M`."""
    return {
        path: one_line(_shortest_end(path, [other for other in paths if other != path], ()) or path)
        for path in paths
    }


def _folder_names(inputs: Sequence[Scores], taken: Collection[str]) -> list[str]:
    """Name inputs by the parts of their own paths that differ, or failing that by number."""
    paths = [PurePath(scores.source).parts for scores in inputs]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    for depth in range(1, max(map(len, paths)) + 1):
        names = [one_line("/".join(parts[shared : shared + depth])) for parts in paths]
        if len(set(names).difference(taken)) == len(names):
            return names
    return [f"{one_line(parts[-1])} ({index})" for index, parts in enumerate(paths, 1)]


def input_names(inputs: Sequence[Scores], taken: Collection[str] = ()) -> list[str]:
    """Return a name for each input that differs from the others' and from those `taken`.

    It is the name given to `evaluate`, or else the end of the model's path or Hub name. Inputs
    whose models have one path go by the folders of their scores.
    """
    given = [scores.given_name for scores in inputs]
    paths = [
        name if name and given.count(name) == 1 and name not in taken else scores.name
        for name, scores in zip(given, inputs, strict=True)
    ]
    names = [
        _shortest_end(path, paths[:index] + paths[index + 1 :], taken)
        for index, path in enumerate(paths)
    ]
    unnamed = [scores for scores, name in zip(inputs, names, strict=True) if name is None]
    by_folder = iter(_folder_names(unnamed, {*taken, *filter(None, names)}) if unnamed else [])
    return [name or next(by_folder) for name in names]


def setting_value(value: object) -> str:
    """Spell the value of a training setting. A run leaves out some that are at their default."""
    if value is None:
        return "default"
    if isinstance(value, list):
        return "+".join(map(setting_value, value))
    return one_line(value if isinstance(value, str) else json.dumps(value))


def variant_names(arm: str, variants: Sequence[Mapping[str, object]]) -> list[str]:
    """Name an arm's variants by their swept settings, as in `numerologic lr=0.001`."""

    def name(swept: Mapping[str, object], skipped: str | None) -> str:
        settings = {key: value for key, value in swept.items() if key != skipped}
        stated = {key: value for key, value in settings.items() if value is not None} or settings
        return " ".join([arm, *(f"{one_line(k)}={setting_value(v)}" for k, v in stated.items())])

    # A loss's fingerprint is long, and matters only where two losses have one name.
    names = [name(swept, "loss_fingerprint") for swept in variants]
    return names if len(set(names)) == len(names) else [name(swept, None) for swept in variants]


def typed(name: str) -> str:
    """Return a model's name as a comparison must spell it, where `:` and `,` are separators."""
    return re.sub("[:,]", "_", name)
