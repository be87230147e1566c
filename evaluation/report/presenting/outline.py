"""Which tables and plots a report holds and in what order, in its files and in the terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from evaluation.measures import DEFAULT, NORMALIZED
from evaluation.rendering import Document, Section, Table
from evaluation.rendering.cells import plural
from evaluation.report.presenting import (
    csv,
    findings,
    flips,
    measure_tables,
    methods,
    narrative,
    opening,
    plots,
    tables,
    task_plots,
)
from evaluation.report.presenting.findings import unit_of
from evaluation.report.presenting.tables import Topic
from evaluation.report.results import Results, Row
from evaluation.report.study import Study


def _of_accuracy(
    results: Results, key: str, title: str, heading: str, rows: Iterable[Row]
) -> Topic:
    measures = [results.measures[DEFAULT]] if results.questions else []
    return Topic(results, key, title, heading, [*rows], measures=measures)


def _sections(results: Results) -> Iterator[Section]:
    yield Section("findings", "Findings", findings.find(results))
    yield Section("measures", "All measures", measure_tables.overview(results))
    if results.questions:
        rows = tables.filled(results)
        slices = _of_accuracy(results, "slices", "Accuracy by slice", "Slice", rows).tables()
        if results.comparisons:
            slices.append(tables.accuracy(results))
        yield Section("slices", "Accuracy by slice", [*plots.forests(results), *slices])
    yield Section("selection", "The choice of settings", [*tables.selection(results)])
    topic = _of_accuracy(results, "contrasts", "Contrasts", "Gain", results.contrasts.values())
    yield Section("contrasts", "Is the gain where the numbers are?", topic.tables(scores=False))
    yield Section("paper", "Beside the paper", [*tables.beside_paper(results)])
    topic = _of_accuracy(results, "seeds", "Each seed alone", "Run", results.seeds.values())
    yield Section("seeds", "Each seed alone", topic.tables(tests=["p"]))
    choices = measure_tables.of_sources(results, "questions", "cloze")
    yield Section("choices", "Other measures by slice", choices)
    heldout = [*_heldout(results).tables(), *_further_heldout(results)]
    heldout += [*_by_source(results).tables(), *measure_tables.adaptation(results)]
    yield Section("heldout", "Held-out text", heldout)
    yield Section("numbers", "Numbers in real text", measure_tables.of_sources(results, "numbers"))
    milestones = [replace(table, folded=True) for table in _milestones(results)]
    yield Section("milestones", "During training", [*plots.curves(results), *milestones])
    skills = [*measure_tables.against_chance(results)]
    skills += measure_tables.of_sources(results, "likelihood", "generated")
    yield Section("numeracy", "Numeracy", [*task_plots.of_numeracy(results), *skills])
    tasks = Topic(results, "tasks", "Other tasks", "Task", results.tasks.values()).tables()
    yield Section("tasks", "Other tasks", [*task_plots.of_tasks(results), *tasks])
    yield Section("subjects", "Subjects", _subjects(results))
    yield Section("models", "Models", [tables.models(results)])


def _heldout(results: Results) -> Topic:
    rows = results.heldout.values()
    return Topic(results, "heldout", "Bits per source byte", "Text", rows, bits=True)


def _further_heldout(results: Results) -> Iterator[Table]:
    """Yield the bits under the grammar, and those of a number's markers, count and digits."""
    for key in tables.heldout_keys(results)[1:]:
        title, note = "Bits per source byte", results.measures["heldout"].caveat
        if not key.startswith("heldout"):
            title, note = "Bits per source byte of numbers", "The parts add up to the Numbers row."
        if key.endswith(NORMALIZED):
            title += " under the grammar"
        rows, name = results.rows(key).values(), key.replace("_", "-")
        topic = Topic(results, name, title, "Part", rows, bits=True, note=note)
        yield from topic.tables(results.leading + results.secondary)


def _by_source(results: Results) -> Topic:
    rows = results.heldout_by_source.values()
    return Topic(results, "heldout-by-source", "Bits per byte by source", "Source", rows, bits=True)


def _subjects(results: Results) -> list[Table]:
    """Return the tables of the subjects. Where every subject is tiny, they are only LaTeX files."""
    title = "Subjects" if results.comparisons else "Accuracy (%) by subject"
    rows = tables.large_enough(results.subjects.values())
    topic = _of_accuracy(results, "subjects", title, "Subject", rows or results.subjects.values())
    if rows and (tiny := len(results.subjects) - len(rows)):
        topic.note = (
            f"This leaves to subjects.csv {plural(tiny, 'subject')} with fewer than "
            f"{tables.FEWEST_QUESTIONS} questions."
        )
    return [replace(each, sortable=True, groups=(), printed=bool(rows)) for each in topic.tables()]


def _milestones(results: Results) -> Iterator[Table]:
    for key, rows in results.milestones.items():
        part = tables.HELDOUT_LABELS.get(key)
        if part and key.rpartition("_")[0] not in tables.heldout_keys(results):
            continue
        title = f"Bits per byte of {part.lower()} by milestone" if part else "Accuracy by milestone"
        name = f"milestones-{key.replace('_', '-')}"
        topic = Topic(results, name, title, "Tokens", rows, bits=True)
        if not part:
            topic = _of_accuracy(results, name, title, "Tokens", rows)
        yield from topic.tables(results.leading, tests=["p"])


def _breakdown(results: Results) -> Iterator[Table]:
    """Yield the terminal's table of the headline slices, for the first comparison."""
    if not (measure := opening.sliced_measure(results)):
        return
    rows = [row for row in tables.headline(results, measure) if row.n]
    title = measure_tables.title(measure) + measure_tables.unit_suffix(measure) + " by slice"
    topic = Topic(results, "slices", title, "Slice", rows, unit_of(measure), measures=[measure])
    # Scores of four decimals would leave the differences no room in 80 columns.
    scores = measure.unit == "share"
    yield from topic.tables(results.comparisons, scores=scores, tests=[tables.ADJUSTED])[:1]


def document(study: Study, results: Results, location: str, command: str) -> Document:
    """Arrange the results as a document whose files belong in `location`.

    `command` is what the methods give as the way to repeat it.
    """
    flipped = flips.find(study, results)
    listings = [flips.listing(results, pair, pair_flips) for pair, pair_flips in flipped]
    main, controls = opening.main_table(results), findings.against_controls(results)
    return Document(
        title="NumeroLogic report",
        subtitle=narrative.setting(results, study),
        verdict=results.verdict,
        opening=[main, *opening.main_plot(results), *controls, *opening.paper_tables(results)],
        notes=results.notes,
        legend=narrative.legend(results),
        sections=[
            *_sections(results),
            Section("flips", "Questions that flipped", listings),
            methods.section(study, results, command),
        ],
        summary=[opening.main_table(results, brief=True), *_breakdown(results), *controls],
        csv_files=[*csv.files(results, flipped)],
        json_text=results.model_dump_json(indent=1),
        location=location,
    )
