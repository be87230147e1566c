"""The report of an arithmetic experiment: in the terminal, and as a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from evaluation.arithmetic import tables
from evaluation.arithmetic.analysis import Arms, Results, Row, analyse
from evaluation.report.folder import write_report
from evaluation.report.markup import latex, markdown_table, markdown_text
from evaluation.report.sheets import csv_text
from evaluation.report.tables import Table
from evaluation.report.terminal import say, show_table
from numerologic.console import note
from numerologic.storage import Folder

_SCORES = ["task", "length", "seen", "n", "format", "accuracy", "low", "high", "wrong_counts"]
_SCORES += ["difference", "difference_low", "difference_high", "p", "p_holm", "detectable"]
_CURVES = ["task", "n", "format", "seed", "steps", "tokens", "accuracy"]
_LENGTHS_SHOWN = 24  # A longer table is left to the files.


def report(model: str, datasets: Sequence[Arms], out: Path, *, paper: int | None = None) -> Results:
    """Print the tables and write them to `out`, in place of an earlier report there."""
    results = analyse(model, datasets)
    compared = len(results.formats) > 1
    shown = [tables.accuracy_table(results), *[tables.difference_table(results)] * compared]
    lengths, theirs = tables.length_table(results), [tables.paper_table(paper)] if paper else []
    verdict = tables.verdict(results) if compared else None
    checksums = {
        name: [
            answers.sha256
            for arms in datasets
            for run in arms[name]
            for answers in (run.final, *run.milestones)
        ]
        for name in results.formats
    }
    write_report(
        Folder.at(out),
        {"model": model, "paper": paper, "scores": checksums},
        lambda: _files(results, [*shown, *theirs, lengths], verdict),
        replace=True,
    )
    say(f"{model}.")
    print()
    for table in [*[lengths] * (len(lengths.rows) <= _LENGTHS_SHOWN), *theirs, *shown]:
        show_table(table)
    if verdict:
        say(verdict, "Verdict: ")
    note(f"\nAll tables and curves: {out}/report.md")
    return results


def _files(results: Results, all: Sequence[Table], verdict: str | None) -> dict[str, bytes | str]:
    files: dict[str, bytes | str] = {f"latex/{table.key}.tex": latex(table) for table in all}
    lines = ["# Arithmetic report\n", f"{markdown_text(results.model)}.\n"]
    lines += [f"**Verdict.** {markdown_text(verdict)}\n"] if verdict else []
    lines += ["## Tables\n", *(line for table in all for line in markdown_table(table))]
    if results.curves:
        from evaluation.arithmetic.curves import draw  # matplotlib takes a second to import.

        drawn = draw(results)
        files |= {f"plots/curves.{kind}": drawn[kind] for kind in ("pdf", "png")}
        files["curves.csv"] = csv_text(_CURVES, _curve_lines(results))
        lines += ["## Learning curves\n", "![Exact match by steps and tokens](plots/curves.png)\n"]
    return files | {
        "report.md": "\n".join(lines),
        "report.json": results.model_dump_json(indent=1) + "\n",
        "tasks.csv": csv_text([_SCORES[0], *_SCORES[3:]], _score_lines(results.tasks)),
        "lengths.csv": csv_text(_SCORES, _score_lines(results.lengths)),
    }


def _score_lines(rows: Sequence[Row]) -> Iterator[dict[str, object]]:
    for row in rows:
        for name, score in row.scores.items():
            found = asdict(score.difference) if score.difference else {}
            found |= {f"difference_{end}": found.get(end) for end in ("low", "high")}
            yield (
                found
                | row.model_dump()
                | score.model_dump(exclude={"difference"})
                | {"format": name}
            )


def _curve_lines(results: Results) -> Iterator[dict[str, object]]:
    for curves in results.curves:
        for name, points in curves.points.items():
            for point in points:
                line = {"task": curves.task, "n": curves.n, "format": name, **point.model_dump()}
                for seed, accuracy in zip(results.seeds, point.by_seed, strict=True):
                    yield line | {"seed": seed, "accuracy": accuracy}
