"""The probe's results in sentences."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from evaluation.probe.measuring import clock
from evaluation.probe.measuring.neurons import TOP_SHARE
from evaluation.probe.presenting.tables import DIGITS, PLAIN, cell, label, shown
from evaluation.probe.results import Causes, Curves, Places, PlaceScores, Representation, Results
from evaluation.rendering.cells import ROUGH_POINTS, capitalized, plural
from evaluation.scores import Scored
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


def _at_chance(scores: PlaceScores, layer: int) -> bool:
    """Say whether no model is detectably better than always giving the commonest place."""
    means = (model.accuracy[layer] for model in scores.models.values())
    return all(mean.low is None or mean.low <= scores.commonest for mean in means)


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
            text += f" {pair} is {points} points, on {plural(scores.n, 'digit')}"
            text += ", though neither beats that guess." if _at_chance(scores, at) else "."
        yield text


def _described(model: Scored) -> str:
    if not model.trained:
        return model.name
    training = f"{model.tokens:,} tokens in the {model.format} format, 1 seed"
    return f"{Path(model.name).name} ({model.base_model}, {training})"


def setting(results: Results) -> str:
    """Say what was probed, against what, and with which prompt."""
    text = _described(results.model)
    if results.baseline:
        text += f" against {_described(results.baseline)}"
    if results.prompt:
        decoding = " with greedy decoding" if results.behaviour else ""
        text += f", asked “{shown(results.prompt)}”{decoding}"
    if results.places:
        text += f". Place values in {plural(results.places.documents, 'held-out document')}"
    return f"{text}."


def _on_sums(results: Results) -> Iterator[str]:
    """Yield the verdict's clauses about addition and the helix."""
    if asked := results.behaviour:
        seen = ", any that it trained on included" if results.model.trained else ""
        share = f"at best {asked.best_share:.1%} of the sums are right{seen}"
        yield f"the model {'can' if asked.can_add else 'cannot'} add ({share})"
    if fitted := results.representation:
        r2 = fitted.held_out_r2["helix"][fitted.picture_layer]
        share = f"{r2:.0%}" if r2 and r2 > 0 else "none"
        yield f"a helix explains {share} of the variance in the states of held-out numbers"
    if causes := results.causes:
        helix, state = (causes.operand.best[name].score.value for name in ("helix", "state"))
        yield (
            f"patching the first operand with its helix restores a logit of {PLAIN.plain(helix)}, "
            f"against {PLAIN.plain(state)} with its whole state"
        )


def _on_places(places: Places) -> str:
    """Return the verdict's sentence about place values."""
    scores, at = places.digits["all"], places.layer
    (name, share), *others = (
        (name, f"{model.accuracy[at].value:.1%}") for name, model in scores.models.items()
    )
    guess = f"always giving the commonest place ({scores.commonest:.1%})"
    if not scores.difference:
        beats = "no better than" if _at_chance(scores, at) else "better than"
        return f"A digit's place is read rightly {share} of the time, {beats} {guess}."
    ((baseline, baseline_share),), gain = others, scores.difference[at]
    pair = f"from {name} ({share}) than from {baseline} ({baseline_share})"
    if gain.low is None or gain.high is None or gain.low <= 0 <= gain.high:
        text = f"A digit's place is not detectably easier or harder to read {pair}"
    else:
        text = f"A digit's place is {'easier' if gain.value > 0 else 'harder'} to read {pair}"
    return f"{text}, but neither beats {guess}." if _at_chance(scores, at) else f"{text}."


def verdict(results: Results) -> str:
    """Say in one sentence what was found of addition, and in another what of place values."""
    sentences = []
    if clauses := "; ".join(_on_sums(results)):
        sentences.append(f"{capitalized(clauses)}.")
    if results.places:
        sentences.append(_on_places(results.places))
    return " ".join(sentences)


def findings(results: Results) -> Iterator[str]:
    """Yield what each analysis found, beyond the verdict."""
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
