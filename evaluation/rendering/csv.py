"""Results as CSV, in which no text can be taken for a formula."""

import csv
import io
import re

from evaluation.rendering.cells import MISSING, Cell
from evaluation.rendering.document import CsvFile, Table


def _field(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if value is MISSING:
        return None
    if isinstance(value, Cell) and re.fullmatch(r"[-+]?[\d,.]+", value):
        return value.replace(",", "")
    if isinstance(value, str) and re.match(r"[\t\r]|\s*[-=+@]", value):
        return f"'{value}"
    return value


def from_table(table: Table) -> CsvFile:
    """Return a table as a CSV file, rounded as it is printed."""
    lines = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    return CsvFile(table.key, table.header, lines)


def render(file: CsvFile) -> str:
    """Return the file's text."""
    out = io.StringIO()
    rows = [file.columns, *(map(line.get, file.columns) for line in file.lines)]
    csv.writer(out).writerows(map(_field, row) for row in rows)
    return out.getvalue()
