"""The forest plot of the slices, and the curves over training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from evaluation.rendering.drawing import BLUE, GREY, ORANGE, OTHERS, legend, saved, styled
from evaluation.report import paper, tables
from evaluation.report.figures import POINTS, count
from evaluation.report.results import Pair, Results, Row
from evaluation.report.wording import is_upper_bound
from evaluation.statistics import ALPHA


@dataclass(frozen=True)
class Plot:
    key: str
    section: str
    caption: str
    files: dict[str, bytes]  # By extension.


def _short(name: str) -> str:
    return name if len(name) <= 30 else f"{name[:12]}…{name[-17:]}"


def _colour(results: Results, name: str) -> str:
    known = {"untouched": GREY, "plain": BLUE, "numerologic": ORANGE}
    others = [model.name for model in results.models if model.name not in known]
    return known.get(name) or OTHERS[others.index(name) % len(OTHERS)]


def _forest(results: Results, pair: Pair) -> Figure:
    rows = [*tables.filled(results), *results.contrasts.values()]
    rows = [row for row in rows if row.between(pair)]
    figure = Figure(figsize=(8, 1.5 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    published = {results.slices[key].label: change for key, change in paper.CHANGES.items()}
    places: list[float] = []
    texts, handles = [], {}
    for at, row in enumerate(rows):
        found = row.between(pair)
        assert found and found.low is not None and found.high is not None
        y = places[-1] + (1 if row.group == rows[at - 1].group else 1.6) if places else 0
        places.append(y)
        axes.plot([100 * found.low, 100 * found.high], [y, y], color=BLUE, linewidth=1.4)
        clear = found.p_holm is not None and found.p_holm < ALPHA
        name, style = (
            f"Holm p {'<' if clear else '≥'} {ALPHA}",
            {"mfc": BLUE if clear else "white"},
        )
        if row.group == "overall":
            # Fixed in advance, so it is not one of the slices' many chances.
            name, style = "All questions", {"marker": "D", "mfc": "black", "mec": "black"}
        (handles[name],) = axes.plot(100 * found.difference, y, "o", color=BLUE, zorder=3)
        handles[name].set(**style)
        if results.paper and row.label in published:
            (handles[f"The paper's ({paper.MODEL})"],) = axes.plot(
                published[row.label], y - 0.32, "v", color=ORANGE, markersize=4.5, zorder=4
            )
        text = f"{POINTS.signed(found.difference)}  {POINTS.interval(found)}"
        texts.append(text.replace("-", "−"))
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    axes.set_yticks(places, [f"{row.label} ({count(row.n)})" for row in rows])
    axes.set_ylim(places[-1] + 0.8, -0.8)
    right = axes.secondary_yaxis("right")
    right.set_yticks(places, texts)
    for side, name in ((axes, "left"), (right, "right")):
        side.spines[name].set_visible(False)
        side.tick_params(axis="y", length=0)
        side.get_yticklabels()[0].set_fontweight("bold")
    axes.grid(axis="x", color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.set_xlabel(f"Points, with {'paired' if results.paired else 'unpaired'} 95% intervals")
    figure.suptitle(f"Accuracy by slice (n): {_short(pair.model)} minus {_short(pair.baseline)}")
    legend(figure, dict(sorted(handles.items())))
    return figure


def _curves(
    results: Results, rows: Sequence[Row], top: Axes, bottom: Axes, *, bits: bool
) -> dict[str, Any]:
    """Each model's score above, and the leading differences below. Returns the legend."""
    scale, handles = 1 if bits else 100, {}
    for model in results.models:
        points = [(r.tokens, scale * r.scores[model.name]) for r in rows if model.name in r.scores]
        bound = " (upper bound)" if bits and is_upper_bound(results, model.name) else ""
        label, colour = _short(model.name) + bound, _colour(results, model.name)
        if points and model.role == "untouched":
            handles[label] = top.axhline(points[0][1], color=colour, linestyle="--", linewidth=1)
        elif points:
            (handles[label],) = top.plot(*zip(*points, strict=True), "o-", color=colour, ms=3.5)
    for pair in tables.compared(results.leading, rows):
        found = [(row.tokens or 0, d) for row in rows if (d := row.between(pair))]
        colour = _colour(results, pair.model)
        x, y = [tokens for tokens, _ in found], [scale * d.difference for _, d in found]
        bottom.plot(x, y, "o-", color=colour, ms=3.5)
        for tokens, d in found:
            if d.low is not None and d.high is not None:
                bottom.plot([tokens] * 2, [scale * d.low, scale * d.high], "_-", color=colour, lw=1)
    bottom.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    bottom.set_xlim(left=0)
    bottom.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    bottom.xaxis.set_major_formatter(EngFormatter(sep=""))
    bottom.set_xlabel("Training tokens")
    return handles


