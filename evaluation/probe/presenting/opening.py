"""The table and the plot with which a probe's report opens."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evaluation.colours import arm_colours
from evaluation.probe.presenting.tables import DIGITS, PLAIN, shown
from evaluation.probe.results import Behaviour, Curves, Mean, PlaceScores, Results
from evaluation.rendering import Cell, Plot, Table
from evaluation.rendering.cells import MISSING, ROUGH_POINTS, Unit, difference_note
from evaluation.rendering.drawing import COLUMN_INCHES, PAGE_INCHES, SMALL_TEXT, with_legend

_PROMPT_LETTERS = 22
Handles = dict[str, Any]


class _Gain(NamedTuple):
    """A difference in the shape that `Unit.with_difference` takes."""

    difference: float
    low: float | None
    high: float | None


def _scored(unit: Unit, score: Mean, gain: Mean | None) -> Cell:
    estimate = _Gain(gain.value, gain.low, gain.high) if gain else None
    return unit.with_difference(score.value, estimate)


def _names(results: Results) -> list[str]:
    """Return the name of the probed model, and then that of any baseline."""
    if results.places and results.baseline:
        return [*results.places.digits["all"].models]
    return [Path(results.model.name).name]


def _control(name: str) -> str:
    return f"{name}, shuffled"


def _patched(curves: Curves, name: str, *, compared: bool) -> dict[str, Cell]:
    """Return the helix's score and its control's, which has a difference if it is `compared`."""
    helix, shuffled = curves.best["helix"], curves.best["shuffled"]
    gain = shuffled.difference if compared else None
    return {
        name: _scored(PLAIN, helix.score, None),
        _control(name): _scored(PLAIN, shuffled.score, gain),
    }


def _places(scores: PlaceScores, layer: int, labels: Sequence[str]) -> dict[str, Cell]:
    name, models = labels[0], dict(zip(labels, scores.models.values(), strict=True))
    cells = {_control(name): ROUGH_POINTS.plain(models[name].shuffled[layer].value)}
    for each, model in models.items():
        gain = scores.difference[layer] if scores.difference and each == name else None
        cells[each] = _scored(ROUGH_POINTS, model.accuracy[layer], gain)
    return cells


def _columns(results: Results) -> Iterator[tuple[str, dict[str, Cell], str]]:
    """Yield each measure's heading, its cells by the name of their row, and its note."""
    name, *baseline = _names(results)
    if asked := results.behaviour:
        note = "Sums: all of 0 to 99, with the best prompt."
        yield "Sums right (%)", {name: ROUGH_POINTS.plain(asked.best_share)}, note
    if fitted := results.representation:
        rows = {name: "helix", _control(name): "shuffled"}
        r2 = {row: fitted.held_out_r2[fit][fitted.picture_layer] for row, fit in rows.items()}
        note = "R²: on held-out numbers, after the first block."
        yield "Helix R²", {row: PLAIN.plain(value) for row, value in r2.items()}, note
    if causes := results.causes:
        patched = partial(_patched, name=name, compared=not baseline)
        note = "Logits: of the right answer, with the first operand's helix at its best layer."
        yield "Logit gained by patching", patched(causes.operand), note
        yield "Logit lost by ablating", patched(causes.ablation), ""
    if places := results.places:
        note = f"Place: a digit's place value, read rightly from the middle layer ({places.layer})."
        for key, scores in places.digits.items():
            cells = _places(scores, places.layer, _names(results))
            yield f"Place, {DIGITS[key].lower()} (%)", cells, note


def table(results: Results) -> Table:
    """Return each model and the control with shuffled labels, against the main measures."""
    name, *baseline = _names(results)
    headings, columns, explained = zip(*_columns(results), strict=True)
    labels = [*baseline, name]
    notes = [*dict.fromkeys(filter(None, explained))]
    if any(_control(name) in column for column in columns):
        labels.append(_control(name))
        notes.append("Shuffled: the same with shuffled labels, as a control.")
    if baseline or results.causes:
        notes.insert(0, difference_note(baseline[0] if baseline else name))
    rows = [[label, *(column.get(label, MISSING) for column in columns)] for label in labels]
    return Table("main", "What the probe found", ["Model", *headings], rows, " ".join(notes))


