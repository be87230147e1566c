"""Plots of exact match on generated problems: during training, and task by task."""

import math
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from evaluation.colours import arm_colours
from evaluation.problems.arithmetic.analysis import Results
from evaluation.rendering.drawing import count_axis, with_legend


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
