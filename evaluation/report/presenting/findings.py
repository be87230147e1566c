"""The sentences that say what was found. The first of them is the verdict."""

from collections.abc import Iterator, Sequence

from evaluation.measures import DEFAULT, Definition
from evaluation.rendering.cells import POINTS, RAW, Unit, listed, p_value, plural
from evaluation.report.measuring.primary import main_of_tasks
from evaluation.report.results import Compared, ModelSummary, Pair, Results
from evaluation.statistics import ALPHA, holm

_ITEMS = {"heldout": "documents", "numbers": "documents"}  # What else than questions is drawn.


def spoken(models: Sequence[ModelSummary]) -> str:
    """List models as a sentence calls them."""
    return listed([model.spoken for model in models])


def sides(results: Results, pair: Pair) -> tuple[ModelSummary, ModelSummary]:
    """Return a comparison's model and baseline."""
    return results.model(pair.model), results.model(pair.baseline)


def unit_of(measure: Definition) -> Unit:
    """Return how a measure's figures are printed."""
    return POINTS if measure.unit == "share" else RAW


def _amount(measure: Definition, figure: str) -> str:
    """Put the name of a difference's unit after it."""
    name = {"share": "points", "score": ""}.get(measure.unit, measure.unit)
    return f"{figure} {name}".strip()


def _span(compared: Compared, unit: Unit) -> str:
    if compared.low is None:
        return "too few for an interval"
    return f"95% interval {unit.signed(compared.low)} to {unit.signed(compared.high)}"


def _p(p: float | None, name: str = "p") -> str:
    text = p_value(p)
    return f"{name} {text.replace('<', '< ')}" if "<" in text else f"{name} = {text}"


def _subject(results: Results, measure: Definition) -> str:
    """Return what a score is on, as in `MMLU` or `MMLU's Brier score`."""
    if results.questions and measure.source in ("questions", "cloze"):
        label = results.questions.label
        is_usual = measure.key == results.primary_measure == DEFAULT
        return label if is_usual else f"{label}'s {measure.label}"
    if measure.source == "numbers":
        return f"the {measure.label}"
    return measure.label


def _at_chance(results: Results, measure: Definition, pair: Pair) -> str:
    """Return a sentence, after a space, if neither model does better than guessing."""
    above = results.overall(measure).above_chance
    if measure.source == "questions" and all(model.at_chance for model in sides(results, pair)):
        if measure.key != DEFAULT:
            return " In accuracy both are at chance."
    elif not above or above[pair.model] or above[pair.baseline]:
        return ""
    return " Both are at chance, so these questions cannot say which is better."


def _comparison(
    results: Results, measure: Definition, pair: Pair, adjusted: float | None
) -> Iterator[str]:
    """Yield a sentence on one comparison by one measure, if both models have it.

    `adjusted` is its Holm p, where it is one of several tests.
    """
    compared = results.overall(measure).between(pair)
    if compared is None:
        return
    p, unit = compared.p if adjusted is None else adjusted, unit_of(measure)
    evidence = [_span(compared, unit), f"n = {compared.n:,}"]
    if p is not None:
        evidence.append(_p(p, "p" if adjusted is None else "Holm p"))
    if compared.test == "unpaired":
        evidence.append("unpaired")
    details, subject = f"({', '.join(evidence)})", _subject(results, measure)
    model, baseline = sides(results, pair)
    if not (model.final and baseline.final):
        subject += " at a milestone"
    items = _ITEMS.get(measure.source, "questions")
    if p is not None and p < ALPHA:
        direction = "higher" if compared.difference > 0 else "lower"
        noise = f"{items} and seeds" if compared.test == "seeds" else items
        sentence = (
            f"{model.spoken} scores {_amount(measure, unit.plain(abs(compared.difference)))} "
            f"{direction} than {baseline.spoken} on {subject} {details}, more than the luck of "
            f"the {noise} explains"
        )
    else:
        power = f"these {items} are too few to detect any difference"
        if compared.detectable is not None:
            size = _amount(measure, unit.plain(compared.detectable))
            power = f"a true difference under {size} would probably be missed"
        sentence = (
            f"No detectable difference between {spoken([model, baseline])} on {subject}: "
            f"{_amount(measure, unit.signed(compared.difference))} {details}; {power}"
        )
    lower = " Lower is better." if measure.higher_is_better is False else ""
    yield f"{sentence}.{lower}{_at_chance(results, measure, pair)}"


