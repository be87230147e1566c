"""Other lm-eval tasks, and the numeracy suite by skill and by length."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from evaluation import numeracy, statistics
from evaluation.measures import NUMERACY_TASKS, Definition, Unit, of_source
from evaluation.report.measure import Measure, Runs, adjusted
from evaluation.report.measuring.means import Means
from evaluation.report.reading.scores import Scores, one_line
from evaluation.report.results import Pair, Results, Row
from evaluation.report.slices import Mask, Slice
from evaluation.statistics import Array

_MAIN_METRICS = ("acc", "exact_match")  # The first that a task has stands for it.
_HIGHER_IS_BETTER = (*_MAIN_METRICS, "acc_norm", "acc_bytes", "f1", "em")
# What a reader is shown in place of lm-eval's names for metrics, and for the filters of answers.
_WORDS = {
    "acc": "accuracy",
    "acc_norm": "accuracy per character",
    "acc_bytes": "accuracy per byte",
    "em": "exact match",
    "f1": "F1",
    "strict-match": "read strictly",
    "flexible-extract": "read leniently",
    "none": "unfiltered",
}


def _values(name: str, run: Scores) -> Array | None:
    return np.asarray(run.tasks[name].rows["value"]) if name in run.tasks else None


def _main_first(metric: str) -> tuple[int, str]:
    """Sort a task's metrics, such as `acc,none`, so that the one which stands for it is first."""
    name = metric.partition(",")[0]
    return _MAIN_METRICS.index(name) if name in _MAIN_METRICS else len(_MAIN_METRICS), metric


def _label(task: str, metric: str, metrics: Collection[str]) -> str:
    """Put a task's metric into words. Its filter is named only if the metric has several."""
    name, _, answer_filter = metric.partition(",")
    measured, read = (_WORDS.get(each, each.replace("_", " ")) for each in (name, answer_filter))
    if sum(other.partition(",")[0] == name for other in metrics) > 1:
        measured += f" ({read})"
    return one_line(f"{task} {measured}")


def _add_task(results: Results, runs: Runs, name: str, table: pa.Table) -> None:
    measure = Measure.of(runs, results.comparisons, partial(_values, name))
    metrics, numbers = np.array(table["metric"].to_pylist()), table["has_numbers"].to_numpy()
    names = sorted(set(metrics.tolist()), key=_main_first)
    for metric in names:
        chosen = metrics == metric
        binary = all(np.isin(v[:, chosen], (0, 1)).all() for v in measure.values.values())
        measure.sizes = None if binary else np.ones(len(metrics))
        key, title = f"{name}/{metric}", _label(name, metric, names)
        parts = {key: Slice(title, "accuracy" if binary else "mean", chosen)}
        if numbers[chosen].any() and not numbers[chosen].all():
            for side, mask in (("with", numbers), ("without", ~numbers)):
                label = f"{title}, {side} numbers"
                parts[f"{key}/{side}_numbers"] = Slice(label, parts[key].group, chosen & mask)
        results.tasks |= {row: measure.row(part) for row, part in parts.items()}
        if _is_numeracy(table) and (_of_subtasks(table, "form") == "likelihood").all():
            _set_against_chance(results.tasks[key], measure, table, chosen, binary=binary)
        direction = True if metric.partition(",")[0] in _HIGHER_IS_BETTER else None
        unit: Unit = "share" if binary else "score"
        results.measures[key] = Definition(
            key, title, "task", metric, unit, direction, table="tasks", row=key
        )


def _is_above(values: Array, chance: float, *, binary: bool) -> bool:
    """Say whether a model's 95% interval lies above the level of chance."""
    if binary:
        return statistics.accuracy(values)[1] > chance
    everything = np.ones(values.shape[1], dtype=bool)
    low = Means((), {}, {}).difference(values, np.full_like(values[:1], chance), everything).low
    return low is not None and low > 0


def _of_subtasks(table: pa.Table, field: str) -> Array:
    """Return for each row of numeracy one field of its subtask, such as `skill`."""
    names = table["task"].combine_chunks().dictionary_encode()
    fields = [getattr(numeracy.parse(name), field) for name in names.dictionary.to_pylist()]
    return np.array(fields)[names.indices.to_numpy()]


def _is_numeracy(table: pa.Table) -> bool:
    return all(map(numeracy.parse, table["task"].unique().to_pylist()))


def _set_against_chance(
    row: Row, scores: Measure, table: pa.Table, mask: Mask, *, binary: bool
) -> None:
    """Give a row of numeracy's choices its level of chance, and say which models beat it."""
    chances = np.array([numeracy.SKILLS[skill].chance for skill in _of_subtasks(table, "skill")])
    row.chance = chance = float(chances[mask].mean())
    row.above_chance = {
        name: _is_above(values[:, mask], chance, binary=binary)
        for name, values in scores.values.items()
    }


def by_skill(measure: Definition, table: pa.Table) -> dict[str, Slice]:
    """Return the overall slice, the skills in it, and then those that a count gives away."""
    skills = _of_subtasks(table, "skill")
    metrics = [metric.partition(",")[0] for metric in table["metric"].to_pylist()]
    chosen = np.array(metrics) == measure.formula
    parts = {
        key: Slice(skill.label, "given_away" if skill.given_away_by_count else "skill", mask)
        for key, skill in numeracy.SKILLS.items()
        if (mask := chosen & (skills == key)).any()
    }
    counted = np.isin(skills, [key for key, part in parts.items() if part.group == "skill"])
    return {"all": Slice("All", "overall", chosen & counted), **parts}


def gather(measure: Definition, runs: Runs, pairs: Sequence[Pair]) -> Measure:
    """Return every run's scores in the form of numeracy that a measure is taken from."""
    kind = Measure if measure.formula in _MAIN_METRICS else Means
    return kind.of(runs, pairs, partial(_values, NUMERACY_TASKS[measure.source]))


def _add_numeracy(results: Results, runs: Runs, measure: Definition, table: pa.Table) -> None:
    parts, scores = by_skill(measure, table), gather(measure, runs, results.comparisons)
    rows, uncompared = scores.rows(parts), replace(scores, pairs=())
    lengths, binary = _of_subtasks(table, "length"), not isinstance(scores, Means)
    by_length: dict[str, Row] = {}
    for key, part in parts.items():
        if part.mask is None or not part.mask.any():
            continue
        if measure.source == "likelihood":
            _set_against_chance(rows[key], scores, table, part.mask, binary=binary)
        for length in np.unique(lengths[part.mask]).tolist():
            label, mask = f"{part.label}, {length} digits", part.mask & (lengths == length)
            by_length[f"{key}/{length}"] = uncompared.row(Slice(label, key, mask))
    results.add(measure.table, rows)
    results.add(f"{measure.table}_by_length", by_length)


def add(results: Results, runs: Runs) -> None:
    """Add the rows of every task, and a measure for each metric of those that are not numeracy."""
    tables = {n: t.rows for group in runs.values() for run in group for n, t in run.tasks.items()}
    for form, name in NUMERACY_TASKS.items():
        if name in tables and _is_numeracy(tables[name]):
            table = tables.pop(name)
            for measure in of_source(form):
                _add_numeracy(results, runs, measure, table)
    for name, table in sorted(tables.items()):
        _add_task(results, runs, name, table)
    adjusted(results.tasks, results.comparisons)
