"""The results on generated problems as tables."""

from collections.abc import Iterator, Sequence

from evaluation.problems.arithmetic import comparisons
from evaluation.problems.arithmetic.analysis import Results, Row
from evaluation.problems.arithmetic.comparisons import Outcome
from evaluation.problems.arithmetic.paper import TABLES
from evaluation.rendering import Cell, Table
from evaluation.rendering.cells import (
    MISSING,
    POINTS,
    ROUGH_POINTS,
    count,
    difference_note,
    p_value,
)

_TEST = ["Difference", "95% interval", "p", "Adjusted p"]


def main_table(results: Results, arm: str) -> Table:
    """Return each arm's score on each task, with its difference from the first arm.

    `arm` is the heading of the column of arms, such as `Format`.
    """

    def cell(row: Row, name: str) -> Cell:
        score = row.scores.get(name)
        return ROUGH_POINTS.with_difference(score.accuracy, score.difference) if score else MISSING

    columns = results.headline
    rows = [[name, *(cell(row, name) for row in columns)] for name in results.arms]
    notes = [difference_note(results.arms[0])] if len(results.arms) > 1 else []
    if results.operations:
        notes.append("A column pools the tasks of one operation.")
        if any(row.seen for row in results.tasks):
            notes.append("Tasks seen in training are left out where it has others.")
    sizes = dict.fromkeys(map(count, (min(row.n for row in columns), max(r.n for r in columns))))
    notes.append(f"Problems in a column: {' to '.join(sizes)}.")
    header = [arm, *(row.label for row in columns)]
    return Table("main", "Exact match (%)", header, rows, " ".join(notes))


def accuracy_table(results: Results, arm: str) -> Table:
    """Return each arm's score on each task with its own interval, and its miscounts."""
    several, plain = len(results.seeds) > 1, ROUGH_POINTS.plain
    header = ["Task", arm, "Problems", "Exact match", "95% interval"]
    note = "Intervals cover the choice of problems, and not that of a seed."
    if several:
        header.append("Worst, best seed")
        note = f"Intervals cover the choice of problems and of the {len(results.seeds)} seeds."
    note += " Miscounts: the share of the numbers written that have a wrong or malformed count."
    rows = []
    for row in results.tasks:
        for name, score in row.scores.items():
            cells = [plain(score.accuracy), Cell(f"[{plain(score.low)}, {plain(score.high)}]")]
            if several:
                cells.append(Cell(f"{plain(min(score.by_seed))}, {plain(max(score.by_seed))}"))
            rows.append([row.label, name, count(row.n), *cells, POINTS.plain(score.wrong_counts)])
    title, groups = "Exact match (%) with its intervals", [cells[0] for cells in rows]
    return Table("accuracy", title, [*header, "Miscounts"], rows, note, groups, text_columns=2)


def _test_cells(outcome: Outcome) -> list[Cell]:
    each = outcome.difference
    size = ROUGH_POINTS.signed(each.difference), ROUGH_POINTS.interval(each.low, each.high)
    return [*size, p_value(each.p), p_value(outcome.adjusted_p)]


def _test_note(tests: int) -> str:
    note = "Paired by problem, and by seed where two arms share their seeds."
    return f"{note} Adjusted p allows for {tests} comparisons of this kind." if tests > 1 else note


def paired_tables(results: Results, arm: str) -> Iterator[Table]:
    """Yield a table for each pair of arms, and for LaTeX two that hold all the pairs."""
    for number, (outcomes, tests, pooled) in enumerate(comparisons.by_pair(results), 1):
        pair = outcomes[0].arm, outcomes[0].baseline
        yield Table(
            f"comparison-{number}",
            f"{' minus '.join(pair)}{' by operation' if pooled else ''}, in points",
            ["Operation" if pooled else "Task", "Problems", *pair, *_TEST],
            [[each.row.label, *by_arm(each.row, pair), *_test_cells(each)] for each in outcomes],
            _test_note(tests),
            comparison=outcomes[0].comparison,
        )
    first, last, noun = results.arms[0], results.arms[-1], arm.lower()
    gains = [(each.arm, each) for each in comparisons.against_first(results.tasks)]
    leads = [(each.baseline, each) for each in comparisons.leads_of_last(results.tasks)]
    for key, title, family in (
        ("differences", f"Each {noun} minus {first}, in points", gains),
        ("leads", f"{last} minus each other {noun}, in points", leads),
    ):
        rows = [
            [each.row.task, name, count(each.row.n), *_test_cells(each)] for name, each in family
        ]
        header = ["Task", arm, "Problems", *_TEST]
        yield Table(key, title, header, rows, _test_note(len(rows)), text_columns=2, printed=False)


def by_arm(row: Row, arms: Sequence[str], measure: str = "accuracy") -> list[Cell]:
    """Return a row's count of problems, and one measure of each arm in per cent."""
    cells = {arm: ROUGH_POINTS.plain(getattr(score, measure)) for arm, score in row.scores.items()}
    return [count(row.n), *(cells.get(arm, MISSING) for arm in arms)]


def length_table(results: Results) -> Table:
    """Return each arm's score by the number of digits in the operands."""
    rows = [[row.task, row.label, *by_arm(row, results.arms)] for row in results.lengths]
    header, note = ["Task", "Digits", "Problems", *results.arms], ""
    if any(row.seen for row in results.lengths):
        note = "Seen: training holds every problem of this shape. These count in no other table."
    groups = [row.task for row in results.lengths]
    title = "Exact match (%) by the operands' digits"
    return Table("lengths", title, header, rows, note, groups, text_columns=2)


def paper_table(number: int) -> Table:
    """Return one of the paper's tables, as it was published."""
    table = TABLES[number]
    rows = [[task, *(POINTS.plain(v / 100) for v in row)] for task, row in table.tasks.items()]
    title = f"The paper's Table {number}, not measured here: {table.model}"
    note = "Exact match (%) as published, and not of this experiment's model or seeds."
    return Table("paper", title, ["Task", *table.formats], rows, note)
