"""The report of an experiment on generated problems: in the terminal, and as a folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from evaluation.problems.arithmetic import tables
from evaluation.problems.arithmetic.analysis import Arms, Results, Row, analyse
from evaluation.report.folder import write_report
from evaluation.report.markup import latex, markdown_table, markdown_text
from evaluation.report.sheets import csv_text
from evaluation.report.tables import Table
from evaluation.report.terminal import say, show_table
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note

_SCORES = ["task", "length", "seen", "n", "arm", "accuracy", "low", "high", "wrong_counts"]
_SCORES += ["digit_match", "difference", "difference_low", "difference_high", "p", "p_holm"]
_SCORES += ["detectable"]
_CURVES = ["task", "n", "arm", "seed", "steps", "tokens", "accuracy"]
_CURVES_CAPTION = (
    "Exact match by training steps and tokens. The learning rate falls with the steps, so at equal "
    "tokens a longer format is earlier in its schedule."
)
_LENGTHS_SHOWN = 24  # A longer table is left to the files.


class Plot(NamedTuple):
    key: str
    caption: str
    draw: Callable[[], dict[str, bytes]]


def report(model: str, datasets: Sequence[Arms], out: Path, *, paper: int | None = None) -> Results:
    """Print the tables of an arithmetic experiment and write them to `out`."""
    results = analyse(model, datasets)
    lengths = [tables.length_table(results)]
    short = len(results.lengths) <= _LENGTHS_SHOWN
    shown = [*lengths * short, *([tables.paper_table(paper)] if paper else [])]
    shown += [tables.lead_table(results, "Format"), tables.difference_table(results, "Format")]
    shown += [tables.accuracy_table(results, "Format")]
    filed = lengths * (not short)
    publish(results, datasets, out, title="Arithmetic report", shown=shown, filed=filed, plots=[])
    return results


def publish(
    results: Results,
    datasets: Sequence[Arms],
    out: Path,
    *,
    title: str,
    shown: Sequence[Table],
    filed: Sequence[Table],
    plots: Sequence[Plot],
) -> None:
    """Write all tables, in place of an earlier report. Print the `shown`, the main ones last."""
    verdict = tables.verdict(results)
    every = [table for table in (*shown[::-1], *filed) if table.rows]
    checksums: dict[str, list[str]] = {}
    for name, runs in (arm for arms in datasets for arm in arms.items()):
        found = [answers.sha256 for run in runs for answers in (run.final, *run.milestones)]
        checksums.setdefault(name, []).extend(found)
    plan = {"model": results.model, "tables": [table.title for table in every], "scores": checksums}

    def curves() -> dict[str, bytes]:
        from evaluation.problems.arithmetic.curves import (
            draw,  # matplotlib takes a second to import.
        )

        return draw(results)

    if results.curves:
        plots = [*plots, Plot("curves", _CURVES_CAPTION, curves)]
    write_report(
        Folder.at(out), plan, lambda: _files(results, title, verdict, every, plots), replace=True
    )
    say(f"{results.model}.")
    print()
    for table in shown:
        if table.rows:
            show_table(table)
    if verdict:
        say(verdict, "Verdict: ")
    note(f"\nAll tables and plots: {out}/report.md")


def _files(
    results: Results, title: str, verdict: str, every: Sequence[Table], plots: Sequence[Plot]
) -> dict[str, bytes | str]:
    files: dict[str, bytes | str] = {f"latex/{table.key}.tex": latex(table) for table in every}
    lines = [f"# {title}\n", f"{markdown_text(results.model)}.\n"]
    lines += [f"**Verdict.** {markdown_text(verdict)}\n"] * bool(verdict)
    for plot in plots:
        drawn = plot.draw()
        files |= {f"plots/{plot.key}.{kind}": drawn[kind] for kind in ("pdf", "png")}
        lines.append(f"![{plot.key}](plots/{plot.key}.png)\n\n{plot.caption}\n")
    lines += ["## Tables\n", *(line for table in every for line in markdown_table(table))]
    if results.curves:
        files["curves.csv"] = csv_text(_CURVES, _curve_lines(results))
    if results.lengths:
        files["lengths.csv"] = csv_text(_SCORES, _score_lines(results.lengths))
    return files | {
        "report.md": "\n".join(lines),
        "report.json": results.model_dump_json(indent=1) + "\n",
        "tasks.csv": csv_text([_SCORES[0], *_SCORES[2:]], _score_lines(results.tasks)),
    }


def _score_lines(rows: Sequence[Row]) -> Iterator[dict[str, object]]:
    for row in rows:
        for name, score in row.scores.items():
            line = asdict(score.difference) if score.difference else {}
            line |= {f"difference_{end}": line.get(end) for end in ("low", "high")}
            line |= row.model_dump(exclude={"scores"}) | score.model_dump(exclude={"difference"})
            yield line | {"arm": name}


def _curve_lines(results: Results) -> Iterator[dict[str, object]]:
    for curves in results.curves:
        for name, points in curves.points.items():
            for point in points:
                line = {"task": curves.task, "n": curves.n, "arm": name, **point.model_dump()}
                for seed, accuracy in zip(results.seeds, point.by_seed, strict=True):
                    yield line | {"seed": seed, "accuracy": accuracy}
