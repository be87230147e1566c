"""Learning curves, against steps and against tokens, since a longer format pays more for a step."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from evaluation.problems.arithmetic.analysis import Results
from evaluation.rendering.drawing import colours_of, legend, saved, styled


def draw(results: Results) -> dict[str, bytes]:
    """Two panels for each task: the seeds' mean, and each seed faintly."""
    colours = colours_of(results.arms)
    across = 1 if len(results.curves) < 3 else 2
    down = math.ceil(len(results.curves) / across)
    with styled():
        figure = Figure(figsize=(3 + 4 * across, 0.6 + 2.3 * down), layout="constrained")
        panels = iter(figure.subplots(down, 2 * across, squeeze=False).flat)
        handles: dict[str, Any] = {}
        for curves in results.curves:
            for axis in ("steps", "tokens"):
                axes = next(panels)
                for name, points in curves.points.items():
                    x = [getattr(point, axis) for point in points]
                    y = 100 * np.array([point.by_seed for point in points])
                    axes.plot(x, y, color=colours[name], alpha=0.25, linewidth=0.7)
                    (handles[name],) = axes.plot(
                        x, y.mean(axis=1), ".-", color=colours[name], clip_on=False
                    )
                axes.set(xlabel=f"Training {axis}", xlim=(0, None), ylim=(0, 100))
                axes.locator_params("x", nbins=5)
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
                if axis == "steps":
                    axes.set_title(f"{curves.task}, {curves.n:,} problems", loc="left")
                    axes.set_ylabel("Exact match (%)")
        for axes in panels:
            axes.remove()
        legend(figure, handles)
        return saved(figure)
