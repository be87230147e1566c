"""The report's CSV files: unrounded, with a line for each slice and comparison."""

from collections.abc import Iterable, Iterator, Sequence

from evaluation.rendering import CsvFile
from evaluation.report.presenting.flips import Flip
from evaluation.report.results import Compared, Pair, Results, Row
from numerologic_core.mmlu import LETTERS

_COMPARED = [name for name in Compared.model_fields if name not in ("n", "mcnemar_by_seed")]
_COLUMNS = ["n", *_COMPARED[:2], "model_score", "baseline_score", *_COMPARED[2:]]


def _lines(rows: Iterable[tuple[str, Row]]) -> Iterator[dict[str, object]]:
    for key, row in rows:
        line = {"key": key, **dict(row)}
        for difference in row.differences:
            model_score, baseline_score = (
                row.scores.get(difference.model),
                row.scores.get(difference.baseline),
            )
            yield (
                line
                | dict(difference)
                | {"model_score": model_score, "baseline_score": baseline_score}
            )
        compared = {
            name
            for difference in row.differences
            for name in (difference.model, difference.baseline)
        }
        for name in row.scores:
            if name not in compared:
                yield line | {"model": name, "model_score": row.scores[name]}
        if not row.scores and not row.differences:
            yield line


def files(results: Results, flips: Sequence[tuple[Pair, list[Flip]]]) -> Iterator[CsvFile]:
    """Yield a file for each kind of result that the report has."""
    for name in (
        "slices",
        "contrasts",
        "subjects",
        "seeds",
        "heldout",
        "heldout_by_source",
        "tasks",
        *results.added,
    ):
        if rows := results.rows(name):
            columns = ["key", "label", "group", *_COLUMNS]
            if any(row.chance is not None for row in rows.values()):
                columns.append("chance")
            yield CsvFile(name, columns, [*_lines(rows.items())])
    if overall := [
        (key, results.overall(measure).model_copy(update={"label": measure.label}))
        for key, measure in results.measures.items()
    ]:
        yield CsvFile("measures", ["key", "label", *_COLUMNS], [*_lines(overall)])
    if results.milestones:
        points = [(key, row) for key, rows in results.milestones.items() for row in rows]
        yield CsvFile("milestones", ["key", "tokens", *_COLUMNS], [*_lines(points)])
    if flips:
        lines = [
            dict(pair) | vars(flip) | dict(zip(LETTERS, flip.choices, strict=True))
            for pair, pair_flips in flips
            for flip in pair_flips
        ]
        yield CsvFile(
            "flips", ["model", "baseline", *[*Flip.__annotations__][:-1], *LETTERS], lines
        )
