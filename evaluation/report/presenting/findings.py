"""A sentence for each thing that was found, in each leading and secondary comparison."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluation import statistics
from evaluation.measures import DEFAULT, Definition
from evaluation.rendering import Paragraph
from evaluation.rendering.cells import POINTS, RAW, Unit, listed, p_value, plural
from evaluation.report.measuring.primary import main_of_tasks
from evaluation.report.presenting.chance import at_chance, both_at_chance
from evaluation.report.results import Compared, ModelSummary, Pair, Results

_ITEMS = {"heldout": "documents", "numbers": "documents"}  # What else than questions is drawn.


class Tested(NamedTuple):
    """One comparison's overall result on one measure, with the p that decides it."""

    measure: Definition
    pair: Pair
    compared: Compared
    p: float | None
    tests: int  # How many were made together, which `p` allows for.

    @property
    def detected(self) -> bool:
        """Whether the difference is more than luck explains."""
        return self.p is not None and self.p < statistics.ALPHA

    @property
    def detected_alone(self) -> bool:
        """Whether the difference would count as detected if no other test had been made."""
        return self.compared.p is not None and self.compared.p < statistics.ALPHA


def spoken(models: Sequence[ModelSummary]) -> str:
    """List models as a sentence calls them."""
    return listed([model.spoken for model in models])


def opening_name(model: ModelSummary) -> str:
    """Return a model's name as it begins a sentence. A user's own name keeps its case."""
    return "The base model" if model.is_unnamed_base else model.name


def sides(results: Results, pair: Pair) -> tuple[ModelSummary, ModelSummary]:
    """Return a comparison's model and baseline."""
    return results.model(pair.model), results.model(pair.baseline)


def unit_of(measure: Definition) -> Unit:
    """Return how a measure's figures are printed."""
    return POINTS if measure.unit == "share" else RAW


def amount(measure: Definition, figure: str) -> str:
    """Put the name of a difference's unit after it, unless the measure's label holds it."""
    name = {"share": "points", "score": ""}.get(measure.unit, measure.unit)
    return figure if name in measure.label else f"{figure} {name}"


def span(compared: Compared, unit: Unit) -> str:
    """Put a difference's interval into words."""
    if compared.low is None:
        return "too few for an interval"
    return f"95% interval {unit.signed(compared.low)} to {unit.signed(compared.high)}"


def _p(p: float, tests: int) -> str:
    text = p_value(p)
    stated = f"p {text.replace('<', '< ')}" if "<" in text else f"p = {text}"
    return stated if tests == 1 else f"{stated} allowing for {tests} tests"


def subject(results: Results, measure: Definition) -> str:
    """Return what a score is on, as in `MMLU` or `MMLU by Brier score, where lower is better`."""
    words = measure.label
    if results.questions and measure.on_questions:
        is_usual = measure.key == results.primary_measure == DEFAULT
        words = results.questions.label + ("" if is_usual else f" by {measure.label}")
    elif measure.source == "numbers":
        words = f"the {measure.label}"
    return f"{words}, where lower is better" if measure.higher_is_better is False else words


def _evidence(tested: Tested) -> str:
    evidence = [span(tested.compared, unit_of(tested.measure)), f"n = {tested.compared.n:,}"]
    if tested.p is not None:
        evidence.append(_p(tested.p, tested.tests))
    if tested.compared.test == "unpaired":
        evidence.append("unpaired")
    return ", ".join(evidence)


def sentence(results: Results, tested: Tested) -> str:
    """Say in one sentence how a comparison came out."""
    measure, pair, compared, *_ = tested
    unit, details, scored = unit_of(measure), f"({_evidence(tested)})", subject(results, measure)
    model, baseline = sides(results, pair)
    if not (model.final and baseline.final):
        scored += ", at a milestone"
    items = _ITEMS.get(measure.source, "questions")
    if tested.detected:
        direction = "higher" if compared.difference > 0 else "lower"
        seeded = compared.model_runs > 1 and (compared.baseline_runs > 1 or baseline.is_constant)
        noise = f"{items} and seeds" if seeded and compared.test == "seeds" else items
        return (
            f"{opening_name(model)} scores {amount(measure, unit.plain(abs(compared.difference)))} "
            f"{direction} than {baseline.spoken} on {scored} {details}, more than the luck of "
            f"the {noise} explains."
        )
    power = could_miss(measure, compared.detectable)
    if tested.detected_alone:
        power = "it would be detectable only if it had been the one test made"
    return (
        f"No detectable difference between {spoken([model, baseline])} on {scored}: "
        f"{amount(measure, unit.signed(compared.difference))} {details}; {power}."
    )


def could_miss(measure: Definition, detectable: float | None) -> str:
    """Say what size of true difference a comparison does not rule out."""
    if detectable is None:
        return (
            f"these {_ITEMS.get(measure.source, 'questions')} are too few to detect any difference"
        )
    size = amount(measure, unit_of(measure).plain(detectable))
    return f"a true difference under {size} would probably be missed"


def _with_chance(results: Results, tested: Tested, text: str) -> str:
    if both_at_chance(results, tested.measure, tested.pair):
        return f"{text} Both are {at_chance(tested.measure)}."
    return text


def _finding(results: Results, tested: Tested) -> str:
    return _with_chance(results, tested, sentence(results, tested))


