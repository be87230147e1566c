"""What a report opens on: every arm against every main measure, one plot, and Tables 3 and 4."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluation.measures import DEFAULT, NORMALIZED, Definition
from evaluation.rendering import Plot, Table, intervals
from evaluation.rendering.cells import Cell, capitalized, count, difference_note, listed
from evaluation.report.measuring.primary import main_of_tasks
from evaluation.report.presenting import measure_tables, plots, tables
from evaluation.report.presenting.chance import chance_note
from evaluation.report.presenting.findings import on_deciding_measure, unit_of
from evaluation.report.results import Pair, Results, Row
from evaluation.report.slices import CATEGORIES

_MOST_MEASURES = 6
# For each question that docs/measures.md lists, the measure that it recommends.
_BEFORE_TASKS, _AFTER_TASKS = (DEFAULT, "cloze_brier_per_byte"), ("heldout", "magnitude_margin")


class _Column(NamedTuple):
    heading: str
    measure: Definition
    row: Row


def _one_of_each_kind(results: Results) -> list[Definition]:
    """Return the verdict's measure, accuracy, each task's, and one for each other kind of score."""
    shown = {measure.key: measure for measure in measure_tables.shown(results)}
    before, after = (
        [shown.get(key + NORMALIZED) or results.measures.get(key) for key in keys]
        for keys in (_BEFORE_TASKS, _AFTER_TASKS)
    )
    others = [each for each in (*before, *main_of_tasks(results), *after) if each]
    if (first := results.deciding) is None:
        return others
    if first.source not in ("questions", "task"):
        # It takes the place of the usual one of its kind.
        others = [each for each in others if each.source != first.source]
    return list(dict.fromkeys([first, *others]))


def main_measures(results: Results) -> list[Definition]:
    """Return the measures of the main table: the primary one, and then one of each kind."""
    return _one_of_each_kind(results)[:_MOST_MEASURES]


def _label(results: Results, measure: Definition) -> str:
    if measure.source == "questions" and results.questions:
        return f"{measure.label} on {results.questions.label}"
    return measure.label


def _heading(results: Results, measure: Definition) -> str:
    label = _label(results, measure)
    heading = label if measure.source == "task" else capitalized(label)
    return heading + measure_tables.unit_suffix(measure)


def _shown_comparisons(results: Results) -> dict[str, Pair]:
    """Return by name each model's first leading or secondary comparison."""
    by_model: dict[str, Pair] = {}
    for pair in results.leading + results.secondary:
        by_model.setdefault(pair.model, pair)
    return by_model


def _by_model(results: Results, key: str, title: str, columns: Sequence[_Column]) -> Table:
    """Return a table with a row for each model, whose cells hold a score and its difference."""
    pairs = _shown_comparisons(results)
    models = [
        model.name
        for model in results.models
        if model.chosen is not False and any(model.name in each.row.scores for each in columns)
    ]
    baselines = {pairs[name].baseline for name in models if name in pairs}
    against = len(baselines) > 1
    rows: list[list[str]] = []
    for name in models:
        pair, labels = pairs.get(name), [results.label(name)]
        if against:
            labels.append(results.label(pair.baseline) if pair else "")
        cells = (
            unit_of(measure).with_difference(
                row.scores.get(name), row.between(pair) if pair else None
            )
            for _, measure, row in columns
        )
        rows.append([*labels, *cells])
    labels = ["Model", "Against"] if against else ["Model"]
    counts: list[str | Cell] = [count(column.row.n) for column in columns]
    rows.append(["n", *[""] * (len(labels) - 1), *counts])
    notes = [chance_note(results, (column.measure for column in columns), pairs.values())]
    if baselines:
        baseline = "the model it is set against" if against else results.model(*baselines).spoken
        notes.insert(0, difference_note(baseline))
    return Table(
        key,
        title,
        [*labels, *(column.heading for column in columns)],
        rows,
        " ".join(filter(None, notes)),
        groups=[*["model"] * len(models), "n"],
        text_columns=len(labels),
    )


def main_table(results: Results, *, brief: bool = False) -> Table:
    """Return every model's score on each main measure. `brief` leaves out n and most notes."""
    measures = main_measures(results)
    columns = [_Column(_heading(results, each), each, results.overall(each)) for each in measures]
    table = _by_model(results, "main", "Main results", columns)
    notes = [table.note, measure_tables.direction_note(measures)]
    if any(results.is_upper_bound(model.name) for model in results.models):
        notes += [measure.caveat for measure in measures if measure.source == "heldout"]
    if brief:
        table.rows = table.rows[:-1]
    else:
        notes += measure_tables.definitions(measures)
        if len(measures) > 1 and on_deciding_measure(results, results.leading):
            notes.append("The first measure is the primary one, and no interval is adjusted.")
    if left_out := _one_of_each_kind(results)[_MOST_MEASURES:]:
        notes.append(f"For want of room, it leaves out {listed([m.label for m in left_out])}.")
    table.note = " ".join(filter(None, notes))
    return table


def paper_tables(results: Results) -> Iterator[Table]:
    """Yield accuracy by category and by numbers, which are the paper's Tables 3 and 4."""
    if not results.questions:
        return
    for key, title, slices in (
        ("categories", "by category", [*CATEGORIES]),
        ("numbers", "with and without numbers", ["with_numbers", "without_numbers"]),
    ):
        rows = [results.slices[name] for name in slices if results.slices[name].n]
        if columns := [_Column(row.label, results.measures[DEFAULT], row) for row in rows]:
            heading = f"Accuracy (%) on {results.questions.label} {title}"
            yield _by_model(results, key, heading, columns)


def sliced_measure(results: Results) -> Definition | None:
    """Return the measure whose slices the opening shows: the primary one if it has them."""
    if results.primary and results.primary.on_questions:
        return results.primary
    return results.measures.get(DEFAULT)


def main_plot(results: Results) -> Iterator[Plot]:
    """Yield every arm's differences: by slice if the verdict is on questions, else by measure."""
    measure = results.deciding
    if measure is None:
        return
    pairs = tables.compared(_shown_comparisons(results).values(), [results.overall(measure)])
    if not pairs:
        return
    baselines = {pair.baseline for pair in pairs}
    baseline = results.model(*baselines).spoken if len(baselines) == 1 else "its baseline"
    if measure.on_questions:
        rows = tables.large_enough(tables.headline(results, measure))
        names = [f"{row.label}\nn = {row.n:,}" for row in rows]
        panels = [plots.panel(measure.unit, names, rows, pairs)]
        what = f"in {_label(results, measure)}, by slice"
    else:
        panels = [
            plots.panel(each.unit, [measure_tables.title(each)], [results.overall(each)], pairs)
            for each in main_measures(results)
            if tables.compared(pairs, [results.overall(each)])
        ]
        what = "on each main measure"
    plotted = [measure] if measure.on_questions else main_measures(results)
    sentences = [
        f"Each arm's difference from {baseline} {what}, with 95% intervals.",
        measure_tables.direction_note(plotted),
        chance_note(results, plotted, pairs),
    ]
    caption = " ".join(filter(None, sentences))
    yield intervals.plot("main", caption, panels, plots.series(results, pairs))
