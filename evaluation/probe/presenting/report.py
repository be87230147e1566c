"""A probe's results as a document."""

from collections.abc import Iterator

from evaluation.probe.presenting import findings, opening, plots, tables
from evaluation.probe.results import Results
from evaluation.rendering import Document, Paragraph, Section, Table, csv

STEM = "probe"
JSON = f"{STEM}.json"
_FINDINGS_IN_TERMINAL = 3
_LEGEND = (
    "Layer 0 is the embedding, and layer 1 the state after the first block. "
    "Brackets and bands are 95% intervals."
)


def _sections(results: Results) -> Iterator[Section]:
    if asked := results.behaviour:
        yield Section("behaviour", "Behaviour", [*plots.errors(asked), tables.behaviour(asked)])
    if fitted := results.representation:
        yield Section("helix", "Representation", [*plots.helix(fitted), tables.fits(fitted)])
    if causes := results.causes:
        operand, ablation, last = plots.patches(causes)
        scores = [*tables.operand(causes, results.model.format), tables.other_tasks(causes.tasks)]
        yield Section("operand", "The operand's helix", [operand, ablation, *scores])
        yield Section("last", "The sum's helix", [last, tables.last_token(causes)])
        parts, neurons = causes.components, causes.neurons
        scores = [*tables.components(parts)]
        yield Section("components", "MLPs and heads", [plots.components(parts), *scores])
        yield Section("neurons", "Neurons", [plots.neurons(neurons), *tables.neurons(neurons)])
    if places := results.places:
        yield Section("places", "Place value", [plots.places(places), *tables.places(places)])


def document(results: Results) -> Document:
    """Arrange what `probe` returned as a document. `probe` has written its files."""
    paragraphs, main = [*map(Paragraph, findings.findings(results))], opening.table(results)
    sections = [Section("findings", "Findings", paragraphs), *_sections(results)]
    every = [block for section in sections for block in section.blocks if isinstance(block, Table)]
    return Document(
        title="Helix probe",
        subtitle=findings.setting(results),
        verdict=findings.verdict(results),
        opening=[main, opening.plot(results)],
        notes=findings.notes(results),
        legend=_LEGEND,
        sections=sections,
        summary=[*paragraphs[:_FINDINGS_IN_TERMINAL], main],
        csv_files=[*map(csv.from_table, every)],
        json_text=results.model_dump_json(),
        location=results.location,
        stem=STEM,
    )
