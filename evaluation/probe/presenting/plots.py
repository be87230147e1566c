"""The probe's plots."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evaluation.colours import BLUE, GREY, PALETTE, arm_colours
from evaluation.probe import results
from evaluation.probe.measuring import fits
from evaluation.probe.measuring.representation import SPECTRUM
from evaluation.probe.presenting import tables
from evaluation.rendering import Plot
from evaluation.rendering.drawing import with_legend

_WIDEST_ERROR = 30
_LABELLED_PEAKS = 8

Curves = Mapping[str, Sequence[results.Mean]]


def _panels(count: int, height: float = 3.2, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(8.5, height))
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def _lines(
    axes: Axes, curves: Curves, scale: float = 1, colours: Sequence[str] = PALETTE, **labels: str
) -> dict[str, Any]:
    """Draw each curve over the layers, with its interval as a band, and return the legend."""
    handles = {}
    for (name, means), colour in zip(curves.items(), cycle(colours)):
        y, low, high = scale * np.array([(m.value, m.low, m.high) for m in means], float).T
        dashes = ":" if "shuffled" in name else "-"
        (handles[tables.label(name)],) = axes.plot(y, dashes, color=colour, marker=".", ms=4)
        axes.fill_between(range(len(y)), low, high, color=colour, alpha=0.12, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(**{"xlabel": "Layer"} | labels)
    return handles


def _errors(behaviour: results.Behaviour) -> Figure:
    figure, (axes,) = _panels(1)
    span, handles = range(-_WIDEST_ERROR, _WIDEST_ERROR + 1), {}
    width = 0.84 / len(behaviour.prompts)
    for index, (score, colour) in enumerate(zip(behaviour.prompts, cycle(PALETTE))):
        shares = [100 * score.errors.get(error, 0) / score.n for error in span]
        x = np.array(span) - 0.42 + width * (index + 0.5)
        name = tables.shown(score.prompt)
        name = name if len(name) < 34 else f"{index + 1}: …{name[-28:]}"
        handles[name] = axes.bar(x, shares, width, color=colour)
    axes.set(xlabel="The model's answer minus the right one", ylabel="Sums (%)", ylim=(0, None))
    return with_legend(figure, handles)


def errors(behaviour: results.Behaviour) -> Iterator[Plot]:
    """Yield a histogram of the wrong answers, if there are any."""
    if any(score.errors for score in behaviour.prompts):
        caption = f"Wrong answers within {_WIDEST_ERROR} of the right one."
        yield Plot("errors", caption, partial(_errors, behaviour))


def _spectrum(representation: results.Representation) -> Figure:
    figure, (left, right) = _panels(2, width_ratios=[2, 1])
    frequencies = np.arange(1, len(representation.power) + 1) / len(SPECTRUM)
    left.plot(frequencies, representation.power, color=BLUE, linewidth=1)
    for period in representation.peaks[:_LABELLED_PEAKS]:
        index = round(len(SPECTRUM) / period) - 1
        peak = frequencies[index], representation.power[index]
        left.annotate(f"{period:.3g}", peak, (0, 3), textcoords="offset points", ha="center")
    scale = "log" if min(representation.power) > 0 else "linear"
    left.set(xlabel="Frequency (peaks show their period)", ylabel="Mean power", yscale=scale)
    left.yaxis.set_major_formatter("{x:g}")  # The default is written as mathematics.
    left.yaxis.set_minor_formatter("")
    right.plot(representation.component, ".", color=BLUE, ms=3)
    right.set(xlabel="Number", ylabel="First principal component")
    return figure


def _helix(representation: results.Representation) -> Figure:
    figure = Figure(figsize=(8.5, 4.4))
    grid = figure.add_gridspec(2, 4)
    linear, *waves = np.array(representation.picture).T
    terms: dict[tuple[int, str], Any] = dict(zip(fits.TERMS, waves, strict=True))
    terms[2, "sin"], numbers = linear, np.arange(len(linear))
    tube: Any = figure.add_subplot(grid[:, :2], projection="3d", xticks=[], yticks=[])
    points = terms[10, "cos"], terms[10, "sin"], 100 * linear
    tube.plot(*points, color=GREY, linewidth=0.5)
    tube.scatter(*points, c=numbers % 10, cmap="viridis", s=12)
    tube.set(xlabel="cos, period 10", ylabel="sin, period 10", zlabel="Linear")
    tube.view_init(elev=14)
    tube.set_box_aspect((1, 1, 1.3), zoom=0.9)
    backing = {"facecolor": "white", "alpha": 0.6, "pad": 0.5, "linewidth": 0}
    for index, period in enumerate(fits.PERIODS):
        axes = figure.add_subplot(grid[index // 2, 2 + index % 2], xticks=[], yticks=[])
        x, y, phase = terms[period, "cos"], terms[period, "sin"], numbers % period
        axes.scatter(x, y, c=phase, cmap="viridis", s=7, vmax=period * 1.1 - 1)
        for value in range(0, period, max(1, period // 10)):
            centre = x[phase == value].mean(), y[phase == value].mean()
            axes.text(*centre, str(value), weight="bold", ha="center", va="center", bbox=backing)
        axes.set_title("Period 2, against linear" if period == 2 else f"Period {period}")
    return figure


def _fits(representation: results.Representation) -> Figure:
    figure, panels = _panels(2, sharey=True)
    names = ["pca", *(name for name in representation.r2 if name != "pca")]
    fitted, handles = {"Fitted": representation.r2, "Held out": representation.held_out_r2}, {}
    for axes, (title, r2) in zip(panels, fitted.items(), strict=True):
        for name, values in r2.items():
            y, colour = np.array(values, float), PALETTE[names.index(name)]
            (handles[tables.label(name)],) = axes.plot(y, ".-", color=colour, ms=4)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.axhline(0, color=GREY, linewidth=0.5)
        axes.set(title=title, xlabel="Layer", ylim=(-0.3, 1))
    panels[0].set_ylabel("R²")
    return with_legend(figure, handles)


def helix(representation: results.Representation) -> Iterator[Plot]:
    """Yield the spectrum of the numbers' states, the helix in them, and how well it fits."""
    yield Plot(
        "spectrum", "The numbers' states after the first block.", partial(_spectrum, representation)
    )
    caption = (
        "The helix after the first block. Each number is placed by a fit that has not seen it. "
        "Colours and labels give the remainder by the period."
    )
    yield Plot("helix", caption, partial(_helix, representation))
    yield Plot("fits", "The variance that each fit explains.", partial(_fits, representation))


