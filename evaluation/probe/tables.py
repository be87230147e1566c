"""The probe's tables."""

from collections import Counter
from pathlib import Path

from evaluation.probe import clock
from evaluation.probe.results import (
    Behaviour,
    Component,
    Curves,
    Mean,
    Neurons,
    OtherTask,
    Places,
    Representation,
    Results,
)
from evaluation.report.figures import MISSING, ROUGH_POINTS, Figure, Unit, count
from evaluation.report.tables import Section, Table
from numerologic_core.console import printable

PLAIN = Unit(1, 2)
LABELS = {
    "state": "whole state",
    "pca": "PCA-9",
    "pca9": "PCA-9",
    "pca27": "PCA-27",
    "shuffled": "shuffled helix",
    "held_out": "held-out helix",
}
DIGITS = {"all": "All digits", "leading": "First digits"}
# The paper's best layer for GPT-J, as others quote it.
_PAPER = {"state": 8.34, "helix": 7.21, "circle": 6.83, "pca": 6.13, "polynomial": 3.09}
_FIT_ROWS, _ERRORS, _NEURONS = 7, 3, 12


def label(name: str) -> str:
    return LABELS.get(name, name)


def cell(mean: Mean | None, unit: Unit = PLAIN, *, signed: bool = False) -> Figure:
    if mean is None:
        return MISSING
    show = unit.signed if signed else unit.plain
    interval = "" if mean.low is None else f" [{show(mean.low)}, {show(mean.high)}]"
    return Figure(show(mean.value) + interval, mean.value)


def shown(prompt: str) -> str:
    return printable(prompt.replace("\n", "\\n"))


def behaviour_table(found: Behaviour) -> Table:
    rows = []
    for score in found.prompts:
        commonest = Counter(score.errors).most_common(_ERRORS)
        errors = ", ".join(f"{error:+} ({n / score.n:.1%})" for error, n in commonest)
        shares = (ROUGH_POINTS.plain(part / score.n) for part in (score.right, score.no_number))
        rows.append([shown(score.prompt), *shares, errors])
    header = ["Prompt", "Right (%)", "No number (%)", "Commonest errors"]
    note = "All 10,000 sums of 0 to 99, answered greedily. A tuned model may have trained on them."
    return Table("behaviour", "Accuracy", header, rows, note)


