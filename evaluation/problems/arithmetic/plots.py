"""Plots of exact match on generated problems: during training, and task by task."""

import math
import textwrap
from functools import partial
from itertools import cycle, groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from evaluation.colours import arm_colours
from evaluation.problems.arithmetic.analysis import Results
from evaluation.rendering import Plot, intervals
from evaluation.rendering.drawing import (
    COLUMN_INCHES,
    PAGE_INCHES,
    SMALL_TEXT,
    count_axis,
    with_legend,
)

_MARKERS = "osDPXph*"
_MOST_LEVEL = 16  # On a page, more intervals than this stand upright, to keep the plot low.


class _FromZero(NamedTuple):
    """A score and its interval, in the shape that `intervals.draw` takes."""

    difference: float
    low: float
    high: float


def _scores(results: Results, inches: float, *, upright: bool) -> Figure:
    """Draw each arm's exact match on each column of the main table, on an axis from 0 to 100."""
    rows, arms, colours = results.headline, results.arms, arm_colours(results.arms)
    height = 2.1 if upright else 0.55 + len(rows) * max(0.26, 0.1 + 0.07 * len(arms))
    figure = Figure(figsize=(inches, height))
    axes = figure.subplots()
    last, percent = len(rows) - 0.5, (-3, 103)
    if upright:
        axes.set(xlim=(-0.5, last), ylim=percent)
    else:
        axes.set(xlim=percent, ylim=(last, -0.5))
    handles: dict[str, Any] = {}
    for order, (arm, marker) in enumerate(zip(arms, cycle(_MARKERS))):
        shift = min(0.8 / len(arms), 0.25) * (order - (len(arms) - 1) / 2)
        style: dict[str, Any] = {
            "upright": upright,
            "color": colours[arm],
            "marker": marker,
            "ms": 3.5,
        }
        for index, row in enumerate(rows):
            if score := row.scores.get(arm):
                span = _FromZero(score.accuracy, score.low, score.high)
                handles[arm] = intervals.draw(axes, index + shift, span, 100, **style)
    shade = axes.axvspan if upright else axes.axhspan
    for index in range(1, len(rows), 2):
        shade(index - 0.5, index + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    values, tasks = (axes.yaxis, axes.xaxis) if upright else (axes.xaxis, axes.yaxis)
    letters = 90 // len(rows) if upright else 16
    tasks.set_ticks(range(len(rows)), [textwrap.fill(row.label, letters) for row in rows])
    tasks.set_tick_params(length=0)
    values.set_label_text("Exact match (%)", size=SMALL_TEXT)
    values.grid(color="#dddddd", linewidth=0.5)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=SMALL_TEXT)
    legend = {textwrap.fill(arm, 40): handle for arm, handle in handles.items()}
    return with_legend(figure, legend, size=SMALL_TEXT, grow=True)


def main_plot(results: Results) -> Plot:
    """Return all arms' scores at a page's width, and at a column's."""
    caption = "Exact match of each arm, with its own 95% interval."
    if len(results.arms) > 1:
        caption += " Two arms whose intervals overlap may still differ, since the test is paired."
    tasks = len(results.headline)
    upright = tasks > 2 and tasks * max(len(results.arms), 2) > _MOST_LEVEL
    column = Plot("main-column", caption, partial(_scores, results, COLUMN_INCHES, upright=False))
    draw = partial(_scores, results, PAGE_INCHES, upright=upright)
    return Plot("main", caption, draw, column=column)


def learning_curves(results: Results) -> Figure:
    """Draw each task's mean over the seeds, and each seed faintly.

    A task has a panel by steps and one by tokens, since a longer format pays more for a step.
    """
    colours = arm_colours(results.arms)
    across = 1 if len(results.curves) < 3 else 2
    down = math.ceil(len(results.curves) / across)
    figure = Figure(figsize=(3 + 4 * across, 0.6 + 2.3 * down))
    handles: dict[str, Any] = {}
    for index, curves in enumerate(results.curves):
        for column, unit in enumerate(("steps", "tokens"), 1):
            axes = figure.add_subplot(down, 2 * across, 2 * index + column, ylim=(0, 100))
            for name, points in curves.points.items():
                x, colour = [getattr(point, unit) for point in points], colours[name]
                y = 100 * np.array([point.by_seed for point in points])
                axes.plot(x, y, color=colour, alpha=0.25, linewidth=0.7)
                (handles[name],) = axes.plot(x, y.mean(axis=1), ".-", color=colour, clip_on=False)
            count_axis(axes, f"Training {unit}")
            if unit == "steps":
                axes.set_title(f"{curves.task}, {curves.n:,} problems", loc="left")
                axes.set_ylabel("Exact match (%)")
    return with_legend(figure, handles)


def by_task(results: Results) -> Figure:
    """Draw each arm's exact match with its interval. A line joins the tasks of one operation."""
    tasks, arms, colours = results.tasks, results.arms, arm_colours(results.arms)
    figure = Figure(figsize=(max(6.5, 1 + 0.32 * len(tasks)), 3.8))
    axes = figure.subplots()
    handles: dict[str, Any] = {}
    for order, arm in enumerate(arms):
        shift = 0.4 * ((order + 0.5) / len(arms) - 0.5)
        for _, neighbours in groupby(enumerate(tasks), lambda pair: pair[1].operation):
            points = [
                (index + shift, 100 * score.accuracy, 100 * score.low, 100 * score.high)
                for index, row in neighbours
                if (score := row.scores.get(arm))
            ]
            if points:
                x, y, low, high = np.array(points).T
                axes.vlines(x, low, high, color=colours[arm], linewidth=0.9)
                (handles[arm],) = axes.plot(x, y, "o-", color=colours[arm], ms=4, linewidth=0.7)
    labels, rotation = [row.label for row in tasks], 60 if len(tasks) > 6 else 0
    axes.set_xticks(range(len(tasks)), labels, rotation=rotation, ha="center")
    axes.set(xlim=(-0.5, len(tasks) - 0.5), ylim=(-3, 103), ylabel="Exact match (%)")
    return with_legend(figure, handles)
