"""The plots of other tasks' differences, and of numeracy against the length of its numbers."""

import math
import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from evaluation.colours import GREY
from evaluation.measures import NUMERACY_NAMES, NUMERACY_TASKS, Definition
from evaluation.rendering import Plot
from evaluation.rendering.cells import count
from evaluation.rendering.drawing import with_legend
from evaluation.report.presenting.measure_tables import title
from evaluation.report.presenting.plots import line_style, model_colours, model_label, shortened
from evaluation.report.presenting.tables import compared
from evaluation.report.results import Results

_COLUMNS = 4


def _differences(results: Results) -> Figure:
    """Draw every leading difference, in one panel for shares and in one for each other metric."""
    pairs, colours = compared(results.leading, results.tasks.values()), model_colours(results)
    panels: dict[str, list[Any]] = {}
    for key, row in results.tasks.items():
        metric = key.removesuffix("/with_numbers").removesuffix("/without_numbers")
        panels.setdefault("" if row.group == "accuracy" else metric, []).append(row)
    heights = [0.6 + len(rows) * (0.2 + 0.1 * len(pairs)) for rows in panels.values()]
    figure = Figure(figsize=(8, 0.8 + 0.06 * len(pairs) + sum(heights)))
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    handles = {}
    for (metric, rows), (axes,) in zip(panels.items(), grid, strict=True):
        scale = 1 if metric else 100
        for index, pair in enumerate(pairs):
            label = " minus ".join(model_label(results, n) for n in (pair.model, pair.baseline))
            swept = pair.model if results.model(pair.model).swept else pair.baseline
            marker, colour = line_style(results, swept)["marker"], colours[pair.model]
            for position, row in enumerate(rows):
                if not (d := row.between(pair)):
                    continue
                y = position + 0.7 * (index - (len(pairs) - 1) / 2) / len(pairs)
                if d.low is not None and d.high is not None:
                    axes.plot([scale * d.low, scale * d.high], [y, y], color=colour, lw=1.4)
                (handles[label],) = axes.plot(scale * d.difference, y, marker, color=colour, ms=5)
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        labels = [f"{shortened(row.label, 60)} ({count(row.n)})" for row in rows]
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.set_xlabel(f"{'Difference' if metric else 'Points'}, with paired 95% intervals")
    figure.suptitle("Other tasks (n)")
    return with_legend(figure, handles)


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
        caption = "The difference on each other task, for the leading comparisons."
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
