"""The report of an experiment on generated problems."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from evaluation.problems.arithmetic import findings, plots, tables
from evaluation.problems.arithmetic.analysis import Arms, Results, Row, analyse
from evaluation.rendering import CsvFile, Document, Plot, Section, Table
from evaluation.rendering.folder import write_report
from numerologic_core.artifacts.storage import Folder

_SCORES = ["seen", "n", "arm", "accuracy", "low", "high", "wrong_counts", "digit_match"]
_SCORES += ["difference", "difference_low", "difference_high", "p", "p_holm", "detectable"]
_CURVES = ["task", "n", "arm", "seed", "steps", "tokens", "accuracy"]
_CURVES_CAPTION = (
    "Exact match by training steps and tokens. The learning rate falls with the steps, so at equal "
    "tokens a longer format is earlier in its schedule."
)


def report(
    model: str, datasets: Sequence[Arms], out: Path, *, paper: int | None = None
) -> Document:
    """Write an arithmetic experiment's report to `out`, in place of any there, and return it."""
    results = analyse(model, datasets)
    published = [tables.paper_table(paper)] if paper else []
    sections = [
        _section("lengths", "By the operands' digits", [tables.length_table(results)]),
        Section("paper", "What the paper found", published),
    ]
    return publish("Arithmetic report", results, datasets, out, sections, printed=published)


def _section(key: str, title: str, contents: Iterable[Table]) -> Section:
    return Section(key, title, [table for table in contents if table.rows])


def publish(
    title: str,
    results: Results,
    datasets: Sequence[Arms],
    out: Path,
    sections: Sequence[Section],
    *,
    printed: Sequence[Table],
    arm: str = "Format",
    shots: str = "0-shot",
) -> Document:
    """Write a report that has these `sections` beside the usual ones, and return it.

    The terminal shows the `printed` tables before the main one. `arm` heads a column of arms.
    """
    curves = []
    csv_files = [CsvFile("tasks", ["task", *_SCORES], [*_score_lines(results.tasks)])]
    if lines := [*_score_lines(results.lengths)]:
        csv_files.append(CsvFile("lengths", ["task", "length", *_SCORES], lines))
    if results.curves:
        curves.append(Plot("curves", _CURVES_CAPTION, partial(plots.learning_curves, results)))
        csv_files.append(CsvFile("curves", _CURVES, [*_curve_lines(results)]))
    main = tables.main_table(results, arm)
    document = Document(
        title=title,
        subtitle=findings.subtitle(results, shots),
        verdict=findings.verdict(results),
        opening=[main, plots.main_plot(results)],
        notes=[*findings.notes(results)],
        sections=[
            Section("findings", "Findings", [*findings.findings(results)]),
            _section("tests", "Differences and tests", tables.paired_tables(results, arm)),
            Section("scores", "Scores and miscounts", [tables.accuracy_table(results, arm)]),
            Section("curves", "Learning curves", curves),
            *sections,
        ],
        summary=[*printed, main],
        csv_files=csv_files,
        json_text=results.model_dump_json(indent=1),
        location=str(Folder.at(out)),
    )
    checksums: dict[str, list[str]] = {}
    for name, runs in (arm for arms in datasets for arm in arms.items()):
        digests = [answers.sha256 for run in runs for answers in (run.final, *run.milestones)]
        checksums.setdefault(name, []).extend(digests)
    titles = [block.title for block in document.blocks if isinstance(block, Table)]
    plan = {"model": results.model, "tables": titles, "scores": checksums}
    return write_report(document, plan, replace=True)


def _score_lines(rows: Sequence[Row]) -> Iterator[dict[str, object]]:
    for row in rows:
        for name, score in row.scores.items():
            line = asdict(score.difference) if score.difference else {}
            line |= {f"difference_{end}": line.get(end) for end in ("low", "high")}
            yield line | dict(row) | score.model_dump(exclude={"difference"}) | {"arm": name}


def _curve_lines(results: Results) -> Iterator[dict[str, object]]:
    for curves in results.curves:
        for name, points in curves.points.items():
            for point in points:
                line = dict(curves) | dict(point) | {"arm": name}
                for seed, accuracy in zip(results.seeds, point.by_seed, strict=True):
                    yield line | {"seed": seed, "accuracy": accuracy}