def on_deciding_measure(results: Results, family: Sequence[Pair]) -> list[Tested]:
    """Return the results of a family of comparisons on the measure of the verdict."""
    if (measure := results.deciding) is None:
        return []
    by_pair = [(pair, d) for pair in family if (d := results.overall(measure).between(pair))]
    tests = max(1, sum(compared.p is not None for _, compared in by_pair))
    tested = []
    for pair, compared in by_pair:
        adjusted = pair.p_holm_over_arms if pair.family == "leading" else pair.p_holm_over_secondary
        p = compared.p if adjusted is None else adjusted
        tested.append(Tested(measure, pair, compared, p, tests))
    return tested


def on_other_measures(results: Results) -> list[Tested]:
    """Return the leading results on accuracy and on each task, where not primary, as one family."""
    measures = [results.measures.get(DEFAULT), *main_of_tasks(results)]
    family = [
        (measure, pair, compared)
        for measure in measures
        for pair in results.leading
        if measure
        and measure != results.primary
        and (compared := results.overall(measure).between(pair))
    ]
    adjusted = statistics.holm([compared.p for *_, compared in family])
    tests = sum(p is not None for p in adjusted)
    return [Tested(*each, p, tests) for each, p in zip(family, adjusted, strict=True)]


def _contrasts(results: Results, pair: Pair) -> Iterator[str]:
    """Yield the contrasts of the primary measure, if it is one of the questions."""
    measure = results.primary
    if measure is None or not measure.on_questions:
        return
    rows, whose = results.contrasts, "The gain"
    if measure.key != DEFAULT:
        rows, whose = results.rows(f"{measure.table}_contrasts"), f"The change in {measure.label}"
    model, baseline = sides(results, pair)
    if len(results.leading) > 1:
        whose += f" of {model.spoken}"
    if sum(other.model == pair.model for other in results.leading) > 1:
        whose += f" over {baseline.spoken}"
    claims = {"numbers": "with numbers minus that without", "stem": "on STEM minus that elsewhere"}
    contrasts = {key: d for key, row in rows.items() if (d := row.between(pair))}
    unit, tests = unit_of(measure), sum(d.p is not None for d in contrasts.values())
    for key, claim in claims.items():
        contrast = contrasts.get(key)
        if contrast and contrast.p_holm is not None:
            detected = contrast.p_holm < statistics.ALPHA
            conclusion = "a detectable difference" if detected else "no detectable difference"
            if detected and both_at_chance(results, measure, pair):
                conclusion += ", but between two models that are at chance"
            yield (
                f"{whose} {claim} is {amount(measure, unit.signed(contrast.difference))} "
                f"({span(contrast, unit)}, {_p(contrast.p_holm, tests)}): {conclusion}."
            )


def _heldout(results: Results, pair: Pair) -> Iterator[str]:
    compared = results.heldout["all"].between(pair) if results.heldout else None
    if not compared:
        return
    row = results.rows("heldout_normalized").get("all")
    tighter = row.between(pair) if row else None
    sentences = []
    if results.deciding != results.measures["heldout"]:  # If it is, it has its sentence already.
        change = "is not detectably different from"
        if compared.p is not None and compared.p < statistics.ALPHA:
            change = f"needs {'more' if compared.difference > 0 else 'fewer'} bits than"
        model, baseline = sides(results, pair)
        sentences.append(
            f"On held-out text, {model.spoken} {change} {baseline.spoken}: "
            f"{RAW.signed(compared.difference)} bits per byte ({span(compared, RAW)}, "
            f"{plural(compared.n, 'document')})."
        )
    if bounded := [name for name in (pair.model, pair.baseline) if results.is_upper_bound(name)]:
        sentences.append(f"The figure for {listed(bounded)} is an upper bound.")
    if tighter and tighter.difference != compared.difference:
        sentences.append(
            f"Under the grammar the difference is {RAW.signed(tighter.difference)} "
            f"({span(tighter, RAW)})."
        )
    if sentences:
        yield " ".join(sentences)


def _is_against_control(results: Results, pair: Pair) -> bool:
    model, baseline = sides(results, pair)
    return baseline.control_for is not None and baseline.control_for == model.format


def _secondary(results: Results, tested: Tested) -> str:
    if not _is_against_control(results, tested.pair):
        return f"Secondary: {_finding(results, tested)}"
    measure, pair, compared, *_ = tested
    outcome = "shows no detectable difference"
    if tested.detected:
        outcome = f"scores detectably {'higher' if compared.difference > 0 else 'lower'}"
    text = (
        f"Against {pair.baseline}, a control that only adds as many tokens, {pair.model} {outcome} "
        f"on {subject(results, measure)}: "
        f"{amount(measure, unit_of(measure).signed(compared.difference))} ({_evidence(tested)})."
    )
    return _with_chance(results, tested, text)


def against_controls(results: Results) -> list[Paragraph]:
    """Return a sentence for each format that was set against a filler control."""
    return [
        Paragraph(_secondary(results, tested))
        for tested in on_deciding_measure(results, results.secondary)
        if _is_against_control(results, tested.pair)
    ]


def find(results: Results) -> list[Paragraph]:
    """Return every finding, each marked with its comparison. The leading results come first."""
    leading = on_deciding_measure(results, results.leading)
    texts = [(tested.pair, _finding(results, tested)) for tested in leading]
    for pair in results.leading:
        texts += [(pair, text) for text in (*_contrasts(results, pair), *_heldout(results, pair))]
    texts += [(tested.pair, _finding(results, tested)) for tested in on_other_measures(results)]
    secondary = on_deciding_measure(results, results.secondary)
    texts += [(tested.pair, _secondary(results, tested)) for tested in secondary]
    for pair in results.secondary:
        if all(tested.pair != pair for tested in secondary):
            texts += [(pair, f"Secondary: {text}") for text in _heldout(results, pair)]
    return [Paragraph(text, comparison=results.title(pair)) for pair, text in texts]
