"""Results as CSV, in which no text can be taken for a formula."""

import csv
import io
import re
from numbers import Number

from evaluation.rendering.cells import MISSING, Cell
from evaluation.rendering.document import CsvFile, Table

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # All but the line feed.
# A spreadsheet that splits at semicolons or tabs does not see our quotation marks. It begins a new
# cell after each semicolon and line break of a text, and takes quotation marks there for its own.
_BEFORE_FORMULA = re.compile(r'(?:^|(?<=[;\n]))(?=(?:[^\S\n]|")*[-=+@－＝＋＠])')


def _field(value: object) -> object:
    """Return a cell without control characters, and with an apostrophe before any formula."""
    if value is MISSING or value is None:
        return None
    if isinstance(value, Number):
        return value
    if isinstance(value, Cell) and re.fullmatch(r"[-+]?[\d,.]+", value):
        return value.replace(",", "")
    text = re.sub(r"\r\n?", "\n", str(value))
    text = _CONTROL.sub(lambda control: " " if control[0].isspace() else "", text)
    return _BEFORE_FORMULA.sub("'", text)


def from_table(table: Table) -> CsvFile:
    """Return a table as a CSV file, rounded as it is printed."""
    lines = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    return CsvFile(table.key, table.header, lines)


def render(file: CsvFile) -> str:
    """Return the file's text. All text is quoted, for readers that split at several separators."""
    out = io.StringIO()
    rows = [file.columns, *(map(line.get, file.columns) for line in file.lines)]
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_field, row) for row in rows)
    return out.getvalue()
