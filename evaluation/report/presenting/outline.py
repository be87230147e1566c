"""Which tables and plots a report holds and in what order, in its files and in the terminal."""

from collections.abc import Iterator
from dataclasses import replace

from evaluation.measures import DEFAULT, NORMALIZED
from evaluation.rendering import Document, Section, Table
from evaluation.rendering.cells import POINTS, ROUGH_POINTS
from evaluation.report.presenting import (
    csv,
    flips,
    measure_tables,
    narrative,
    plots,
    tables,
    task_plots,
)
from evaluation.report.presenting.tables import Topic
from evaluation.report.results import Results
from evaluation.report.study import Study


def _sections(results: Results) -> Iterator[Section]:
    yield Section("measures", "All measures", measure_tables.overview(results))
    if results.questions:
        rows = tables.filled(results)
        slices = Topic(results, "slices", "Accuracy by slice", "Slice", rows).tables()
        if results.comparisons:
            slices.insert(0, tables.accuracy(results))
        yield Section("slices", "Accuracy", [*plots.forests(results), *slices])
    yield Section("selection", "The choice of settings", [*tables.selection(results)])
    topic = Topic(results, "contrasts", "Contrasts", "Gain", results.contrasts.values())
    yield Section("contrasts", "Is the gain where the numbers are?", topic.tables(scores=False))
    yield Section("paper", "Beside the paper", [*tables.beside_paper(results)])
    topic = Topic(results, "seeds", "Each seed alone", "Seed", results.seeds.values())
    yield Section("seeds", "Seeds", topic.tables(tests=["p"]))
    choices = measure_tables.of_sources(results, "questions", "cloze")
    yield Section("choices", "Other measures by slice", choices)
    heldout = [*_heldout(results, "Bits per source byte").tables(), *_further_heldout(results)]
    heldout += [*_by_source(results).tables(), *measure_tables.adaptation(results)]
    yield Section("heldout", "Held-out text", heldout)
    yield Section("numbers", "Numbers in real text", measure_tables.of_sources(results, "numbers"))
    milestones = [replace(table, folded=True) for table in _milestones(results)]
    yield Section("milestones", "During training", [*plots.curves(results), *milestones])
    skills = [*measure_tables.against_chance(results)]
    skills += measure_tables.of_sources(results, "likelihood", "generated")
    yield Section("numeracy", "Numeracy", [*task_plots.of_numeracy(results), *skills])
    yield Section(
        "tasks", "Other tasks", [*task_plots.of_tasks(results), *_tasks(results).tables()]
    )
    subjects = [replace(table, sortable=True, groups=()) for table in _subjects(results).tables()]
    yield Section("subjects", "Subjects", subjects)
    yield Section("models", "Models", [tables.models(results)])


def _heldout(results: Results, title: str) -> Topic:
    return Topic(results, "heldout", title, "Text", results.heldout.values(), bits=True)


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


def _tasks(results: Results, *, brief: bool = False) -> Topic:
    rows = [
        row.model_copy(update={"label": "  " + key.rpartition("/")[2].replace("_", " ")})
        if brief and key not in results.measures
        else row
        for key, row in results.tasks.items()
    ]
    return Topic(results, "tasks", "Other tasks", "Task", rows)


def _subjects(results: Results, *, rough: bool = False) -> Topic:
    title = "Subjects" if results.comparisons else "Accuracy (%) by subject"
    unit = ROUGH_POINTS if rough else POINTS
    return Topic(results, "subjects", title, "Subject", results.subjects.values(), unit)


def _milestones(results: Results) -> Iterator[Table]:
    for key, rows in results.milestones.items():
        part = tables.HELDOUT_LABELS.get(key)
        if part and key.rpartition("_")[0] not in tables.heldout_keys(results):
            continue
        title = f"Bits per byte of {part.lower()} by milestone" if part else "Accuracy by milestone"
        name = f"milestones-{key.replace('_', '-')}"
        topic = Topic(results, name, title, "Tokens", rows, bits=bool(part))
        yield from topic.tables(results.leading, tests=["p"])


def _summary(results: Results) -> Iterator[str | Table]:
    # Plain against the base model says little about the format, and is left to the files. A sweep
    # has so many comparisons that only the leading ones are shown.
    pairs = [p for p in results.comparisons if p.family or results.model(p.model).role != "plain"]
    if any(model.swept for model in results.models):
        pairs = results.leading
    yield from tables.selection(results)
    yield from _subjects(results, rough=True).tables(pairs, tests=())
    yield from _tasks(results, brief=True).tables(pairs, tests=())
    for table in _heldout(results, "Held-out bits per byte").tables(pairs, tests=()):
        yield replace(table, note="")
    yield from _by_source(results).tables(pairs, tests=())
    if results.heldout:
        yield narrative.heldout_note(results)
    if results.primary and results.primary.source in ("likelihood", "generated"):
        yield from measure_tables.in_detail(results, results.primary, results.leading, tests=())
    yield from measure_tables.at_a_glance(results)
    if not results.questions:
        return
    yield tables.accuracy(results)
    rows = tables.headline(results)
    if (moral := results.slices.get("with_numbers_no_moral_scenarios")) and moral.n:
        rows.insert(-1, moral.model_copy(update={"label": "  no moral_scenarios"}))
    if unflagged := results.slices.get("cloze_unflagged"):
        rows.append(unflagged.model_copy(update={"label": "Not flagged"}))
    for pair in tables.compared(pairs or results.comparisons, rows):
        table = Topic(results, "slices", "Accuracy", "Slice", rows).comparison(pair, scores=False)
        if pair.primary and results.primary_measure == DEFAULT:
            table.title += " (its first row is the primary result)"
        yield table
    if results.comparisons:
        yield narrative.legend(results)


def document(study: Study, results: Results, location: str) -> Document:
    """Arrange the results as a document whose files belong in `location`."""
    flipped = flips.find(study, results)
    listings = [flips.listing(results, pair, pair_flips) for pair, pair_flips in flipped]
    return Document(
        title="NumeroLogic report",
        subtitle=narrative.setting(results),
        verdict=results.verdict,
        opening=[],
        notes=results.notes,
        legend=narrative.legend(results),
        sections=[*_sections(results), Section("flips", "Questions that flipped", listings)],
        summary=[b for b in _summary(results) if isinstance(b, Table)],
        csv_files=[*csv.files(results, flipped)],
        json_text=results.model_dump_json(indent=1),
        location=location,
    )
