"""The verdict: one sentence on every primary comparison, and at most one of caveats."""

from collections.abc import Iterator, Sequence

from evaluation.measures import DEFAULT, Definition
from evaluation.rendering.cells import capitalized, listed
from evaluation.report.measuring.primary import main_of_tasks
from evaluation.report.presenting import chance, findings
from evaluation.report.presenting.findings import Tested, amount, sides, spoken, subject, unit_of
from evaluation.report.results import Results
from evaluation.report.slices import CATEGORY_OF
from evaluation.report.study import Study

_MOST_NAMED = 3  # In one list of the verdict. The main table and the notes have the rest.


def _alone(results: Results) -> str:
    """Say what one model scores, where nothing compares."""
    measure = results.deciding
    if measure is None:
        return "The tables give each score; no measure was scored for both sides of a comparison."
    if results.comparisons:
        return (
            f"No comparison has scores for both sides on {subject(results, measure)}; the tables "
            "give what was scored."
        )
    row = results.overall(measure)
    name = max(row.scores, key=lambda name: results.model(name).chosen is not False)
    score = unit_of(measure).plain(row.scores[name]) + ("%" if measure.unit == "share" else "")
    guessing = ", which is at chance" if chance.is_guessing(results, measure, name) else ""
    return (
        f"{findings.opening_name(results.model(name))} scores {score} on "
        f"{subject(results, measure)} (n = {row.n:,}){guessing}; no other model's scores were "
        "given to compare it with."
    )


def _names(results: Results, leading: Sequence[Tested]) -> tuple[list[str], str]:
    """Return what a sentence calls each comparison's model, and what it calls their baseline."""
    models, baselines = zip(*(sides(results, tested.pair) for tested in leading), strict=True)
    names = [model.spoken for model in models]
    if len({baseline.name for baseline in baselines}) == 1:
        return names, baselines[0].spoken
    if len(set(names)) < len(names):
        pairs = zip(names, baselines, strict=True)
        return [f"{name} against {baseline.name}" for name, baseline in pairs], "the baseline"
    return names, f"the matching variant of {baselines[0].arm}"


def _some_of(names: Sequence[str]) -> str:
    """List the first few names, and count the rest."""
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    return listed(names)


def _none_detected(results: Results, leading: Sequence[Tested]) -> str:
    measure, (names, baseline) = leading[0].measure, _names(results, leading)
    unit, differences = unit_of(measure), [tested.compared.difference for tested in leading]
    sizes = [size for tested in leading if (size := tested.compared.detectable) is not None]
    power = findings.could_miss(measure, None)
    if sizes:
        power = f"a true one of up to {amount(measure, unit.plain(max(sizes)))} could be missed"
    if alone := sum(tested.detected_alone for tested in leading):
        power = f"{alone} of them would be detectable if tested alone"
    least, most = unit.signed(min(differences)), unit.signed(max(differences))
    extent = f"are all {most}" if least == most else f"run from {least} to {most}"
    return (
        f"No detectable difference from {baseline} for {_some_of(names)} on "
        f"{subject(results, measure)}, allowing for {len(leading)} comparisons: the differences "
        f"{amount(measure, extent)}, and {power}."
    )


def _several(results: Results, leading: Sequence[Tested]) -> str:
    """Say in one sentence which models score higher, which lower, and which neither."""
    measure, (names, baseline) = leading[0].measure, _names(results, leading)
    unit, detected = unit_of(measure), sum(tested.detected for tested in leading)
    if not detected:
        return _none_detected(results, leading)
    groups: dict[str, list[str]] = {"higher": [], "lower": [], "neither": []}
    by_size = sorted(zip(names, leading, strict=True), key=lambda t: -abs(t[1].compared.difference))
    for name, tested in by_size:
        compared = tested.compared
        figure = amount(measure, unit.signed(compared.difference))
        if detected == 1:
            figure += f", {findings.span(compared, unit)}"
        if tested.detected:
            groups["higher" if compared.difference > 0 else "lower"].append(f"{name} ({figure})")
    groups["neither"] = [n for n, tested in zip(names, leading, strict=True) if not tested.detected]
    clauses = []
    for outcome, group in groups.items():
        one = len(group) == 1
        claim = f"{'scores' if one else 'score'} detectably {outcome} than {baseline}"
        if outcome == "neither":
            claim = f"{'shows' if one else 'show'} no detectable difference"
        if group:
            clauses.append(f"{_some_of(group)} {claim}")
    return (
        f"On {subject(results, measure)}, and allowing for {len(leading)} comparisons, "
        f"{'; '.join(clauses)}."
    )


