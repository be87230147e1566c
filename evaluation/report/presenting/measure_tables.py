"""The tables that follow from the list of measures: all of them at a glance, then each one."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from evaluation.measures import DEFAULT, NORMALIZED, Definition
from evaluation.rendering import Cell, Table
from evaluation.rendering.cells import POINTS, capitalized, count, listed
from evaluation.report.measuring.adaptation import MOST_FALL, MOST_MALFORMED
from evaluation.report.measuring.primary import main_of_tasks
from evaluation.report.presenting.findings import unit_of
from evaluation.report.presenting.tables import ADJUSTED, Topic
from evaluation.report.results import Results

_NOTES = {
    "numbers": "n counts held-out numbers, and intervals take whole documents as the draws.",
    "likelihood": "All leaves out the last skills, which a count of digits gives away.",
}
_NOTES["generated"] = _NOTES["likelihood"]


def _repeats_another(results: Results, measure: Definition) -> bool:
    """Say whether a measure's figures are shown under another's name."""
    if measure.normalized:  # Where no model has a grammar, every figure equals the raw one.
        return all(
            results.rows(other.table) == results.rows(other.table.removesuffix(NORMALIZED))
            for other in results.measures.values()
            if other.source == measure.source
        )
    in_cloze = results.questions is not None and results.questions.style.startswith("cloze")
    return measure.source == "questions" and in_cloze and "cloze_accuracy" in results.measures


def shown(results: Results) -> list[Definition]:
    """Return the measures that were scored, each once, with only the main one of a task."""
    main = [*main_of_tasks(results), results.primary]
    return [
        measure
        for measure in results.measures.values()
        if (measure in main if measure.source == "task" else not _repeats_another(results, measure))
    ]


def title(measure: Definition) -> str:
    """Return a measure's label as it begins a row or a heading. A task's name stays as it is."""
    if measure.source == "task":
        return measure.label
    return capitalized(measure.label)


def unit_suffix(measure: Definition) -> str:
    """Return the unit that follows a measure's title, unless the title holds it."""
    return {"share": " (%)", "bits": " (bits)"}.get(measure.unit, "")


def direction_note(measures: Iterable[Definition]) -> str:
    """Say for which of these measures a lower score is better, if for any."""
    lower = [measure for measure in measures if measure.higher_is_better is False]
    kinds = sorted({"Brier scores" if each.unit == "score" else each.unit for each in lower})
    return f"Lower is better for {listed(kinds)}." if kinds else ""


def definitions(measures: Collection[Definition]) -> Iterator[str]:
    """Yield a sentence for each term in these measures' labels that a reader may not know."""
    if any(measure.normalized for measure in measures):
        yield "Under the grammar, a model's probabilities cover only what its format can write."
    if any(measure.source == "numbers" for measure in measures):
        yield (
            "A preference or margin says how often or how strongly a model favours a held-out "
            "number over a corrupted one, years apart."
        )


def overview(results: Results) -> list[Table]:
    """Return for each comparison a table with a row for each measure."""
    measures, rows = shown(results), []
    for measure in measures:
        label = title(measure) + unit_suffix(measure)
        rows.append(results.overall(measure).model_copy(update={"label": label}))
        rows[-1].group = measure.source
    notes = [direction_note(measures), *definitions(measures), *(each.caveat for each in measures)]
    if results.comparisons:
        notes.append("No interval is adjusted for the number of measures.")
    note = " ".join(filter(None, dict.fromkeys(notes)))
    units = [unit_of(measure) for measure in measures]
    topic = Topic(results, "measures", "All measures", "Measure", rows, row_units=units, note=note)
    topic.measures = measures
    return topic.tables(tests=["p"])


def _in_detail(results: Results, measure: Definition) -> list[Table]:
    """Return the tables of one measure's rows and contrasts. Only the primary's are unfolded."""
    rows = [*results.rows(measure.table).values()]
    rows += results.rows(f"{measure.table}_contrasts").values() if results.comparisons else []
    note = f"{direction_note([measure])} {measure.caveat} {_NOTES.get(measure.source, '')}"
    heading = {"likelihood": "Skill", "generated": "Skill", "numbers": "Numbers"}
    topic = Topic(
        results,
        measure.key.replace("_", "-"),
        title(measure) + unit_suffix(measure),
        heading.get(measure.source, "Slice"),
        [row for row in rows if row.n],
        unit_of(measure),
        note=" ".join(note.split()),
        measures=[measure],
    )
    tables = topic.tables(results.leading + results.secondary, tests=["p", ADJUSTED])
    if measure == results.primary:
        return tables
    return [replace(table, folded=True) for table in tables]


def of_sources(results: Results, *sources: str) -> list[Table]:
    """Return the detailed tables of the measures from these sources, but for plain accuracy's."""
    measures = [each for each in shown(results) if each.source in sources and each.key != DEFAULT]
    return [table for measure in measures for table in _in_detail(results, measure)]


def against_chance(results: Results) -> Iterator[Table]:
    """Yield for each measure of numeracy's likelihood form which models do better than guessing."""
    for measure in (each for each in results.measures.values() if each.source == "likelihood"):
        rows = [row for row in results.rows(measure.table).values() if row.n]
        names = list(rows[0].scores)
        cells = [
            [
                row.label,
                count(row.n),
                POINTS.plain(row.chance),
                *(
                    POINTS.plain(row.scores[name]) + ("*" if row.above_chance[name] else "")
                    for name in names
                ),
            ]
            for row in rows
        ]
        yield Table(
            f"{measure.key.replace('_', '-')}-chance",
            f"{title(measure)} (%) against chance",
            ["Skill", "n", "Chance", *map(results.label, names)],
            cells,
            f"A star marks a score whose 95% interval lies above chance. {_NOTES[measure.source]}",
            [row.group for row in rows],
        )


def adaptation(results: Results) -> Iterator[Table]:
    """Yield the figures from which each rewritten arm is judged to have adapted, or not."""
    rows: list[list[str | Cell]] = [
        [
            model.name,
            POINTS.plain(state.malformed),
            count(state.since_tokens),
            POINTS.plain(state.fall),
            POINTS.plain(state.plain_fall),
            {True: "yes", False: "not yet", None: "cannot tell"}[state.adapted],
        ]
        for model in results.models
        if (state := model.adaptation)
    ]
    header = ["Arm", "Malformed (%)", "Since tokens", "Fall (%)", "Plain's fall (%)", "Adapted"]
    note = (
        "Fall is the drop in held-out bits on numbers for each doubling of the training tokens. "
        f"An arm has adapted if its fall exceeds plain's by at most {100 * MOST_FALL:g} points, "
        f"and it would write at most {MOST_MALFORMED:.0%} of the numbers against its grammar."
    )
    if rows:
        yield Table("adaptation", "Has each arm adapted to its format?", header, rows, note)
