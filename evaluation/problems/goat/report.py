"""The report of a Goat experiment."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from evaluation.problems.arithmetic import tables
from evaluation.problems.arithmetic.analysis import Arms, Results, analyse
from evaluation.problems.arithmetic.report import Plot, publish
from evaluation.report.figures import MISSING, ROUGH_POINTS, count
from evaluation.report.tables import Table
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


def report(model: str, datasets: Sequence[Arms], out: Path) -> Results:
    """Print the tables and write them to `out`, in place of an earlier report there."""
    results = analyse(model, datasets)
    shown = [_faults(results), _grid(results, "digit_match"), _grid(results, "accuracy")]
    filed = [tables.accuracy_table(results, "Arm"), tables.difference_table(results, "Arm")]
    filed.append(tables.lead_table(results, "Arm"))

    def draw() -> dict[str, bytes]:
        from evaluation.problems.goat.plot import by_shape  # matplotlib takes a second to import.

        return by_shape(results)

    plot = Plot("shapes", "Exact match by shape, with 95% intervals.", draw)
    publish(results, datasets, out, title="Goat report", shown=shown, filed=filed, plots=[plot])
    return results


def _grid(results: Results, measure: str) -> Table:
    rows = [
        [
            f"{row.task}{' (seen)' * row.seen}",
            count(row.n),
            *(
                ROUGH_POINTS.plain(getattr(row.scores[arm], measure))
                if arm in row.scores
                else MISSING
                for arm in results.arms
            ),
        ]
        for row in results.tasks
    ]
    header = ["Shape", "n", *results.arms]
    kinds = [row.task.partition("-")[0] for row in results.tasks]
    rules = {place for place in range(1, len(rows)) if kinds[place] != kinds[place - 1]}
    if measure == "digit_match":
        note = "One minus the character error rate of the final answer."
        return Table("digits", "Digit match (%)", header, rows, note, rules)
    note = "Seen: too few problems have this shape to keep its tests out of training. "
    note *= any(row.seen for row in results.tasks)
    paper = [_published(row.task) for row in results.tasks]
    if any(paper):
        header.append("Paper")
        note += (
            "Paper: Goat-7B, after a million mixed examples with full chains; not measured here."
        )
        for cells, value in zip(rows, paper, strict=True):
            cells.append(ROUGH_POINTS.plain(value))
    if any(row.task == "div-12x6" for row in results.tasks):
        note += " About two in five of div-12x6 have a quotient of 7 digits; the paper's mix has 6."
    return Table("exact", "Exact match (%) of the final answer", header, rows, note.strip(), rules)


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
    return Table(
        "faults", "Wrong answers, by their first wrong step", ["Arm", "Asked", *kinds], rows, note
    )