def _by_layer(curves: results.Curves, ylabel: str) -> Figure:
    figure, (axes,) = _panels(1, 3.6)
    return with_legend(figure, _lines(axes, curves.by_layer, ylabel=ylabel))


def patches(causes: results.Causes) -> Iterator[Plot]:
    """Yield the effects by layer of patching and ablating the operand, and patching the end."""
    for key, caption, curves, ylabel in (
        ("operand", "Patching the first operand.", causes.operand, "Logit gained"),
        ("ablation", "Ablating the first operand.", causes.ablation, "Logit lost"),
        ("last-token", "Patching the last token.", causes.last_token, "Logit gained"),
    ):
        yield Plot(key, caption, partial(_by_layer, curves, ylabel))


def components(measured: results.Components) -> Plot:
    """Return the total and direct effects of each MLP and each head."""

    def draw() -> Figure:
        figure, (mlps, *maps) = _panels(3, 3.6, width_ratios=[3, 2, 2])
        effects = {name: [getattr(m, name) for m in measured.mlps] for name in ("total", "direct")}
        handles = _lines(mlps, effects, xlabel="Block", ylabel="Logit gained", title="MLPs")
        values = np.array([(head.total.value, head.direct.value) for head in measured.heads]).T
        limit = float(np.abs(values).max()) or 1
        for axes, name, row in zip(maps, effects, values, strict=True):
            grid = row.reshape(len(measured.mlps), -1)
            image = axes.imshow(grid, "RdBu", vmin=-limit, vmax=limit, origin="lower")
            axes.set(title=f"Heads, {name}", xlabel="Head", ylabel="Block", aspect="auto")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(6, integer=True))
        figure.colorbar(image, ax=maps)
        return with_legend(figure, handles)

    return Plot("components", "Total and direct effects.", draw)


def neurons(neuron_results: results.Neurons) -> Plot:
    """Return the top neurons' pre-activations over all pairs of operands."""

    def draw() -> Figure:
        pictured = [neuron for neuron in neuron_results.top if neuron.grid]
        figure, panels = _panels(len(pictured), 2.6)
        for axes, neuron in zip(panels, pictured, strict=True):
            axes.imshow(np.array(neuron.grid), "viridis", origin="lower", interpolation="none")
            title = f"{neuron.block}.{neuron.index}\n{neuron.term or ''}"
            axes.set(title=title, xlabel="b", ylabel="a")
        return figure

    return Plot("neurons", "The top neurons' pre-activations.", draw)


def places(place_results: results.Places) -> Plot:
    """Return how well each layer of each model tells a digit's place value."""

    def draw() -> Figure:
        figure, panels = _panels(len(place_results.digits), 3.4, sharey=True)
        handles: dict[str, Any] = {}
        for axes, (key, scores) in zip(panels, place_results.digits.items(), strict=True):
            colours = arm_colours(scores.models)
            for name, model in scores.models.items():
                curves = {name: model.accuracy, f"{name}, shuffled": model.shuffled}
                handles |= _lines(axes, curves, 100, [colours[name]], title=tables.DIGITS[key])
        panels[0].set(ylabel="Place read rightly (%)", ylim=(0, 102))
        return with_legend(figure, handles)

    return Plot("places", "Reading a digit's place from its state.", draw)
