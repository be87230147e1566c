"""How models are drawn, the forest plot of the slices, and the curves over training."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evaluation.colours import GREY, arm_colours
from evaluation.measures import DEFAULT, Unit
from evaluation.rendering import Plot, intervals
from evaluation.rendering.cells import POINTS, count
from evaluation.rendering.drawing import count_axis, with_legend
from evaluation.report import paper
from evaluation.report.presenting import tables
from evaluation.report.presenting.chance import chance_note
from evaluation.report.results import Pair, Results, Row
from evaluation.statistics import ALPHA


def shortened(name: str, most: int = 30) -> str:
    """Cut the middle out of a name that is longer than `most`."""
    return name if len(name) <= most else f"{name[:12]}…{name[13 - most :]}"


def model_label(results: Results, name: str) -> str:
    """Return a model's name for a plot. A variant's is never cut, since only its settings tell."""
    if results.model(name).swept:
        return textwrap.fill(name, 40, break_on_hyphens=False)
    return shortened(results.label(name))


def model_colours(results: Results) -> dict[str, str]:
    """Return the colour of each model, which is its arm's, and of the paper's arms."""
    colours = arm_colours({*paper.CURVES, *(model.arm for model in results.models)})
    return colours | {model.name: colours[model.arm] for model in results.models}


def line_style(results: Results, name: str) -> dict[str, Any]:
    """Return the marker and the dashes that tell a model from the other variants of its arm."""
    index = results.variants(name).index(results.model(name))
    dashes = ("-", "--", ":", "-.")
    return {"marker": "os^Dv"[index % 5], "linestyle": dashes[index % len(dashes)], "ms": 3.5}


def series(results: Results, pairs: Sequence[Pair]) -> list[intervals.Series]:
    """Return each comparison's label and colour. A baseline that all share goes unnamed."""
    colours, shared = model_colours(results), len({pair.baseline for pair in pairs}) == 1
    labels = [model_label(results, pair.model) for pair in pairs]
    if not shared:
        labels = [
            textwrap.fill(f"{label} minus {model_label(results, pair.baseline)}", 48)
            for label, pair in zip(labels, pairs, strict=True)
        ]
    return [intervals.Series(n, colours[p.model]) for n, p in zip(labels, pairs, strict=True)]


def panel(
    unit: Unit, names: Sequence[str], rows: Sequence[Row], pairs: Sequence[Pair]
) -> intervals.Panel:
    """Return each comparison's differences on rows of one unit, which go by `names`."""
    words = {"share": " (points)", "score": ""}.get(unit, f" ({unit})")
    estimates = [[row.between(pair) for row in rows] for pair in pairs]
    return intervals.Panel(f"Difference{words}", names, estimates, 100 if unit == "share" else 1)


def _forest(results: Results, pair: Pair) -> Figure:
    rows = tables.large_enough([*tables.filled(results), *results.contrasts.values()])
    rows = [row for row in rows if row.between(pair)]
    figure = Figure(figsize=(8, 1.5 + 0.25 * len(rows)))
    axes = figure.subplots()
    colour, published = model_colours(results)[pair.model], {}
    low, high = intervals.limits((r.between(pair) for r in rows if r.group != "contrast"), 100)
    if results.paper and results.like_the_papers(pair):
        published = {results.slices[key].label: change for key, change in paper.CHANGES.items()}
        high = max(high, 1.1 * max(published.values()))
    axes.set_xlim(low, high)
    heights: list[float] = []
    texts, handles = [], {}
    for index, row in enumerate(rows):
        compared = row.between(pair)
        assert compared and compared.low is not None and compared.high is not None
        y = heights[-1] + (1 if row.group == rows[index - 1].group else 1.6) if heights else 0
        heights.append(y)
        style: dict[str, Any] = {"marker": "o", "color": colour}
        if row.group == "overall":
            # Fixed in advance, so it is not one of the slices' many chances.
            name, style = "All questions", {"marker": "D", "color": "black"}
        elif compared.p_holm is not None and compared.p_holm < ALPHA:
            name = f"Adjusted p < {ALPHA}"
        else:
            name, style["mfc"] = f"Adjusted p ≥ {ALPHA}", "white"
        handles[name] = intervals.draw(axes, y, compared, 100, upright=False, **style)
        if row.label in published:
            (handles[f"The paper's ({paper.MODEL})"],) = axes.plot(
                published[row.label], y - 0.32, "v", color=GREY, markersize=4.5, zorder=4
            )
        text = (
            f"{POINTS.signed(compared.difference)}  {POINTS.interval(compared.low, compared.high)}"
        )
        texts.append(text.replace("-", "−"))
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    axes.set_yticks(heights, [f"{row.label} ({count(row.n)})" for row in rows])
    axes.set_ylim(heights[-1] + 0.8, -0.8)
    right = axes.secondary_yaxis("right")
    right.set_yticks(heights, texts)
    for side, name in ((axes, "left"), (right, "right")):
        side.spines[name].set_visible(False)
        side.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.set_xlabel(f"Points, with {'paired' if pair.paired else 'unpaired'} 95% intervals")
    model, baseline = (model_label(results, name) for name in (pair.model, pair.baseline))
    gap = "\n" if len(model + baseline) > 60 else " "
    figure.suptitle(f"Accuracy by slice (n): {model}{gap}minus {baseline}")
    return with_legend(figure, dict(sorted(handles.items())))