def _spans(means: Sequence[Mean], scale: float = 1) -> Any:
    """Return the values, the lower ends and the upper ends as the three rows of an array."""
    return scale * np.array([(mean.value, mean.low, mean.high) for mean in means], float).T


def _by_layer(
    colours: dict[str, str], pairs: dict[str, tuple[Any, Any]], title: str, unit: str, axes: Axes
) -> Handles:
    """Draw each model's curve, and its control's dotted. A curve of three rows has a band."""
    handles = {}
    for name, (measured, shuffled) in pairs.items():
        for label, curve, dashes in ((name, measured, "-"), (_control(name), shuffled, ":")):
            values, *band = np.atleast_2d(np.array(curve, float))
            style: Any = {"color": colours[name], "linewidth": 1.1}
            (handles[label],) = axes.plot(values, dashes, marker=".", ms=3, **style)
            if band:
                axes.fill_between(range(len(values)), *band, fc=colours[name], alpha=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(title=title, xlabel="Layer", ylabel=unit)
    return handles


def _by_prompt(behaviour: Behaviour, name: str, colour: str, axes: Axes) -> Handles:
    labels = []
    for number, score in enumerate(behaviour.prompts, 1):
        text = shown(score.prompt)
        labels.append(text if len(text) <= _PROMPT_LETTERS else f"{number}: …{text[-18:]}")
    shares = [100 * score.right / score.n for score in behaviour.prompts]
    bars = axes.barh(range(len(shares)), shares, 0.6, color=colour, tick_label=labels)
    axes.bar_label(bars, fmt="%.1f", padding=2, size=SMALL_TEXT)
    axes.set(xlabel="Sums right (%)", xlim=(0, 100), ylim=(len(shares) - 0.4, -0.6))
    return {name: bars}


def _panels(results: Results) -> Iterator[Callable[[Axes], Handles]]:
    """Yield what draws each panel by layer."""
    name, lines = _names(results)[0], partial(_by_layer, arm_colours(_names(results)))
    if fitted := results.representation:
        r2 = fitted.held_out_r2["helix"], fitted.held_out_r2["shuffled"]
        yield partial(lines, {name: r2}, "The helix's fit", "R² on held-out numbers")
    if causes := results.causes:
        helix, shuffled = (_spans(causes.operand.by_layer[fit]) for fit in ("helix", "shuffled"))
        yield partial(lines, {name: (helix, shuffled)}, "Patching with the helix", "Logit gained")
    if places := results.places:
        pairs = {
            each: (_spans(model.accuracy, 100), _spans(model.shuffled, 100))
            for each, model in zip(
                _names(results), places.digits["all"].models.values(), strict=True
            )
        }
        yield partial(lines, pairs, "A digit's place", "Read rightly (%)")


def _draw(panels: Sequence[Callable[[Axes], Handles]], inches: float, height: float) -> Figure:
    """Draw the panels side by side on a page, or one below another in a column."""
    down, across = (1, len(panels)) if inches == PAGE_INCHES else (len(panels), 1)
    figure = Figure(figsize=(inches, height * down))
    handles: Handles = {}
    for draw, axes in zip(panels, figure.subplots(down, across, squeeze=False).flat, strict=True):
        handles |= draw(axes)
        axes.tick_params(labelsize=SMALL_TEXT)
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
            text.set_fontsize(SMALL_TEXT)
    legend = {textwrap.fill(label, 40): handle for label, handle in handles.items()}
    return with_legend(figure, legend, size=SMALL_TEXT, grow=True)


def plot(results: Results) -> Plot:
    """Return the main measures by layer, or each prompt's accuracy if nothing else was measured."""
    panels, height = [*_panels(results)], 1.7
    caption = "Each measure by layer. A dotted line is its control, with shuffled labels."
    if results.causes or results.places:
        caption += " Bands are 95% intervals."
    if not panels and (asked := results.behaviour):
        (name,) = _names(results)
        panels = [partial(_by_prompt, asked, name, arm_colours([name])[name])]
        caption, height = (
            "The sums that are right with each prompt.",
            0.6 + 0.2 * len(asked.prompts),
        )
    column = Plot("main-column", caption, partial(_draw, panels, COLUMN_INCHES, height))
    return Plot("main", caption, partial(_draw, panels, PAGE_INCHES, height), column=column)
