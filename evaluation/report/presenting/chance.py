"""Whether two models both do no better than guessing, so that their difference says little."""

from collections.abc import Collection, Iterable

from evaluation import statistics
from evaluation.measures import NORMALIZED, Definition
from evaluation.rendering.cells import listed
from evaluation.report.results import CHANCE, Pair, Results, Row


def _interval_reaches(row: Row, name: str, chance: float) -> bool:
    """Say whether the 95% interval of a model's share reaches down to `chance`."""
    assert row.n is not None
    return statistics.wilson(row.scores[name] * row.n, row.n)[0] <= chance


def is_guessing(results: Results, measure: Definition, name: str) -> bool:
    """Say whether a model is at chance on a measure's items. Where chance is unknown, it is not."""
    if measure.source == "questions":
        return bool(results.model(name).at_chance)
    if measure.source == "cloze":
        row = results.rows(f"cloze_accuracy{NORMALIZED if measure.normalized else ''}")["all"]
        return _interval_reaches(row, name, CHANCE)
    if measure.source == "numbers" and measure.unit == "share":
        return _interval_reaches(results.overall(measure), name, 1 / 2)
    return results.overall(measure).above_chance.get(name) is False


def both_at_chance(results: Results, measure: Definition, pair: Pair) -> bool:
    """Say whether a comparison was made on a measure, and between two models at chance."""
    compared = results.overall(measure).between(pair)
    names = pair.model, pair.baseline
    return bool(compared) and all(is_guessing(results, measure, name) for name in names)


def at_chance(measure: Definition) -> str:
    """Return what follows, in a sentence, the names of models that are guessing."""
    if measure.on_questions and measure.formula != "accuracy":
        return "at chance in accuracy"
    return "at chance, so these questions cannot say which is better"


def chance_note(
    results: Results,
    measures: Iterable[Definition],
    pairs: Collection[Pair],
    rows: Iterable[Row] = (),
) -> str:
    """Say for a table or a plot in which of its measures or rows both sides are at chance."""
    judged_by = {"questions": "accuracy", "cloze": "cloze accuracy"}
    guessing = {
        judged_by.get(measure.source, measure.label): some
        for measure in measures
        if (some := [pair for pair in pairs if both_at_chance(results, measure, pair)])
    }
    for row in rows:
        at_level = {name for name, above in row.above_chance.items() if not above}
        if some := [pair for pair in pairs if {pair.model, pair.baseline} <= at_level]:
            guessing[row.label] = some
    clauses = []
    for what, some in guessing.items():
        names = listed([results.model(pair.model).spoken for pair in some])
        clauses.append(what if len(some) == len(pairs) else f"{what} (for {names})")
    if not clauses:
        return ""
    return f"Both sides are at chance (not detectably above it) in {listed(clauses)}."
