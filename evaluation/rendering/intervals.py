"""Plots of differences with their intervals, for any number of arms."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from evaluation.rendering.cells import Estimate
from evaluation.rendering.document import Plot
from evaluation.rendering.drawing import COLUMN_INCHES, PAGE_INCHES, SMALL_TEXT, with_legend

_MARKERS = "osDXP*dp"  # No triangle, which marks an interval that runs off the axis.
_MOST_WIDTHS = 2.5  # An interval this many times as wide as the median one does not set the axis.
_MOST_POINTS = 60  # Nor does one of shares that is wider than this, however many there are.
_SLOTS_ACROSS = 10  # Groups side by side on a page. A panel's axis takes the room of one.
_CHARACTERS_AN_INCH = 15  # Of small text.


class Series(NamedTuple):
    """One arm, or one comparison, in every panel."""

    label: str
    colour: str


class Panel(NamedTuple):
    """Differences that share a unit, and so an axis."""

    axis: str  # Its label, such as `Difference from plain (points)`.
    groups: Sequence[str]  # The slices or measures.
    estimates: Sequence[Sequence[Estimate | None]]  # For each series, one for each group.
    scale: float = 100


def limits(estimates: Iterable[Estimate | None], scale: float) -> tuple[float, float]:
    """Return the ends of an axis that holds zero, every difference and most intervals.

    It leaves out only an interval that is far wider than the others and also holds zero.
    """
    given = [each for each in estimates if each]
    spans = [
        (each.low, each.high) for each in given if each.low is not None and each.high is not None
    ]
    widest = _MOST_WIDTHS * median([high - low for low, high in spans] or [0])
    if scale == 100:
        narrowest = min((high - low for low, high in spans), default=0)
        widest = min(widest, max(_MOST_POINTS / scale, narrowest))
    held = [(low, high) for low, high in spans if high - low <= widest or not low <= 0 <= high]
    ends = [0, *(scale * each.difference for each in given)]
    ends += [scale * end for span in held for end in span]
    # An end that lies only a little further out is worth its room.
    low, high, slack = min(ends), max(ends), (max(ends) - min(ends)) / 3
    every_end = (scale * end for span in spans for end in span)
    ends += [end for end in every_end if low - slack <= end <= high + slack]
    margin = 0.08 * (max(ends) - min(ends)) or 1
    return min(ends) - margin, max(ends) + margin


def draw(
    axes: Axes, position: float, estimate: Estimate, scale: float, *, upright: bool, **style: Any
) -> Line2D:
    """Draw one difference on axes whose limits are set, and return its marker.

    An arrowhead stands where the interval runs off the axis.
    """

    def plot(values: Sequence[float], **options: Any) -> Line2D:
        positions = [position] * len(values)
        points = (positions, values) if upright else (values, positions)
        return axes.plot(*points, scalex=False, scaley=False, **options)[0]

    colour, ends = style["color"], [scale * estimate.difference] * 2
    if estimate.low is not None and estimate.high is not None:
        ends = [scale * estimate.low, scale * estimate.high]
        plot(ends, color=colour, linewidth=1.1)
    lowest, highest = axes.get_ylim() if upright else axes.get_xlim()
    if ends[0] < lowest:
        plot([lowest], marker="v" if upright else "<", color=colour, ms=3.5, clip_on=False)
    if ends[1] > highest:
        plot([highest], marker="^" if upright else ">", color=colour, ms=3.5, clip_on=False)
    return plot([scale * estimate.difference], linestyle="", zorder=3, **style)


def _fill(
    axes: Axes, panel: Panel, series: Sequence[Series], *, upright: bool, letters: int
) -> dict[str, Line2D]:
    """Draw a panel, with its groups' names wrapped to `letters`, and return its legend."""
    values, groups = (axes.yaxis, axes.xaxis) if upright else (axes.xaxis, axes.yaxis)
    ends = limits((each for row in panel.estimates for each in row), panel.scale)
    last = len(panel.groups) - 0.5
    if upright:
        axes.set(xlim=(-0.5, last), ylim=ends)
    else:
        axes.set(xlim=ends, ylim=(last, -0.5))
    handles = {}
    for index, (each, estimates) in enumerate(zip(series, panel.estimates, strict=True)):
        offset = min(0.8 / len(series), 0.22) * (index - (len(series) - 1) / 2)
        style = {"color": each.colour, "marker": _MARKERS[index % len(_MARKERS)], "ms": 3.5}
        for position, estimate in enumerate(estimates):
            if estimate:
                handles[each.label] = draw(
                    axes, position + offset, estimate, panel.scale, upright=upright, **style
                )
    (axes.axhline if upright else axes.axvline)(0, color="black", linewidth=0.6, zorder=1)
    for position in range(1, len(panel.groups), 2):
        shade = axes.axvspan if upright else axes.axhspan
        shade(position - 0.5, position + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    names = [
        "\n".join(textwrap.fill(line, letters) for line in name.split("\n"))
        for name in panel.groups
    ]
    groups.set_ticks(range(len(names)), names)
    groups.set_tick_params(length=0)
    values.set_major_locator(MaxNLocator(5 if upright else 4, steps=[1, 2, 5, 10]))
    values.set_label_text(textwrap.fill(panel.axis, 26 if upright else 30), size=SMALL_TEXT)
    axes.tick_params(labelsize=SMALL_TEXT)
    axes.spines["bottom" if upright else "left"].set_visible(False)
    return handles


def _finished(figure: Figure, series: Sequence[Series], handles: dict[str, Line2D]) -> Figure:
    ordered = {each.label: handles[each.label] for each in series if each.label in handles}
    return with_legend(figure, ordered, size=SMALL_TEXT, grow=True)


def side_by_side(panels: Sequence[Panel], series: Sequence[Series]) -> Figure:
    """Draw upright intervals across a page's width, in as many lines of panels as they need."""
    lines: list[list[Panel]] = [[]]
    for panel in panels:
        slots = sum(len(each.groups) + 1 for each in (*lines[-1], panel))
        if lines[-1] and slots > _SLOTS_ACROSS:
            lines.append([])
        lines[-1].append(panel)
    figure = Figure(figsize=(PAGE_INCHES, 1.9 * len(lines)))
    handles: dict[str, Line2D] = {}
    for line, part in zip(lines, figure.subfigures(len(lines), squeeze=False).flat, strict=True):
        widths = [len(panel.groups) for panel in line]
        letters = int(_CHARACTERS_AN_INCH * (PAGE_INCHES - 0.6 * len(line)) / sum(widths))
        grid = part.subplots(1, len(line), squeeze=False, width_ratios=widths)
        for panel, axes in zip(line, grid.flat, strict=True):
            handles |= _fill(axes, panel, series, upright=True, letters=letters)
    return _finished(figure, series, handles)


def stacked(panels: Sequence[Panel], series: Sequence[Series], inches: float) -> Figure:
    """Draw level intervals in one panel below another, on a figure that is `inches` wide."""
    letters = int(_CHARACTERS_AN_INCH * inches * 0.4)
    heights = []
    for panel in panels:
        lines = max(sum(len(line) // letters + 1 for line in g.split("\n")) for g in panel.groups)
        heights.append(len(panel.groups) * max(0.06 + 0.12 * lines, 0.08 + 0.06 * len(series)))
    figure = Figure(figsize=(inches, sum(heights) + 0.55 * len(panels)))
    handles: dict[str, Line2D] = {}
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for panel, axes in zip(panels, grid.flat, strict=True):
        handles |= _fill(axes, panel, series, upright=False, letters=letters)
    return _finished(figure, series, handles)


def plot(key: str, caption: str, panels: Sequence[Panel], series: Sequence[Series]) -> Plot:
    """Return the plot at a page's width, with its form for a column as `KEY-column`."""
    column = Plot(f"{key}-column", caption, partial(stacked, panels, series, COLUMN_INCHES))
    return Plot(key, caption, partial(side_by_side, panels, series), column=column)
