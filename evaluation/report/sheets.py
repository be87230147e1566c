"""The results as CSV, unrounded, with a line for each slice and comparison."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from evaluation.report.flips import Flip
from evaluation.report.results import Compared, Pair, Results, Row
from evaluation.report.wording import LETTERS

_COMPARED = [name for name in Compared.model_fields if name not in ("n", "mcnemar_by_seed")]
_COLUMNS = ["key", "label", "group", "n", *_COMPARED[:2], "model_score", "baseline_score"]
_COLUMNS += _COMPARED[2:]
_FLIP_COLUMNS = ["model", "baseline", *list(Flip.__annotations__)[:-1], *LETTERS]


def _as_text(cell: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    if isinstance(cell, str) and (cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in tuple("\t\r")):
        return f"'{cell}"
    return cell


def csv_text(columns: Sequence[str], lines: Iterable[dict[str, object]]) -> str:
    out = io.StringIO()
    writer = csv.DictWriter(out, columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({key: _as_text(cell) for key, cell in line.items()} for line in lines)
    return out.getvalue()


def _lines(rows: Iterable[tuple[str, Row]]) -> Iterator[dict[str, object]]:
    for key, row in rows:
        line: dict[str, object] = {
            "key": key,
            "label": row.label,
            "group": row.group,
            "n": row.n,
            "tokens": row.tokens,
        }
        for found in row.differences:
            scores = row.scores.get(found.model), row.scores.get(found.baseline)
            yield (
                line | found.model_dump() | {"model_score": scores[0], "baseline_score": scores[1]}
            )
        compared = {name for found in row.differences for name in (found.model, found.baseline)}
        for name in row.scores:
            if name not in compared:
                yield line | {"model": name, "model_score": row.scores[name]}
        if not row.scores and not row.differences:
            yield line


def sheets(results: Results, flips: Sequence[tuple[Pair, list[Flip]]]) -> dict[str, str]:
    """Each file's text, by its name."""
    files = {
        f"{name}.csv": csv_text(_COLUMNS, _lines(rows.items()))
        for name in ("slices", "contrasts", "subjects", "seeds", "heldout", "tasks")
        if (rows := getattr(results, name))
    }
    if results.milestones:
        points = [(key, row) for key, rows in results.milestones.items() for row in rows]
        files["milestones.csv"] = csv_text(["key", "tokens", *_COLUMNS[3:]], _lines(points))
    if flips:
        lines = (
            pair.model_dump() | asdict(flip) | dict(zip(LETTERS, flip.choices, strict=True))
            for pair, found in flips
            for flip in found
        )
        files["flips.csv"] = csv_text(_FLIP_COLUMNS, lines)
    return files
