"""The report of a Goat experiment."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from evaluation.problems.arithmetic import plots, tables
from evaluation.problems.arithmetic.analysis import BIG_BENCH, Arms, Results, Run, analyse
from evaluation.problems.arithmetic.report import publish
from evaluation.rendering import Document, Plot, Section, Table
from evaluation.rendering.cells import ROUGH_POINTS, count
from numerologic_core.problems.goat.checker import SURPLUS, UNFINISHED
from numerologic_core.problems.goat.examples import CUE, GRID
from numerologic_core.problems.goat.solver import Kind

# Goat-7B's exact match in Table 3 of arXiv:2305.14201, in the order of `GRID`.
_PAPER = (
    *(100, 100, 99.4, 98.3, 98.1, 97.8, 97.1, 97.6),
    *(100, 100, 99.7, 98.6, 98.4, 96.8, 95.8, 96.3),
    *(100, 100, 97.8, 96.9, 96.7, 99.7, 88.1, 96.8),
    *(100, 100, 99.5, 99.0, 96.5, 99.0, 94.1, 89.3),
)
PAPER = {shape: value / 100 for shape, value in zip(GRID, _PAPER, strict=True)}


def _published(task: str) -> float | None:
    match = BIG_BENCH.fullmatch(task)
    return PAPER.get(f"{match[2]}-{match[1]}" if match else task)


def report(model: str, datasets: Sequence[Arms], out: Path) -> Document:
    """Write a Goat experiment's report to `out`, in place of any there, and return it."""
    results = analyse(model, datasets)
    runs = {arm: runs[0] for arms in datasets for arm, runs in arms.items()}
    caption = "Exact match by shape, with 95% intervals."
    plot = Plot("shapes", caption, lambda: plots.by_task(results))
    note = "One minus the character error rate of the final answer."
    digits = _grid(results, "digit_match", "digits", "Digit match (%)", note)
    faults = [table] if (table := _faults(results)).rows else []
    sections = [
        Section("shapes", "By shape", [plot, _exact(results, _like_the_paper(runs)), digits]),
        Section("faults", "Wrong steps", faults),
    ]
    shots = _shots(runs.values())
    return publish(
        "Goat report", results, datasets, out, sections, printed=faults, arm="Arm", shots=shots
    )


def _shots(runs: Iterable[Run]) -> str:
    """Say how many worked examples stood before a problem."""
    shots = {str(run.column("prompt")[0]).count(CUE) - 1 for run in runs}
    words = [f"{number}-shot" for number in sorted(shots)]
    if len(words) == 1:
        return words[0]
    return f"{words[0]} unless an arm is named {' or '.join(words[1:])}"


def _like_the_paper(runs: Mapping[str, Run]) -> str | None:
    """Return the arm beside which the paper's figures stand. It measured plain numbers alone."""
    plain = [arm for arm, run in runs.items() if run.final.model.format == "plain"]
    tuned = [arm for arm in plain if runs[arm].final.model.trained]
    return next(iter(tuned or plain), None)


def _grid(results: Results, measure: str, key: str, title: str, note: str) -> Table:
    rows = [[row.label, *tables.by_arm(row, results.arms, measure)] for row in results.tasks]
    groups = [row.operation for row in results.tasks]
    return Table(key, title, ["Shape", "Problems", *results.arms], rows, note, groups)


def _exact(results: Results, beside: str | None) -> Table:
    """Return exact match by shape, with the paper's figures after the arm `beside`, if any."""
    table = _grid(results, "accuracy", "exact", "Exact match (%) of the final answer", "")
    notes = []
    if any(row.seen for row in results.tasks):
        notes.append("Seen: too few problems have this shape to keep its tests out of training.")
    paper = [_published(row.task) for row in results.tasks]
    if beside is not None and any(paper):
        index = len(table.header) - len(results.arms) + results.arms.index(beside) + 1
        column = ["Paper", *map(ROUGH_POINTS.plain, paper)]
        lines = zip([table.header, *table.rows], column, strict=True)
        table.header, *table.rows = ([*row[:index], cell, *row[index:]] for row, cell in lines)
        notes.append(
            "Paper: Goat-7B with plain numbers, after a million mixed examples with full chains; "
            "not measured here."
        )
    if any(row.task == "div-12x6" for row in results.tasks):
        notes.append(
            "About two in five of div-12x6 have a quotient of 7 digits; the paper's mix has 6."
        )
    return replace(table, note=" ".join(notes))


def _faults(results: Results) -> Table:
    tallies: dict[str, Counter[str]] = {arm: Counter() for arm in results.arms}
    asked: Counter[str] = Counter()
    for row in results.tasks:
        for arm, score in row.scores.items():
            tallies[arm].update(score.faults)
            asked[arm] += row.n * len(score.by_seed)
    kinds = (*get_args(Kind), UNFINISHED, SURPLUS)
    kinds = tuple(kind for kind in kinds if any(tally[kind] for tally in tallies.values()))
    rows = [
        [arm, count(asked[arm]), *(count(tally[k]) for k in kinds)]
        for arm, tally in tallies.items()
        if tally
    ]
    note = "Summed over an arm's shapes and seeds. report.json has them by shape."
    header = ["Arm", "Asked", *map(str.capitalize, kinds)]
    return Table("faults", "Wrong answers, by their first wrong step", header, rows, note)
