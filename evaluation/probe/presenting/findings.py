"""The probe's results in sentences."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from evaluation.probe.measuring import clock
from evaluation.probe.measuring.neurons import TOP_SHARE
from evaluation.probe.presenting.tables import DIGITS, PLAIN, cell, label, shown
from evaluation.probe.results import Causes, Curves, Places, Representation, Results
from evaluation.rendering.cells import ROUGH_POINTS, plural
from numerologic_core.formats import get_format

_PERIODS = 8
_ONE_SIDED = 0.8


def _representation(representation: Representation) -> Iterator[str]:
    periods = ", ".join(f"{period:.3g}" for period in representation.peaks[:_PERIODS])
    layer = representation.picture_layer
    helix, shuffled = (
        PLAIN.plain(representation.held_out_r2[name][layer]) for name in ("helix", "shuffled")
    )
    peaks = f"the strongest periods are {periods}" if periods else "no period stands out"
    yield (
        f"After the first block, {peaks}. "
        f"A line explains {PLAIN.plain(representation.linear_r2)} of the first component. "
        f"On held-out numbers the helix explains {helix} of the state, "
        f"and with shuffled labels {shuffled}."
    )


def _against(curves: Curves, other: str) -> str:
    reference, state, control = (curves.best[name] for name in (curves.reference, "state", other))
    return (
        f"{PLAIN.plain(reference.score.value)} (layer {reference.layer}), against "
        f"{PLAIN.plain(state.score.value)} for the whole state and "
        f"{PLAIN.plain(control.score.value)} for {label(other)}, which differs from it by "
        f"{cell(control.difference, signed=True)}."
    )


def _causes(causes: Causes) -> Iterator[str]:
    yield f"At the operand, the helix restores a logit of {_against(causes.operand, 'pca')}"
    yield f"Ablating the helix costs a logit of {_against(causes.ablation, 'shuffled')}"
    restored = _against(causes.last_token, "pca9")
    yield f"At the last token, {clock.SUM} restores a logit of {restored}"
    kinds = Counter(head.kind for head in causes.components.heads if head.kind)
    if kinds:
        classes = ", ".join(plural(n, f"{kind} head") for kind, n in kinds.most_common())
        yield f"Among the heads with the largest effect: {classes}."
    kept = next(row for row in causes.neurons.kept if row.share == TOP_SHARE)
    r2 = [neuron.r2 for neuron in causes.neurons.top if neuron.r2 is not None]
    yield (
        f"With only the top {plural(kept.neurons, 'neuron')} at the last token, "
        f"{kept.top.value:.1%} of sums stay right; with as many random ones "
        f"{kept.random.value:.1%}, and with none {causes.neurons.kept[0].top.value:.1%}. Their "
        f"periodic fits have a median R² of {PLAIN.plain(median(r2) if r2 else None)}."
    )


def _places(places: Places) -> Iterator[str]:
    at = places.layer
    for key, scores in places.digits.items():
        read = " and ".join(
            f"{model.accuracy[at].value:.1%} in {name} ({model.shuffled[at].value:.1%} shuffled)"
            for name, model in scores.models.items()
        )
        text = f"{DIGITS[key]}, at the middle layer ({at}): the place is read rightly for {read}."
        text += f" Always giving the commonest place gets {scores.commonest:.1%}."
        if scores.difference:
            points = cell(scores.difference[at], ROUGH_POINTS, signed=True)
            pair = " minus ".join(scores.models)
            text += f" {pair} is {points} points, on {plural(scores.n, 'digit')}."
        yield text


def setting(results: Results) -> str:
    """Say in one line which model was probed, and with which prompt."""
    model, text = results.model, results.model.name
    if model.trained:
        training = f"{model.tokens:,} tokens in the {model.format} format"
        text = f"{Path(model.name).name} ({model.base_model}, {training})"
    return f"{text}, asked {shown(results.prompt)}" if results.prompt else text


def findings(results: Results) -> Iterator[str]:
    """Yield what each analysis found. The first sentence is the verdict."""
    if behaviour := results.behaviour:
        best = max(score.right / score.n for score in behaviour.prompts)
        verdict = "can add" if behaviour.can_add else "cannot add"
        seen = ", any that it trained on included" if results.model.trained else ""
        yield f"The model {verdict}: at best it gets {best:.1%} of the sums right{seen}."
    if results.representation:
        yield from _representation(results.representation)
    if results.causes:
        yield from _causes(results.causes)
    if results.places:
        yield from _places(results.places)


def notes(results: Results) -> list[str]:
    """Return what a reader must know to trust the findings."""
    caveats = list(results.notes)
    if results.behaviour and not results.behaviour.one_token:
        caveats.append(
            "Some numbers take several tokens, which the paper does not cover. A state is read and "
            "patched at a number's last token only, and a score sums over the answer's tokens. "
            "Where that token is a digit, the periods that divide 10 follow from the tokenizer."
        )
    if results.causes and get_format(results.model.format).markers:
        caveats.append(
            "In this format the prompt's last token may predict a marker and no digit. What is "
            "measured there does not compare with a plain model's."
        )
    if results.places and results.places.digits["all"].commonest > _ONE_SIDED:
        caveats.append(
            "Nearly all digits that end a token have the same place, so the place-value probe says "
            "little. It suits a tokenizer with a token for each digit, or the digits format."
        )
    return caveats