def coverage(results: Results, most_named: int = len(CATEGORY_OF)) -> str:
    """Say which part of MMLU was scored, unless it was all of it, or other questions.

    The missing subjects or the scored ones are named, whichever are fewer, up to `most_named`.
    """
    scored = sorted(CATEGORY_OF.keys() & results.subjects.keys())
    missing = sorted(CATEGORY_OF.keys() - scored)
    if not (scored and missing and results.questions and results.questions.label == "MMLU"):
        return ""
    part = f"covers {len(scored)} of MMLU's {len(CATEGORY_OF)} subjects"
    which, names = ("all but", missing) if len(missing) < len(scored) else ("only", scored)
    if len(names) > most_named:
        return part
    return f"{part} ({which} {listed(names).replace('_', ' ')})"


def _about_measure(results: Results, measure: Definition) -> Iterator[str]:
    if measure.on_questions and (part := coverage(results, _MOST_NAMED)):
        yield f"this {part}"
    if measure.key != DEFAULT and results.primary_named:
        yield "this measure was named in advance as the primary one, in place of accuracy"
    elif measure.key != DEFAULT and len(tasks := main_of_tasks(results)) > 1:
        yield f"no primary measure was named, so this is the first of {len(tasks)} tasks"
    bounded = any(results.is_upper_bound(model.name) for model in results.models)
    if measure.caveat and (measure.source != "heldout" or bounded):
        yield measure.caveat[0].lower() + measure.caveat[1:].removesuffix(".")


def _about_comparisons(results: Results, leading: Sequence[Tested]) -> Iterator[str]:
    pairs, measure = [tested.pair for tested in leading], leading[0].measure
    guessing = [pair for pair in pairs if chance.both_at_chance(results, measure, pair)]
    if len(guessing) == len(pairs):
        yield f"{'both' if len(pairs) == 1 else 'all'} are {chance.at_chance(measure)}"
    elif guessing:
        names = dict.fromkeys(model.spoken for pair in guessing for model in sides(results, pair))
        yield f"the models {_some_of([*names])} are at chance"
    models = [model for pair in pairs for model in sides(results, pair)]
    if any(model.chosen for model in models):
        yield "each arm is taken at its best on held-out documents"
    if len(pairs) > 1 and not all(model.final for model in models):
        yield "some scores are a milestone's"
    if len(pairs) > 1 and not all(pair.paired for pair in pairs) and measure.on_questions:
        yield f"{'some' if any(pair.paired for pair in pairs) else 'the'} tests are unpaired"
    if untested := [pair.model for pair in results.leading if pair not in pairs]:
        yield f"no such comparison could be made for {_some_of(untested)}"
    unequal: dict[str, None] = {}
    for pair in pairs:
        swept = {key for model in sides(results, pair) for key in model.swept}
        # Two runs of one format differ in their settings on purpose.
        formats = {model.format for model in sides(results, pair)}
        unequal |= {key: None for key in pair.differs_in if key in swept or len(formats) > 1}
    if unequal:
        yield f"{'the two' if len(pairs) == 1 else 'some'} also differ in {listed([*unequal])}"


def _caveats(results: Results, study: Study, leading: Sequence[Tested]) -> Iterator[str]:
    """Yield as clauses what a reader who takes in only the verdict must still be told."""
    if misread := [results.model(m.name) for m in study.models if m.runs[0].missed_format]:
        yield f"do not trust the scores of {spoken(misread)}, scored without its number format"
    if leading:
        yield from _about_comparisons(results, leading)
    if results.deciding:
        yield from _about_measure(results, results.deciding)


def verdict(results: Results, study: Study) -> str:
    """Return the verdict."""
    leading = findings.on_deciding_measure(results, results.leading)
    if len(leading) > 1:
        result = _several(results, leading)
    else:
        result = findings.sentence(results, leading[0]) if leading else _alone(results)
    if caveats := "; ".join(_caveats(results, study, leading)):
        return f"{result} {capitalized(caveats)}."
    return result
