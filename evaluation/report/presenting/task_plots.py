"""The plots of other tasks' differences, and of numeracy against the length of its numbers."""

import math
import textwrap
from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from evaluation.measures import NUMERACY_NAMES, NUMERACY_TASKS, Definition
from evaluation.rendering import Plot, intervals
from evaluation.rendering.drawing import PAGE_INCHES, with_legend
from evaluation.report.presenting.measure_tables import title
from evaluation.report.presenting.plots import (
    line_style,
    model_colours,
    model_label,
    panel,
    series,
    shortened,
)
from evaluation.report.presenting.tables import compared, large_enough
from evaluation.report.results import Results, Row

_COLUMNS = 4


def _differences(results: Results) -> Figure:
    """Draw every leading difference, in one panel for shares and in one for each other metric."""
    pairs = compared(results.leading, results.tasks.values())
    by_metric: dict[str, list[Row]] = {}
    for key, row in results.tasks.items():
        metric = key.removesuffix("/with_numbers").removesuffix("/without_numbers")
        if key == metric or large_enough([row]):
            by_metric.setdefault("" if row.group == "accuracy" else metric, []).append(row)
    panels = []
    for metric, rows in by_metric.items():
        names = [f"{shortened(row.label, 70)}\nn = {row.n:,}" for row in rows]
        panels.append(panel("score" if metric else "share", names, rows, pairs))
    return intervals.stacked(panels, series(results, pairs), PAGE_INCHES)


def _by_length(results: Results, measure: Definition) -> Figure:
    skills = {key: row for key, row in results.rows(measure.table).items() if row.n}
    lines, colours, handles = math.ceil(len(skills) / _COLUMNS), model_colours(results), {}
    figure = Figure(figsize=(8, 1.1 + 1.6 * lines))
    for index, (skill, overall) in enumerate(skills.items(), 1):
        axes = figure.add_subplot(lines, min(len(skills), _COLUMNS), index)
        rows = {
            int(key.partition("/")[2]): row
            for key, row in results.rows(f"{measure.table}_by_length").items()
            if row.group == skill
        }
        for name in overall.scores:
            scores = [100 * row.scores[name] for row in rows.values()]
            style = line_style(results, name)
            style.update(color=colours[name], clip_on=False)
            (handles[model_label(results, name)],) = axes.plot(list(rows), scores, **style)
        if overall.chance is not None:
            handles["chance"] = axes.axhline(100 * overall.chance, color="black", ls=":", lw=0.8)
        heading = overall.label + (" †" if overall.group == "given_away" else "")
        axes.set_title(textwrap.fill(heading, 22), size=9)
        axes.set(xticks=list(rows), yticks=[0, 50, 100], ylim=(0, 100))
        if index > len(skills) - _COLUMNS:
            axes.set_xlabel("Digits")
    figure.suptitle(f"{title(measure)} (%) by the length of the numbers")
    return with_legend(figure, handles)


def of_tasks(results: Results) -> Iterator[Plot]:
    """Yield one plot of all other tasks, if a leading comparison has any."""
    if compared(results.leading, results.tasks.values()):
        caption = "Each arm's difference from its baseline on each other task, with 95% intervals."
        yield Plot("tasks", caption, partial(_differences, results))


def of_numeracy(results: Results) -> Iterator[Plot]:
    """Yield a plot of each model against length, for each form of numeracy that was scored."""
    for task in NUMERACY_TASKS.values():
        if measure := results.measures.get(NUMERACY_NAMES[task][0]):
            caption = (
                f"{title(measure)} of each model, by the digits of a question's numbers. "
                "A count gives away the skills marked †, so they are left out of All."
            )
            key = f"{measure.key.replace('_', '-')}-by-length"
            yield Plot(key, caption, partial(_by_length, results, measure))