def _contrasts(results: Results, pair: Pair) -> Iterator[str]:
    """Yield the contrasts of the primary measure, if it is one of the questions."""
    measure = results.primary
    if measure is None or measure.source not in ("questions", "cloze"):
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
    guessing = measure.source == "questions" and model.at_chance and baseline.at_chance
    unit = unit_of(measure)
    for key, claim in claims.items():
        contrast = rows[key].between(pair) if key in rows else None
        if contrast and contrast.p_holm is not None:
            detected = contrast.p_holm < ALPHA
            conclusion = "a detectable difference" if detected else "no detectable difference"
            if detected and guessing:
                conclusion += ", but between two models that are at chance"
            yield (
                f"{whose} {claim} is {_amount(measure, unit.signed(contrast.difference))} "
                f"({_span(contrast, unit)}, {_p(contrast.p_holm, 'Holm p')}): {conclusion}."
            )


def _heldout(results: Results, pair: Pair) -> Iterator[str]:
    compared = results.heldout["all"].between(pair) if results.heldout else None
    if not compared or results.primary_measure == "heldout":
        return
    change = "is not detectably different from"
    if compared.p is not None and compared.p < ALPHA:
        change = f"needs {'more' if compared.difference > 0 else 'fewer'} bits than"
    model, baseline = sides(results, pair)
    sentence = (
        f"On held-out text, {model.spoken} {change} {baseline.spoken}: "
        f"{RAW.signed(compared.difference)} bits per byte ({_span(compared, RAW)}, "
        f"{plural(compared.n, 'document')})."
    )
    if bounded := [name for name in (pair.model, pair.baseline) if results.is_upper_bound(name)]:
        sentence += f" The figure for {listed(bounded)} is an upper bound."
    row = results.rows("heldout_normalized").get("all")
    tighter = row.between(pair) if row else None
    if tighter and tighter.difference != compared.difference:
        sentence += (
            f" Under the grammar the difference is {RAW.signed(tighter.difference)} "
            f"({_span(tighter, RAW)})."
        )
    yield sentence


def _alone(results: Results) -> str:
    """Say what one model scores, where nothing compares."""
    measure = results.primary
    if measure is None:
        return "The tables give each score; no measure was scored for two models."
    row = results.overall(measure)
    name = max(row.scores, key=lambda name: results.model(name).chosen is not False)
    score = unit_of(measure).plain(row.scores[name]) + ("%" if measure.unit == "share" else "")
    return (
        f"{'The base model' if results.model(name).is_unnamed_base else name} scores {score} on "
        f"{_subject(results, measure)} (n = {row.n:,}); no other model's scores were given to "
        "compare it with."
    )


def _on_other_measures(results: Results) -> Iterator[str]:
    """Yield sentences on accuracy and on each task, where not primary. They are one family."""
    measures = [results.measures.get(DEFAULT), *main_of_tasks(results)]
    tested = [
        (measure, pair, compared.p)
        for measure in measures
        for pair in results.leading
        if measure
        and measure != results.primary
        and (compared := results.overall(measure).between(pair))
    ]
    adjusted = holm([p for *_, p in tested]) if len(tested) > 1 else [None] * len(tested)
    for (measure, pair, _), p in zip(tested, adjusted, strict=True):
        yield from _comparison(results, measure, pair, p)


def find(results: Results) -> list[str]:
    """Return the verdict's sentence, and then one for each other finding."""
    primary = results.primary

    def on_primary(pair: Pair) -> list[str]:
        is_secondary = pair.family == "secondary"
        adjusted = pair.p_holm_over_secondary if is_secondary else pair.p_holm_over_arms
        return list(_comparison(results, primary, pair, adjusted)) if primary else []

    sentences = [sentence for pair in results.leading for sentence in on_primary(pair)]
    for pair in results.leading:
        sentences += [*_contrasts(results, pair), *_heldout(results, pair)]
    sentences += _on_other_measures(results)
    for pair in results.secondary:
        sentences += [f"Secondary: {each}" for each in on_primary(pair) or _heldout(results, pair)]
    return sentences or [_alone(results)]
