"""Exact match by shape."""

from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from evaluation.problems.arithmetic.analysis import Results
from evaluation.rendering.drawing import colours_of, legend, saved, styled


def by_shape(results: Results) -> dict[str, bytes]:
    """A point and its interval for each arm. A line joins neighbours of one operation."""
    shapes, arms = results.tasks, results.arms
    with styled():
        figure = Figure(figsize=(max(6.5, 1 + 0.32 * len(shapes)), 3.8), layout="constrained")
        axes = figure.subplots()
        handles: dict[str, Any] = {}
        for order, (arm, colour) in enumerate(colours_of(arms).items()):
            shift = 0.4 * ((order + 0.5) / len(arms) - 0.5)
            for _, run in groupby(enumerate(shapes), lambda pair: pair[1].task.partition("-")[0]):
                points = [
                    (place + shift, score.accuracy, score.low, score.high)
                    for place, row in run
                    if (score := row.scores.get(arm))
                ]
                if points:
                    x, y, low, high = np.array(points).T * [[1], [100], [100], [100]]
                    axes.vlines(x, low, high, color=colour, linewidth=0.9)
                    (handles[arm],) = axes.plot(x, y, "o-", color=colour, ms=4, linewidth=0.7)
        labels = [f"{row.task}{' (seen)' * row.seen}" for row in shapes]
        axes.set_xticks(range(len(shapes)), labels, rotation=60 * (len(shapes) > 6), ha="center")
        axes.set(xlim=(-0.5, len(shapes) - 0.5), ylim=(-3, 103), ylabel="Exact match (%)")
        legend(figure, handles)
        return saved(figure)
