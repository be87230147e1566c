"""The arithmetic results as tables, and in a sentence."""

from collections.abc import Sequence

from evaluation.problems.arithmetic.analysis import Results, Row, differences
from evaluation.problems.arithmetic.paper import TABLES
from evaluation.rendering import Cell, Table
from evaluation.rendering.cells import MISSING, POINTS, ROUGH_POINTS, count, p_value
from evaluation.statistics import ALPHA, holm

_NAMED_IN_VERDICT = 6


def _accuracy_table(results: Results, arm: str) -> Table:
    several, plain = len(results.seeds) > 1, ROUGH_POINTS.plain
    header = ["Task", arm, "n", "Exact", "95% interval"]
    note = "With one seed, intervals cover the choice of problems and leave out seed noise."
    if several:
        header.append("Seeds")
        note = f"Intervals cover the choice of problems and of the {len(results.seeds)} seeds."
        note += " Seeds: the worst and the best."
    note += " Miscounts: the numbers written with a wrong or malformed count."
    rows = []
    for row in results.tasks:
        for name, score in row.scores.items():
            cells = [plain(score.accuracy), Cell(f"[{plain(score.low)}, {plain(score.high)}]")]
            if several:
                cells.append(Cell(f"{plain(min(score.by_seed))}, {plain(max(score.by_seed))}"))
            rows.append([row.label, name, count(row.n), *cells, POINTS.plain(score.wrong_counts)])
    groups = [cells[0] for cells in rows]
    return Table("accuracy", "Exact match (%)", [*header, "Miscounts"], rows, note, groups)


def _paired_table(results: Results, key: str, title: str, arm: str, field: str) -> Table:
    comparisons = differences(results.tasks, field)
    adjusted = holm([each.p for _, _, each in comparisons])
    rows = []
    for (row, name, each), p_holm in zip(comparisons, adjusted, strict=True):
        size = ROUGH_POINTS.signed(each.difference), ROUGH_POINTS.interval(each.low, each.high)
        rows.append([row.task, name, count(row.n), *size, p_value(each.p), p_value(p_holm)])
    header = ["Task", arm, "n", "Difference", "95% interval", "p", "Holm"]
    note = "Paired by problem and seed. Holm: p adjusted over the rows of this table."
    return Table(key, f"{title}, in points", header, rows, note)


def comparisons(results: Results, arm: str) -> list[Table]:
    """Return three tables: each arm's score, its gain over the first, and the last one's lead.

    `arm` is the heading of the column of arms, such as `Format`.
    """
    first, last, noun = results.arms[0], results.arms[-1], arm.lower()
    return [
        _accuracy_table(results, arm),
        _paired_table(results, "differences", f"Each {noun} minus {first}", arm, "difference"),
        _paired_table(results, "leads", f"{last} minus each other {noun}", arm, "lead_of_last"),
    ]


def by_arm(row: Row, arms: Sequence[str], measure: str = "accuracy") -> list[Cell]:
    """Return a row's count of problems, and one measure of each arm in per cent."""
    cells = {arm: ROUGH_POINTS.plain(getattr(score, measure)) for arm, score in row.scores.items()}
    return [count(row.n), *(cells.get(arm, MISSING) for arm in arms)]


def length_table(results: Results) -> Table:
    """Return each arm's score by the number of digits in the operands."""
    rows = [[row.task, row.label, *by_arm(row, results.arms)] for row in results.lengths]
    header, note = ["Task", "Digits", "n", *results.arms], ""
    if any(row.seen for row in results.lengths):
        note = "Seen: training holds every problem of this shape. These count in no other table."
    groups = [row.task for row in results.lengths]
    return Table("lengths", "Exact match (%) by the operands' digits", header, rows, note, groups)


def paper_table(number: int) -> Table:
    """Return one of the paper's tables, as it was published."""
    table = TABLES[number]
    rows = [[task, *(POINTS.plain(v / 100) for v in row)] for task, row in table.tasks.items()]
    title = f"The paper's Table {number}, not measured here: {table.model}"
    return Table("paper", title, ["Task", *table.formats], rows)


def verdict(results: Results) -> str:
    """Say which differences hold after Holm's adjustment. With one arm there is nothing to say."""
    compared = differences(results.tasks)
    if not compared:
        return ""
    first, sentences = results.arms[0], []
    sides: dict[str, list[str]] = {"Better": [], "Worse": []}
    for row, name, each in compared:
        if (p := row.scores[name].p_holm) is not None and p < ALPHA:
            size = ROUGH_POINTS.signed(each.difference)
            sides["Better" if each.difference > 0 else "Worse"] += [
                f"{name} on {row.task} ({size})"
            ]
    for side, names in sides.items():
        if len(names) > _NAMED_IN_VERDICT:
            names = [*names[:_NAMED_IN_VERDICT], f"and {len(names) - _NAMED_IN_VERDICT} more"]
        if names:
            sentences.append(f"{side} than {first}: {', '.join(names)}.")
    if not sentences:
        sentences.append(f"No difference from {first} is larger than the noise.")
    elif sum(map(len, sides.values())) < len(compared):
        sentences.append("The other differences are within the noise.")
    if len(results.seeds) == 1:
        sentences.append("This holds for one seed; another may rank them otherwise.")
    return " ".join(sentences)
