"""The report of an experiment on generated problems."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from evaluation.problems.arithmetic import plots, tables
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
_LENGTHS_SHOWN = 24  # The terminal leaves a longer table to the files.


def report(
    model: str, datasets: Sequence[Arms], out: Path, *, paper: int | None = None
) -> Document:
    """Write an arithmetic experiment's report to `out`, in place of any there, and return it."""
    results = analyse(model, datasets)
    main = tables.comparisons(results, "Format")
    if paper:
        main.append(tables.paper_table(paper))
    further = [tables.length_table(results)]
    if len(results.lengths) <= _LENGTHS_SHOWN:
        main, further = main + further, []
    return publish("Arithmetic report", results, datasets, out, main, further)


def publish(
    title: str,
    results: Results,
    datasets: Sequence[Arms],
    out: Path,
    main: Sequence[Table],
    further: Sequence[Table],
    first_plots: Sequence[Plot] = (),
) -> Document:
    """Write a report with these tables and return it. The terminal shows only the `main` ones."""
    every = [table for table in (*main, *further) if table.rows]
    drawn = [*first_plots]
    csv_files = [CsvFile("tasks", ["task", *_SCORES], [*_score_lines(results.tasks)])]
    if lines := [*_score_lines(results.lengths)]:
        csv_files.append(CsvFile("lengths", ["task", "length", *_SCORES], lines))
    if results.curves:
        drawn.append(Plot("curves", _CURVES_CAPTION, partial(plots.learning_curves, results)))
        csv_files.append(CsvFile("curves", _CURVES, [*_curve_lines(results)]))
    document = Document(
        title=title,
        subtitle=f"{results.model}.",
        verdict=tables.verdict(results),
        opening=[],
        sections=[Section("plots", "Plots", drawn), Section("tables", "Tables", every)],
        summary=[table for table in reversed(main) if table.rows],
        csv_files=csv_files,
        json_text=results.model_dump_json(indent=1),
        location=str(Folder.at(out)),
    )
    checksums: dict[str, list[str]] = {}
    for name, runs in (arm for arms in datasets for arm in arms.items()):
        digests = [answers.sha256 for run in runs for answers in (run.final, *run.milestones)]
        checksums.setdefault(name, []).extend(digests)
    plan = {"model": results.model, "tables": [table.title for table in every], "scores": checksums}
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