def _fit_table(found: Representation) -> Table:
    depth = len(found.r2["helix"])
    step = max(1, (depth - 1) // (_FIT_ROWS - 2))
    layers = sorted({0, 1, *range(step, depth, step), depth - 1})
    columns = {label(name): values for name, values in found.r2.items()}
    columns |= {f"{label(name)}, held out": values for name, values in found.held_out_r2.items()}
    rows: list[list[str]] = [
        [count(layer), *(PLAIN.plain(r2[layer]) for r2 in columns.values())] for layer in layers
    ]
    note = (
        "R² over the numbers 0 to 99. PCA is the most that nine directions can explain. Held out: "
        "each number is predicted by a fit to 80 others, and zero is no better than their mean."
    )
    return Table("fits", "Variance explained", ["Layer", *columns], rows, note)


def curves_table(key: str, title: str, found: Curves, note: str) -> Table:
    header = ["Patch", "Best layer", "Score", f"Minus {found.reference}"]
    rows = [
        [label(name), count(best.layer), cell(best.score), cell(best.difference, signed=True)]
        for name, best in found.best.items()
    ]
    if key == "operand":
        header.append("Paper")
        note += " Paper: GPT-J's raw logits, second-hand and not measured here."
        for row, name in zip(rows, found.best, strict=True):
            row.append(PLAIN.plain(_PAPER.get(name)))
    chosen = "The same pairs chose each layer, which flatters a weak patch most."
    return Table(
        key, title, header, rows, f"{found.n:,} pairs, with 95% intervals. {chosen} {note}"
    )


def _component_table(key: str, title: str, components: list[Component], note: str) -> Table:
    fits = (clock.OPERANDS, clock.SUM, clock.BOTH)
    header = ["Block" if key == "mlps" else "Block.head", "Total", "Direct", *fits]
    rows: list[list[str]] = []
    for part in components:
        name = ".".join(str(place) for place in (part.block, part.head) if place is not None)
        scores = (PLAIN.plain(part.fits[fit].value) for fit in fits)
        rows.append([name, cell(part.total), cell(part.direct), *scores])
        rows[-1] += [part.kind or "none"] * (key == "heads")
    return Table(key, title, header + ["Class"] * (key == "heads"), rows, note)


def _neuron_tables(found: Neurons) -> list[Table]:
    kept: list[list[str]] = [
        [
            f"{row.share:.1%}",
            count(row.neurons),
            *(cell(m, ROUGH_POINTS) for m in (row.top, row.random)),
        ]
        for row in found.kept
    ]
    note = (
        f"Of {found.n:,} sums that the model gets right. It has {found.total:,} neurons, "
        "and at the last token all but the kept ones are set to their mean."
    )
    top = [
        [
            f"{n.block}.{n.index}",
            Unit(1, 3).plain(n.attribution),
            PLAIN.plain(n.r2),
            n.term or "none",
        ]
        for n in found.top[:_NEURONS]
    ]
    fit = "The fit is to the pre-activation over all sums. probe.json has all of the top 1%."
    return [
        Table("kept", "Sums still right (%)", ["Kept", "Neurons", "Top", "Random"], kept, note),
        Table(
            "top",
            "The top neurons",
            ["Block.neuron", "Attribution", "R²", "Strongest term"],
            top,
            fit,
        ),
    ]


def _task_table(tasks: list[OtherTask]) -> Table:
    rows = []
    for task in tasks:
        right = ROUGH_POINTS.plain(task.accuracy.right / task.accuracy.n)
        rows.append([task.name, right, *[MISSING] * 5])
        if curves := task.patching:
            scores = (
                PLAIN.plain(curves.best[name].score.value) for name in ("state", "helix", "pca")
            )
            rows[-1][2:] = [
                count(curves.n),
                *scores,
                cell(curves.best["pca"].difference, signed=True),
            ]
    header = ["Task", "Right (%)", "Pairs", "Whole state", "Helix", "PCA-9", "PCA minus helix"]
    note = "Patches of the operand, each at its best layer. n/a: too few answers are right."
    return Table("tasks", "Five other tasks", header, rows, note)


def _place_table(key: str, found: Places) -> Table:
    scores = found.digits[key]
    columns = {name: model.accuracy for name, model in scores.models.items()}
    columns |= {f"{name}, shuffled": model.shuffled for name, model in scores.models.items()}
    rows: list[list[str]] = [
        [count(layer), *(ROUGH_POINTS.plain(mean.value) for mean in means)]
        for layer, means in enumerate(zip(*columns.values(), strict=True))
    ]
    for row, difference in zip(rows, scores.difference or [], strict=False):
        row.append(cell(difference, ROUGH_POINTS, signed=True))
    header = ["Layer", *columns, *[" minus ".join(scores.models)] * bool(scores.difference)]
    note = (
        f"{scores.n:,} digits in {found.documents:,} documents, of which {scores.commonest:.1%} "
        "have the commonest place. The 95% intervals are over documents, for these runs only."
    )
    return Table(
        f"places-{key}", f"{DIGITS[key]}: place value read rightly (%)", header, rows, note
    )


def setting(results: Results) -> str:
    model = results.model
    text = Path(model.name).name if model.trained else model.name
    if model.trained:
        text += f" ({model.base_model}, {model.tokens:,} tokens in the {model.format} format)"
    return text + (f", asked {shown(results.prompt)}" if results.prompt else "")


def sections(results: Results) -> list[Section]:
    found = []
    if results.behaviour:
        found.append(Section("behaviour", "Behaviour", [behaviour_table(results.behaviour)]))
    if results.representation:
        found.append(Section("helix", "Representation", [_fit_table(results.representation)]))
    if causes := results.causes:
        gain = "The score is the gain in the clean answer's logit over the mean logit."
        loss = "The score is the logit that the answer loses when this is set to its mean."
        fits = "The helix columns are total effects with that fit in place of the output."
        heads = sorted((h for h in causes.components.heads if h.fits), key=lambda h: -h.total.value)
        operand = [
            curves_table("operand", "Patching the first operand", causes.operand, gain),
            curves_table("ablation", "Ablating the first operand", causes.ablation, loss),
            _task_table(causes.tasks),
        ]
        last = [curves_table("last", "Patching the last token", causes.last_token, gain)]
        components = [
            _component_table("mlps", "MLPs", causes.components.mlps, fits),
            _component_table("heads", "The heads with the largest effect", heads, fits),
        ]
        found += [
            Section("operand", "The operand's helix", operand),
            Section("last", "The sum's helix", last),
            Section("components", "MLPs and heads", [table for table in components if table.rows]),
            Section("neurons", "Neurons", _neuron_tables(causes.neurons)),
        ]
    if places := results.places:
        found.append(
            Section("places", "Place value", [_place_table(key, places) for key in places.digits])
        )
    return found