def _curves(
    results: Results, rows: Sequence[Row], top: Axes, bottom: Axes, *, bits: bool
) -> dict[str, Any]:
    """Draw each model's score above and the leading differences below, and return the legend."""
    scale, colours, handles = 1 if bits else 100, model_colours(results), {}
    for model in results.models:
        points = [(r.tokens, scale * r.scores[model.name]) for r in rows if model.name in r.scores]
        bound = " (upper bound)" if bits and results.is_upper_bound(model.name) else ""
        label, colour = model_label(results, model.name) + bound, colours[model.name]
        if points and model.is_constant:
            handles[label] = top.axhline(points[0][1], color=colour, linestyle="--", linewidth=1)
        elif points:
            line = line_style(results, model.name)
            (handles[label],) = top.plot(*zip(*points, strict=True), color=colour, **line)
    for pair in tables.compared(results.leading, rows):
        by_tokens = [(row.tokens or 0, d) for row in rows if (d := row.between(pair))]
        colour = colours[pair.model]
        x, y = [tokens for tokens, _ in by_tokens], [scale * d.difference for _, d in by_tokens]
        swept = pair.model if results.model(pair.model).swept else pair.baseline
        bottom.plot(x, y, color=colour, **line_style(results, swept))
        for tokens, d in by_tokens:
            if d.low is not None and d.high is not None:
                bottom.plot([tokens] * 2, [scale * d.low, scale * d.high], "_-", color=colour, lw=1)
    bottom.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    count_axis(bottom, "Training tokens")
    return handles


def _grid(results: Results, columns: int, unit: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8, 5.2))
    axes = figure.subplots(2, columns, sharex="col", squeeze=False, height_ratios=[3, 2])
    axes[0, 0].set_ylabel(unit)
    if results.leading:
        baseline = model_label(results, results.leading[0].baseline)
        if len({pair.baseline for pair in results.leading}) > 1:
            baseline = "its baseline"
        axes[1, 0].set_ylabel(f"Minus {baseline},\nwith 95% interval")
    return figure, axes


def _accuracy_curves(results: Results) -> Figure:
    assert results.questions
    figure, axes = _grid(results, 2 if results.paper else 1, "Accuracy (%)")
    handles = _curves(results, results.milestones["accuracy"], axes[0, 0], axes[1, 0], bits=False)
    axes[0, 0].set_title(
        f"Ours: {shortened(results.questions.label)} (n = {results.questions.n:,})"
    )
    if results.paper:
        top, bottom = axes[:, 1]
        top.set_title(f"The paper's Figure 2 ({paper.MODEL}, read off)")
        line = top.axhline(paper.BASE_MODEL_SCORE, color=GREY, linestyle="--", linewidth=1)
        handles.setdefault("base model", line)
        for name, curve in paper.CURVES.items():
            (line,) = top.plot(
                paper.TOKENS, curve, "o-", color=model_colours(results)[name], ms=3.5
            )
            handles.setdefault(name if name in handles else f"the paper's {name}", line)
        gaps = [b - a for a, b in zip(*paper.CURVES.values(), strict=True)]
        bottom.plot(paper.TOKENS, gaps, "o-", color=model_colours(results)["numerologic"], ms=3.5)
        bottom.set_ylabel("Minus plain\n(no interval given)")
        _curves(results, [], top, bottom, bits=False)
    return with_legend(figure, handles)


def _heldout_curves(results: Results, keys: Sequence[str]) -> Figure:
    figure, axes = _grid(results, len(keys), "Held-out bits per source byte")
    handles: dict[str, Any] = {}
    for key, (top, bottom) in zip(keys, axes.T, strict=True):
        handles |= _curves(results, results.milestones[key], top, bottom, bits=True)
        top.set_title(textwrap.fill(tables.HELDOUT_LABELS[key], 18))
        top.ticklabel_format(axis="y", useOffset=False)
    return with_legend(figure, handles)


def forests(results: Results) -> Iterator[Plot]:
    """Yield a forest plot of the slices for each leading and secondary comparison."""
    for pair in tables.compared(results.leading + results.secondary, results.slices.values()):
        guessing = chance_note(results, [results.measures[DEFAULT]], [pair])
        caption = (
            f"The difference in accuracy on each slice of {tables.FEWEST_QUESTIONS} questions or "
            f"more: {results.title(pair)}. {guessing}"
        )
        key, draw = f"forest-{tables.slug(results, pair)}", partial(_forest, results, pair)
        yield Plot(key, caption.strip(), draw, results.title(pair))


def curves(results: Results) -> Iterator[Plot]:
    """Yield the scores against training tokens, where milestones were scored."""
    if "accuracy" in results.milestones:
        caption = "Accuracy against training tokens."
        yield Plot("accuracy-by-tokens", caption, partial(_accuracy_curves, results))
    keys = ["heldout_all", "heldout_numbers", "heldout_other"]
    if "heldout_normalized" in tables.heldout_keys(results):
        keys.insert(2, "heldout_normalized_numbers")
    if keys := [key for key in keys if key in results.milestones]:
        caption = "Held-out bits per source byte against training tokens."
        yield Plot("heldout-by-tokens", caption, partial(_heldout_curves, results, keys))
