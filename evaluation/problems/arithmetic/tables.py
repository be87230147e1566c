"""The arithmetic results as tables, and in a sentence."""

from collections.abc import Iterator, Sequence

from evaluation.problems.arithmetic.analysis import Results, Row, Score
from evaluation.problems.arithmetic.paper import TABLES
from evaluation.report.figures import POINTS, ROUGH_POINTS, Figure, count, p_value
from evaluation.report.tables import Table
from evaluation.statistics import ALPHA, Difference, holm


def _differences(results: Results) -> Iterator[tuple[Row, str, Score, Difference]]:
    for row in results.tasks:
        for name, score in row.scores.items():
            if score.difference:
                yield row, name, score, score.difference


def _rules(rows: list[list[str]]) -> set[int]:
    return {place for place in range(1, len(rows)) if rows[place][0] != rows[place - 1][0]}


def _noise(results: Results) -> str:
    if len(results.seeds) < 2:
        return "With one seed, intervals cover the choice of problems and leave out seed noise."
    return f"Intervals cover the choice of problems and of the {len(results.seeds)} seeds."


def accuracy_table(results: Results, arm: str) -> Table:
    several, plain = len(results.seeds) > 1, ROUGH_POINTS.plain
    rows = [
        [
            f"{row.task}{' (seen)' * row.seen}",
            name,
            count(row.n),
            plain(score.accuracy),
            Figure(f"[{plain(score.low)}, {plain(score.high)}]"),
            *[Figure(f"{plain(min(score.by_seed))}, {plain(max(score.by_seed))}")] * several,
            POINTS.plain(score.wrong_counts),
        ]
        for row in results.tasks
        for name, score in row.scores.items()
    ]
    header = ["Task", arm, "n", "Exact", "95% interval", *["Seeds"] * several, "Miscounts"]
    note = f"{_noise(results)}{' Seeds: the worst and the best.' * several} "
    note += "Miscounts: the numbers written with a wrong or malformed count."
    rules = _rules(rows)
    return Table("accuracy", "Exact match (%)", header, rows, note, rules)


def _paired(key: str, title: str, arm: str, found: Sequence[tuple[Row, str, Difference]]) -> Table:
    adjusted = holm([1.0 if each.p is None else each.p for _, _, each in found])
    rows = [
        [
            row.task,
            name,
            count(row.n),
            ROUGH_POINTS.signed(each.difference),
            ROUGH_POINTS.interval(each),
            p_value(each.p),
            p_value(p_holm),
        ]
        for (row, name, each), p_holm in zip(found, adjusted, strict=True)
    ]
    header = ["Task", arm, "n", "Difference", "95% interval", "p", "Holm"]
    note = "Paired by problem and seed. Holm: p adjusted over the rows of this table."
    return Table(key, title, header, rows, note)


def difference_table(results: Results, arm: str) -> Table:
    found = [(row, name, each) for row, name, _, each in _differences(results)]
    title = f"Each {arm.lower()} minus {results.arms[0]}, in points"
    return _paired("differences", title, arm, found)


def lead_table(results: Results, arm: str) -> Table:
    """The last arm against its variants and controls."""
    found = [
        (row, name, score.lead_of_last)
        for row in results.tasks
        for name, score in row.scores.items()
        if score.lead_of_last
    ]
    title = f"{results.arms[-1]} minus each other {arm.lower()}, in points"
    return _paired("leads", title, arm, found)


def length_table(results: Results) -> Table:
    rows = [
        [
            row.task,
            f"{row.length}{' (seen)' * row.seen}",
            count(row.n),
            *(ROUGH_POINTS.plain(score.accuracy) for score in row.scores.values()),
        ]
        for row in results.lengths
    ]
    header = ["Task", "Digits", "n", *results.arms]
    note = "Seen: training holds every problem of this shape. These count in no other table."
    note *= any(row.seen for row in results.lengths)
    rules = _rules(rows)
    return Table("lengths", "Exact match (%) by the operands' digits", header, rows, note, rules)


def paper_table(number: int) -> Table:
    table = TABLES[number]
    rows = [
        [task, *(POINTS.plain(value / 100) for value in values)]
        for task, values in table.tasks.items()
    ]
    title = f"The paper's Table {number}, not measured here: {table.model}"
    return Table("paper", title, ["Task", *table.formats], rows)


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + f", and {len(names) - 6} more" * (len(names) > 6)


def verdict(results: Results) -> str:
    """Which differences hold after Holm's adjustment."""
    found: dict[str, list[str]] = {"better": [], "worse": []}
    compared = list(_differences(results))
    for row, name, score, difference in compared:
        if score.p_holm is not None and score.p_holm < ALPHA:
            size = ROUGH_POINTS.signed(difference.difference)
            side = "better" if difference.difference > 0 else "worse"
            found[side].append(f"{name} on {row.task} ({size})")
    if not compared:
        return ""
    first = results.arms[0]
    sentences = [
        f"{side.capitalize()} than {first}: {_some(found[side])}." for side in found if found[side]
    ]
    if not sentences:
        sentences.append(f"No difference from {first} is larger than the noise.")
    elif sum(map(len, found.values())) < len(compared):
        sentences.append("The other differences are within the noise.")
    if len(results.seeds) == 1:
        sentences.append("This holds for one seed; another may rank them otherwise.")
    return " ".join(sentences)