def _grid(results: Results, columns: int, unit: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    axes = figure.subplots(2, columns, sharex="col", squeeze=False, height_ratios=[3, 2])
    axes[0, 0].set_ylabel(unit)
    if results.leading:
        axes[1, 0].set_ylabel(f"Minus {_short(results.leading[0].baseline)},\nwith 95% interval")
    return figure, axes


def _accuracy_curves(results: Results) -> Figure:
    assert results.questions
    figure, axes = _grid(results, 2 if results.paper else 1, "Accuracy (%)")
    handles = _curves(results, results.milestones["accuracy"], axes[0, 0], axes[1, 0], bits=False)
    axes[0, 0].set_title(f"Ours: {_short(results.questions.label)} (n = {results.questions.n:,})")
    if results.paper:
        top, bottom = axes[:, 1]
        top.set_title(f"The paper's Figure 2 ({paper.MODEL}, read off)")
        line = top.axhline(paper.UNTOUCHED, color=GREY, linestyle="--", linewidth=1)
        handles.setdefault("untouched", line)
        for name, curve in paper.CURVES.items():
            (line,) = top.plot(paper.TOKENS, curve, "o-", color=_colour(results, name), ms=3.5)
            handles.setdefault(name, line)
        gaps = [b - a for a, b in zip(*paper.CURVES.values(), strict=True)]
        bottom.plot(paper.TOKENS, gaps, "o-", color=ORANGE, ms=3.5)
        bottom.set_ylabel("Minus plain\n(no interval given)")
        _curves(results, [], top, bottom, bits=False)
    legend(figure, handles)
    return figure


def _heldout_curves(results: Results, keys: Sequence[str]) -> Figure:
    figure, axes = _grid(results, len(keys), "Held-out bits per source byte")
    handles: dict[str, Any] = {}
    for key, (top, bottom) in zip(keys, axes.T, strict=True):
        handles |= _curves(results, results.milestones[key], top, bottom, bits=True)
        top.set_title(tables.HELDOUT_LABELS[key])
        top.ticklabel_format(axis="y", useOffset=False)
    legend(figure, handles)
    return figure


def _figures(results: Results) -> Iterator[tuple[str, str, str, Figure]]:
    for pair in tables.compared(results.leading, results.slices.values()):
        caption = f"Forest plot of the difference in accuracy on each slice: {pair}"
        yield f"forest-{tables.slug(results, pair)}", "slices", caption, _forest(results, pair)
    if "accuracy" in results.milestones:
        caption = "Accuracy against training tokens"
        yield "accuracy-by-tokens", "milestones", caption, _accuracy_curves(results)
    if keys := [key for key in results.milestones if key != "accuracy"]:
        caption = "Held-out bits per source byte against training tokens"
        yield "heldout-by-tokens", "milestones", caption, _heldout_curves(results, keys)


def draw(results: Results) -> list[Plot]:
    """Every plot, as PNG, PDF and SVG."""
    with styled():
        return [
            Plot(key, section, caption, saved(figure))
            for key, section, caption, figure in _figures(results)
        ]
