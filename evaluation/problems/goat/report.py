"""The report of a Goat experiment."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from evaluation.problems.arithmetic import plots, tables
from evaluation.problems.arithmetic.analysis import Arms, Results, analyse
from evaluation.problems.arithmetic.report import publish
from evaluation.rendering import Document, Plot, Table
from evaluation.rendering.cells import ROUGH_POINTS, count
from numerologic_core.problems.goat.checker import SURPLUS, UNFINISHED
from numerologic_core.problems.goat.examples import GRID
from numerologic_core.problems.goat.solver import Kind

# Goat-7B's exact match in Table 3 of arXiv:2305.14201, in the order of `GRID`.
_PAPER = (
    *(100, 100, 99.4, 98.3, 98.1, 97.8, 97.1, 97.6),
    *(100, 100, 99.7, 98.6, 98.4, 96.8, 95.8, 96.3),
    *(100, 100, 97.8, 96.9, 96.7, 99.7, 88.1, 96.8),
    *(100, 100, 99.5, 99.0, 96.5, 99.0, 94.1, 89.3),
)
PAPER = {shape: value / 100 for shape, value in zip(GRID, _PAPER, strict=True)}

_BIG_BENCH = re.compile(r"([1-5])_digit_(add|sub|mul|div)(?:ition|traction|tiplication|ision)")


def _published(task: str) -> float | None:
    match = _BIG_BENCH.fullmatch(task)
    return PAPER.get(f"{match[2]}-{match[1]}" if match else task)


def report(model: str, datasets: Sequence[Arms], out: Path) -> Document:
    """Write a Goat experiment's report to `out`, in place of any there, and return it."""
    results = analyse(model, datasets)
    main = [_grid(results, "accuracy"), _grid(results, "digit_match"), _faults(results)]
    further = tables.comparisons(results, "Arm")
    caption = "Exact match by shape, with 95% intervals."
    plot = Plot("shapes", caption, lambda: plots.by_task(results))
    return publish("Goat report", results, datasets, out, main, further, [plot])


def _grid(results: Results, measure: str) -> Table:
    rows = [[row.label, *tables.by_arm(row, results.arms, measure)] for row in results.tasks]
    header, note = ["Shape", "n", *results.arms], ""
    groups = [row.operation for row in results.tasks]
    if measure == "digit_match":
        note = "One minus the character error rate of the final answer."
        return Table("digits", "Digit match (%)", header, rows, note, groups)
    if any(row.seen for row in results.tasks):
        note = "Seen: too few problems have this shape to keep its tests out of training."
    paper = [_published(row.task) for row in results.tasks]
    if any(paper):
        header.append("Paper")
        note += (
            " Paper: Goat-7B, after a million mixed examples with full chains; not measured here."
        )
        for cells, value in zip(rows, paper, strict=True):
            cells.append(ROUGH_POINTS.plain(value))
    if any(row.task == "div-12x6" for row in results.tasks):
        note += " About two in five of div-12x6 have a quotient of 7 digits; the paper's mix has 6."
    return Table("exact", "Exact match (%) of the final answer", header, rows, note.strip(), groups)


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
    header = ["Arm", "Asked", *kinds]
    return Table("faults", "Wrong answers, by their first wrong step", header, rows, note)
