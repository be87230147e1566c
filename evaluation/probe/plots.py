"""The probe's plots."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evaluation.probe import fits, tables
from evaluation.probe.representation import SPECTRUM
from evaluation.probe.results import (
    Behaviour,
    Causes,
    Components,
    Mean,
    Neurons,
    Places,
    Representation,
    Results,
)
from evaluation.rendering.drawing import BLUE, GREY, ORANGE, colours_of, legend, saved, styled
from evaluation.report.plots import Plot

_WIDEST_ERROR = 30
_LABELLED_PEAKS = 8


def _panels(count: int, height: float = 3.2, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(8.5, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def _lines(
    axes: Axes,
    curves: Mapping[str, Sequence[Mean]],
    scale: float = 1,
    only: str | None = None,
    **labels: str,
) -> dict[str, Any]:
    """Each curve over the layers, with its interval as a band. `only` is one colour for all."""
    handles = {}
    for name, colour in colours_of([*curves]).items():
        colour = only or colour
        y, low, high = scale * np.array([(m.value, m.low, m.high) for m in curves[name]], float).T
        dashes = ":" if "shuffled" in name else "-"
        (handles[tables.label(name)],) = axes.plot(y, dashes, color=colour, marker=".", ms=4)
        axes.fill_between(range(len(y)), low, high, color=colour, alpha=0.12, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(**{"xlabel": "Layer"} | labels)
    return handles


def _errors(found: Behaviour) -> Figure:
    figure, (axes,) = _panels(1, 3.2)
    span, handles = range(-_WIDEST_ERROR, _WIDEST_ERROR + 1), {}
    colours = colours_of([str(place) for place in range(len(found.prompts))]).values()
    for place, (score, colour) in enumerate(zip(found.prompts, colours, strict=True)):
        shares = [100 * score.errors.get(error, 0) / score.n for error in span]
        width = 0.84 / len(found.prompts)
        x = np.array(span) - 0.42 + width * (place + 0.5)
        name = tables.shown(score.prompt)
        handles[name if len(name) < 34 else f"{place + 1}: …{name[-28:]}"] = axes.bar(
            x, shares, width, color=colour
        )
    axes.set(xlabel="The model's answer minus the right one", ylabel="Sums (%)", ylim=(0, None))
    legend(figure, handles)
    return figure


def _spectrum(found: Representation) -> Figure:
    figure, (left, right) = _panels(2, width_ratios=[2, 1])
    frequencies = np.arange(1, len(found.power) + 1) / len(SPECTRUM)
    left.plot(frequencies, found.power, color=BLUE, linewidth=1)
    for period in found.peaks[:_LABELLED_PEAKS]:
        at = round(len(SPECTRUM) / period) - 1
        left.annotate(
            f"{period:.3g}",
            (frequencies[at], found.power[at]),
            (0, 3),
            textcoords="offset points",
            ha="center",
        )
    scale = "log" if min(found.power) > 0 else "linear"
    left.set(xlabel="Frequency (peaks show their period)", ylabel="Mean power", yscale=scale)
    left.yaxis.set_major_formatter("{x:g}")  # The default is written as mathematics.
    left.yaxis.set_minor_formatter("")
    right.plot(found.component, ".", color=BLUE, ms=3)
    right.set(xlabel="Number", ylabel="First principal component")
    return figure


def _helix(found: Representation) -> Figure:
    figure = Figure(figsize=(8.5, 4.4), layout="constrained")
    grid = figure.add_gridspec(2, 4)
    linear, *waves = np.array(found.picture).T
    terms: dict[tuple[int, str], Any] = dict(zip(fits.TERMS, waves, strict=True))
    terms[2, "sin"], numbers = linear, np.arange(len(linear))
    tube: Any = figure.add_subplot(grid[:, :2], projection="3d")
    tube.plot(terms[10, "cos"], terms[10, "sin"], 100 * linear, color=GREY, linewidth=0.5)
    tube.scatter(
        terms[10, "cos"], terms[10, "sin"], 100 * linear, c=numbers % 10, cmap="viridis", s=12
    )
    tube.set(
        xlabel="cos, period 10", ylabel="sin, period 10", zlabel="Linear", xticks=[], yticks=[]
    )
    tube.view_init(elev=14)
    tube.set_box_aspect((1, 1, 1.3), zoom=0.9)
    for place, period in enumerate(fits.PERIODS):
        axes = figure.add_subplot(grid[place // 2, 2 + place % 2])
        x, y, phase = terms[period, "cos"], terms[period, "sin"], numbers % period
        axes.scatter(x, y, c=phase, cmap="viridis", s=7, vmax=period * 1.1 - 1)
        for value in range(0, period, max(1, period // 10)):
            near = phase == value
            axes.text(
                x[near].mean(),
                y[near].mean(),
                str(value),
                weight="bold",
                ha="center",
                va="center",
                bbox={"facecolor": "white", "alpha": 0.6, "pad": 0.5, "linewidth": 0},
            )
        axes.set(
            title=f"Period {period}" + ", against linear" * (period == 2), xticks=[], yticks=[]
        )
    return figure


def _fits(found: Representation) -> Figure:
    figure, panels = _panels(2, sharey=True)
    colours, handles = colours_of(["pca", *(name for name in found.r2 if name != "pca")]), {}
    for axes, title, r2 in zip(
        panels, ("Fitted", "Held out"), (found.r2, found.held_out_r2), strict=True
    ):
        for name, values in r2.items():
            (handles[tables.label(name)],) = axes.plot(
                np.array(values, float), ".-", color=colours[name], ms=4
            )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.axhline(0, color=GREY, linewidth=0.5)
        axes.set(title=title, xlabel="Layer", ylim=(-0.3, 1))
    panels[0].set_ylabel("R²")
    legend(figure, handles)
    return figure


def _curves(curves: Mapping[str, Sequence[Mean]], ylabel: str) -> Figure:
    figure, (axes,) = _panels(1, 3.6)
    legend(figure, _lines(axes, curves, ylabel=ylabel))
    return figure


def _components(found: Components) -> Figure:
    figure, (mlps, *maps) = _panels(3, 3.6, width_ratios=[3, 2, 2])
    effects = {
        "total": [mlp.total for mlp in found.mlps],
        "direct": [mlp.direct for mlp in found.mlps],
    }
    legend(figure, _lines(mlps, effects, xlabel="Block", ylabel="Logit gained", title="MLPs"))
    values = np.array([(head.total.value, head.direct.value) for head in found.heads]).T
    limit = float(np.abs(values).max()) or 1
    for axes, name, row in zip(maps, effects, values, strict=True):
        image = axes.imshow(
            row.reshape(len(found.mlps), -1),
            "RdBu",
            vmin=-limit,
            vmax=limit,
            origin="lower",
            aspect="auto",
        )
        axes.set(title=f"Heads, {name}", xlabel="Head", ylabel="Block")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
    figure.colorbar(image, ax=maps)
    return figure


def _neurons(found: Neurons) -> Figure:
    pictured = [neuron for neuron in found.top if neuron.grid]
    figure, panels = _panels(len(pictured), 2.6)
    for axes, neuron in zip(panels, pictured, strict=True):
        axes.imshow(np.array(neuron.grid), "viridis", origin="lower", interpolation="none")
        axes.set(
            title=f"{neuron.block}.{neuron.index}\n{neuron.term or ''}", xlabel="b", ylabel="a"
        )
    return figure


def _places(found: Places) -> Figure:
    figure, panels = _panels(len(found.digits), 3.4, sharey=True)
    for axes, (key, scores) in zip(panels, found.digits.items(), strict=True):
        handles: dict[str, Any] = {}
        for (name, model), colour in zip(scores.models.items(), (ORANGE, BLUE), strict=False):
            curves = {name: model.accuracy, f"{name}, shuffled": model.shuffled}
            handles |= _lines(axes, curves, 100, colour, title=tables.DIGITS[key])
        axes.set_ylim(0, 102)
    panels[0].set_ylabel("Place read rightly (%)")
    legend(figure, handles)
    return figure


def _of_causes(found: Causes) -> Iterator[tuple[str, str, str, Figure]]:
    gain = "Logit gained"
    yield "operand", "operand", "Patching the first operand.", _curves(found.operand.by_layer, gain)
    yield (
        "ablation",
        "operand",
        "Ablating the first operand.",
        _curves(found.ablation.by_layer, "Logit lost"),
    )
    yield "last-token", "last", "Patching the last token.", _curves(found.last_token.by_layer, gain)
    yield "components", "components", "Total and direct effects.", _components(found.components)
    yield "neurons", "neurons", "The top neurons' pre-activations.", _neurons(found.neurons)


def _figures(results: Results) -> Iterator[tuple[str, str, str, Figure]]:
    if results.behaviour and any(score.errors for score in results.behaviour.prompts):
        caption = f"Wrong answers within {_WIDEST_ERROR} of the right one."
        yield "errors", "behaviour", caption, _errors(results.behaviour)
    if found := results.representation:
        yield "spectrum", "helix", "The numbers' states after the first block.", _spectrum(found)
        caption = (
            "The helix after the first block. Each number is placed by a fit that has not seen it. "
            "Colours and labels give the remainder by the period."
        )
        yield "helix", "helix", caption, _helix(found)
        yield "fits", "helix", "The variance that each fit explains.", _fits(found)
    if results.causes:
        yield from _of_causes(results.causes)
    if results.places:
        yield "places", "places", "Reading a digit's place from its state.", _places(results.places)


def plots(results: Results) -> list[Plot]:
    with styled():
        return [
            Plot(key, section, caption, saved(figure))
            for key, section, caption, figure in _figures(results)
        ]
