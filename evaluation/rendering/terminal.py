"""A document in the terminal: detail first, so that the verdict is what stays on the screen."""

import math
import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from evaluation.rendering.cells import Cell, plural
from evaluation.rendering.document import Document, Paragraph, Table
from numerologic_core.console import FILE_WIDTH, note, printable, table_text

_GAP = 2  # Between two columns.
_NARROWEST_HEADING = 11
_WIDEST_TEXT = 48
_SCREEN_LINES = 68  # With the two that point to the page, a summary fills 70.


def _text_width() -> int:
    return min(max(shutil.get_terminal_size().columns, 40), 100)


def _table_width() -> int:
    """Return the room for a table. One on its way to a file is seldom continued below."""
    return min(shutil.get_terminal_size(fallback=(FILE_WIDTH, 0)).columns, FILE_WIDTH)


def _lines(text: str, prefix: str = "") -> list[str]:
    indent = " " * len(prefix)
    wrapper = textwrap.TextWrapper(_text_width(), prefix, indent, break_on_hyphens=False)
    # A line never ends inside "p = 0.04": textwrap does not break at a no-break space.
    glued = re.sub(" ([=<]) ", "\xa0\\1\xa0", printable(text))
    return [line.replace("\xa0", " ") for line in wrapper.wrap(glued)]


def _width(cells: Sequence[str]) -> int:
    return max((cell_len(line) for cell in cells for line in cell.split("\n")), default=0)


def _wrapped(heading: str, cells: Sequence[str], narrowest: int) -> list[str]:
    """Return a column with its long texts wrapped, and its heading wrapped to their width."""
    cells = [
        cell if isinstance(cell, Cell) else textwrap.fill(printable(cell), _WIDEST_TEXT)
        for cell in cells
    ]
    width = max(_width(cells), narrowest)
    lines = textwrap.wrap(printable(heading), width, break_long_words=False, break_on_hyphens=False)
    return ["\n".join(lines), *cells]


def _side_by_side(labels: list[list[str]], columns: list[list[str]]) -> Iterator[list[list[str]]]:
    """Yield as many columns at a time as fit the screen, each time after the labels."""
    part: list[list[str]] = []
    for column in columns:
        width = sum(_width(each) + _GAP for each in (*labels, *part, column)) - _GAP
        if part and width > _table_width():
            yield labels + part
            part = []
        part.append(column)
    yield labels + part


def _parts(table: Table, narrowest: int) -> list[list[list[str]]]:
    """Return a table's columns in parts that fit the screen, with headings at least this wide."""
    by_column = zip(table.header, *table.rows, strict=True)
    columns = [_wrapped(heading, cells, narrowest) for heading, *cells in by_column]
    return list(_side_by_side(columns[: table.text_columns], columns[table.text_columns :]))


def _table_lines(table: Table) -> list[str]:
    """Lay out a table and its note. One that is too wide is continued below."""
    roomy, tight = (_parts(table, narrowest) for narrowest in (_NARROWEST_HEADING, 1))
    lines = _lines(table.title)
    for part in tight if len(tight) < len(roomy) else roomy:
        header, *rows = zip(*part, strict=True)
        lines += [*table_text(header, rows, table.text_columns).splitlines(), ""]
    return [*lines[:-1], *_lines(table.note), ""]


def _note_lines(notes: Sequence[str], room: float) -> list[str]:
    """Lay out as many notes as fit in `room` lines, and count the others."""
    each = [_lines(text, "- ") for text in notes]
    shown = len(each)
    while shown > 1 and sum(map(len, each[:shown])) + (shown < len(each)) >= room:
        shown -= 1
    if shown < len(each):
        each[shown:] = [_lines(f"{plural(len(each) - shown, 'more note')} on the page.", "- ")]
    return [*(line for lines in each for line in lines), ""] if each else []


def show_table(table: Table) -> None:
    """Print one table and its note."""
    print(*_table_lines(table), sep="\n", flush=True)


def show(document: Document, *, everything: bool = False) -> None:
    """Print a document's summary, or all its tables and findings, and then its verdict."""
    lines = [*_lines(document.subtitle), ""]
    for block in document.blocks if everything else document.summary:
        if isinstance(block, Table) and block.printed:
            lines += _table_lines(block)
        elif isinstance(block, Paragraph):
            lines += [*_lines(block.text), ""]
    if everything and document.legend:
        lines += [*_lines(document.legend), ""]
    verdict = _lines(document.verdict, "Verdict: ")
    room = _SCREEN_LINES - len(lines) - len(verdict)
    lines += _note_lines(document.notes, math.inf if everything else room)
    print(*lines, *verdict, sep="\n", flush=True)
    note(f"\nAll tables and plots: {document.location}/{document.stem}.html")
