"""The probe's tables."""

from collections import Counter
from collections.abc import Iterator

from evaluation.probe import results
from evaluation.probe.measuring import clock
from evaluation.rendering import Cell, Table
from evaluation.rendering.cells import MISSING, ROUGH_POINTS, Unit, count
from numerologic_core.console import printable

PLAIN = Unit(1, 2)
_LABELS = {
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
_GAIN = "The score is the gain in the clean answer's logit over the mean logit."


def label(name: str) -> str:
    """Return the name under which a fit or a patch is shown."""
    return _LABELS.get(name, name)


def cell(mean: results.Mean | None, unit: Unit = PLAIN, *, signed: bool = False) -> Cell:
    """Print a mean with its interval, such as `7.21 [6.90, 7.52]`."""
    if mean is None:
        return MISSING
    show = unit.signed if signed else unit.plain
    interval = "" if mean.low is None else f" [{show(mean.low)}, {show(mean.high)}]"
    return Cell(show(mean.value) + interval, mean.value)


def shown(prompt: str) -> str:
    """Return a prompt on one line, with its line breaks spelt out."""
    return printable(prompt.replace("\n", "\\n"))


def behaviour(accuracies: results.Behaviour) -> Table:
    """Return each prompt's accuracy and commonest errors."""
    rows = []
    for score in accuracies.prompts:
        commonest = Counter(score.errors).most_common(_ERRORS)
        errors = ", ".join(f"{error:+} ({n / score.n:.1%})" for error, n in commonest)
        shares = (ROUGH_POINTS.plain(part / score.n) for part in (score.right, score.no_number))
        rows.append([shown(score.prompt), *shares, errors])
    header = ["Prompt", "Right (%)", "No number (%)", "Commonest errors"]
    note = "All 10,000 sums of 0 to 99, answered greedily. A tuned model may have trained on them."
    return Table("behaviour", "Accuracy", header, rows, note)


def fits(representation: results.Representation) -> Table:
    """Return the variance that each fit explains, at a few layers."""
    depth = len(representation.r2["helix"])
    step = max(1, (depth - 1) // (_FIT_ROWS - 2))
    layers = sorted({0, 1, *range(step, depth, step), depth - 1})
    columns = {label(name): values for name, values in representation.r2.items()}
    columns |= {
        f"{label(name)}, held out": values for name, values in representation.held_out_r2.items()
    }
    rows = [[count(at), *(PLAIN.plain(r2[at]) for r2 in columns.values())] for at in layers]
    note = (
        "R² over the numbers 0 to 99. PCA is the most that nine directions can explain. Held out: "
        "each number is predicted by a fit to 80 others, and zero is no better than their mean."
    )
    return Table("fits", "Variance explained", ["Layer", *columns], rows, note)


def _best_layers(
    key: str, title: str, curves: results.Curves, note: str, *, paper: bool = False
) -> Table:
    header = ["Patch", "Best layer", "Score", f"Minus {curves.reference}"]
    rows = [
        [label(name), count(best.layer), cell(best.score), cell(best.difference, signed=True)]
        for name, best in curves.best.items()
    ]
    if paper:
        header.append("Paper")
        note += " Paper: GPT-J's raw logits with plain numbers, second-hand and not measured here."
        for row, name in zip(rows, curves.best, strict=True):
            row.append(PLAIN.plain(_PAPER.get(name)))
    note = f"The same pairs chose each layer, which flatters a weak patch most. {note}"
    return Table(key, title, header, rows, f"{curves.n:,} pairs, with 95% intervals. {note}")


def operand(causes: results.Causes, number_format: str) -> Iterator[Table]:
    """Yield the effects of patching and of ablating the first operand, at their best layers."""
    paper = number_format == "plain"  # It measured no other format.
    yield _best_layers("operand", "Patching the first operand", causes.operand, _GAIN, paper=paper)
    loss = "The score is the logit that the answer loses when this is set to its mean."
    yield _best_layers("ablation", "Ablating the first operand", causes.ablation, loss)


def last_token(causes: results.Causes) -> Table:
    """Return the effect of each patch of the last token, at its best layer."""
    return _best_layers("last", "Patching the last token", causes.last_token, _GAIN)


def components(measured: results.Components) -> Iterator[Table]:
    """Yield the effects of the MLPs, and of the heads that have the largest."""
    helices = (clock.OPERANDS, clock.SUM, clock.BOTH)

    def effects(part: results.Component) -> list[Cell]:
        fitted = (PLAIN.plain(part.fits[helix].value) for helix in helices)
        return [cell(part.total), cell(part.direct), *fitted]

    note = "The helix columns are total effects with that fit in place of the output."
    rows = [[str(mlp.block), *effects(mlp)] for mlp in measured.mlps]
    yield Table("mlps", "MLPs", ["Block", "Total", "Direct", *helices], rows, note)
    heads = sorted(
        (head for head in measured.heads if head.fits), key=lambda head: -head.total.value
    )
    if rows := [[f"{h.block}.{h.head}", *effects(h), h.kind or "none"] for h in heads]:
        header = ["Block.head", "Total", "Direct", *helices, "Class"]
        yield Table("heads", "The heads with the largest effect", header, rows, note)


def neurons(neuron_results: results.Neurons) -> Iterator[Table]:
    """Yield the accuracy that a few neurons keep, and the neurons that matter most."""
    rows = [
        [
            f"{k.share:.1%}",
            count(k.neurons),
            cell(k.top, ROUGH_POINTS),
            cell(k.random, ROUGH_POINTS),
        ]
        for k in neuron_results.kept
    ]
    note = (
        f"Of {neuron_results.n:,} sums that the model gets right. "
        f"It has {neuron_results.total:,} neurons, "
        "and at the last token all but the kept ones are set to their mean."
    )
    yield Table("kept", "Sums still right (%)", ["Kept", "Neurons", "Top", "Random"], rows, note)
    fine = Unit(1, 3)
    rows = [
        [f"{n.block}.{n.index}", fine.plain(n.attribution), PLAIN.plain(n.r2), n.term or "none"]
        for n in neuron_results.top[:_NEURONS]
    ]
    header = ["Block.neuron", "Attribution", "R²", "Strongest term"]
    note = "The fit is to the pre-activation over all sums. probe.json has all of the top 1%."
    yield Table("top", "The top neurons", header, rows, note)


def other_tasks(tasks: list[results.OtherTask]) -> Table:
    """Return the effect of patching the operand in tasks other than addition."""
    rows = []
    for task in tasks:
        cells = [MISSING] * 5
        if curves := task.patching:
            best = curves.best
            scores = (PLAIN.plain(best[name].score.value) for name in ("state", "helix", "pca"))
            cells = [count(curves.n), *scores, cell(best["pca"].difference, signed=True)]
        rows.append([task.name, ROUGH_POINTS.plain(task.accuracy.right / task.accuracy.n), *cells])
    header = ["Task", "Right (%)", "Pairs", "Whole state", "Helix", "PCA-9", "PCA minus helix"]
    note = "Patches of the operand, each at its best layer. n/a: too few answers are right."
    return Table("tasks", "Five other tasks", header, rows, note)


def places(place_results: results.Places) -> Iterator[Table]:
    """Yield how well each layer tells a digit's place value, for all digits and for first ones."""
    for key, scores in place_results.digits.items():
        means = {name: model.accuracy for name, model in scores.models.items()}
        means |= {f"{name}, shuffled": model.shuffled for name, model in scores.models.items()}
        columns = {name: [ROUGH_POINTS.plain(m.value) for m in means[name]] for name in means}
        if scores.difference:
            gains = [cell(mean, ROUGH_POINTS, signed=True) for mean in scores.difference]
            columns[" minus ".join(scores.models)] = gains
        rows = [[count(at), *row] for at, row in enumerate(zip(*columns.values(), strict=True))]
        note = (
            f"{scores.n:,} digits in {place_results.documents:,} documents, of which "
            f"{scores.commonest:.1%} have the commonest place. The 95% intervals are over "
            "documents, for these runs only."
        )
        title = f"{DIGITS[key]}: place value read rightly (%)"
        yield Table(f"places-{key}", title, ["Layer", *columns], rows, note)
