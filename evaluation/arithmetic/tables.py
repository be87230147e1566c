"""The arithmetic results as tables, and in a sentence."""

from collections.abc import Iterator

from evaluation.arithmetic.analysis import Results, Row, Score
from evaluation.arithmetic.paper import TABLES
from evaluation.report.figures import POINTS, ROUGH_POINTS, Figure, count, p_value
from evaluation.report.tables import Table
from evaluation.statistics import ALPHA, Difference


def _differences(results: Results) -> Iterator[tuple[Row, str, Score, Difference]]:
    for row in results.tasks:
        for name, score in row.scores.items():
            if score.difference:
                yield row, name, score, score.difference


def _noise(results: Results) -> str:
    if len(results.seeds) == 1:
        return "With one seed, intervals cover the choice of problems and leave out seed noise."
    return f"Intervals cover the choice of problems and of the {len(results.seeds)} seeds."


def accuracy_table(results: Results) -> Table:
    several, plain = len(results.seeds) > 1, ROUGH_POINTS.plain
    rows = [
        [
            row.task,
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
    header = ["Task", "Format", "n", "Exact", "95% interval", *["Seeds"] * several, "Miscounts"]
    note = f"{_noise(results)}{' Seeds: the worst and the best.' * several} "
    note += "Miscounts: the numbers written with a wrong or malformed count."
    rules = set(range(len(results.formats), len(rows), len(results.formats)))
    return Table("accuracy", "Exact match (%) on unseen problems", header, rows, note, rules)


def difference_table(results: Results) -> Table:
    rows = [
        [
            row.task,
            name,
            count(row.n),
            ROUGH_POINTS.signed(found.difference),
            ROUGH_POINTS.interval(found),
            p_value(found.p),
            p_value(score.p_holm),
        ]
        for row, name, score, found in _differences(results)
    ]
    header = ["Task", "Format", "n", "Difference", "95% interval", "p", "Holm"]
    title = f"Each format minus {results.formats[0]}, in points"
    note = "Paired by problem and seed. Holm: p adjusted over the rows of this table."
    return Table("differences", title, header, rows, note)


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
    header = ["Task", "Digits", "n", *results.formats]
    note = "Seen: training holds every problem of this shape. These count in no other table."
    note *= any(row.seen for row in results.lengths)
    rules = {place for place in range(1, len(rows)) if rows[place][0] != rows[place - 1][0]}
    return Table("lengths", "Exact match (%) by the operands' digits", header, rows, note, rules)


def paper_table(number: int) -> Table:
    table = TABLES[number]
    rows = [
        [task, *(POINTS.plain(value / 100) for value in values)]
        for task, values in table.tasks.items()
    ]
    title = f"The paper's Table {number}, not measured here: {table.model}"
    return Table("paper", title, ["Task", *table.formats], rows)


def verdict(results: Results) -> str:
    """Which differences hold after Holm's adjustment."""
    found: dict[str, list[str]] = {"better": [], "worse": []}
    compared = list(_differences(results))
    for row, name, score, difference in compared:
        if score.p_holm is not None and score.p_holm < ALPHA:
            size = ROUGH_POINTS.signed(difference.difference)
            side = "better" if difference.difference > 0 else "worse"
            found[side].append(f"{name} on {row.task} ({size})")
    first = results.formats[0]
    sentences = [
        f"{side.capitalize()} than {first}: {', '.join(found[side])}."
        for side in found
        if found[side]
    ]
    if not sentences:
        sentences.append(f"No difference from {first} is larger than the noise.")
    elif sum(map(len, found.values())) < len(compared):
        sentences.append("The other differences are within the noise.")
    if len(results.seeds) == 1:
        sentences.append("This holds for one seed; another may rank the formats otherwise.")
    return " ".join(sentences)
