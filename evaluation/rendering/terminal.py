"""A document in the terminal: detail first, so that the verdict is what stays on the screen."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from evaluation.rendering.cells import Cell
from evaluation.rendering.document import Document, Paragraph, Table
from numerologic_core.console import note, print_table, printable

_GAP = 2  # Between two columns.
_NARROWEST_HEADING = 11
_WIDEST_TEXT = 48


def _screen_width() -> int:
    return min(max(shutil.get_terminal_size().columns, 40), 100)


def _say(text: str, prefix: str = "", end: str = "\n") -> None:
    indent = " " * len(prefix)
    wrapper = textwrap.TextWrapper(_screen_width(), prefix, indent, break_on_hyphens=False)
    # A line never ends inside "p = 0.04": textwrap does not break at a no-break space.
    glued = re.sub(" ([=<]) ", "\xa0\\1\xa0", printable(text))
    print(wrapper.fill(glued).replace("\xa0", " "), end=end, flush=True)


def _width(cells: Sequence[str]) -> int:
    return max((cell_len(line) for cell in cells for line in cell.split("\n")), default=0)


def _wrapped(heading: str, cells: Sequence[str]) -> list[str]:
    """Return a column with its long texts wrapped, and its heading wrapped to their width."""
    cells = [
        cell if isinstance(cell, Cell) else textwrap.fill(printable(cell), _WIDEST_TEXT)
        for cell in cells
    ]
    width = max(_width(cells), _NARROWEST_HEADING)
    lines = textwrap.wrap(printable(heading), width, break_long_words=False, break_on_hyphens=False)
    return ["\n".join(lines), *cells]


def _side_by_side(labels: list[list[str]], columns: list[list[str]]) -> Iterator[list[list[str]]]:
    """Yield as many columns at a time as fit the screen, each time after the labels."""
    part: list[list[str]] = []
    for column in columns:
        width = sum(_width(each) + _GAP for each in (*labels, *part, column)) - _GAP
        if part and width > _screen_width():
            yield labels + part
            part = []
        part.append(column)
    yield labels + part


def show_table(table: Table) -> None:
    """Print one table and its note. One that is too wide is continued below."""
    columns = [_wrapped(head, cells) for head, *cells in zip(table.header, *table.rows, strict=True)]
    _say(table.title)
    for part in _side_by_side(columns[: table.text_columns], columns[table.text_columns :]):
        header, *rows = zip(*part, strict=True)
        print_table("", header, rows, table.text_columns)
    if table.note:
        _say(table.note, end="\n\n")


def show(document: Document, *, everything: bool = False) -> None:
    """Print a document's summary, or all its tables and findings, and then its verdict."""
    _say(document.subtitle, end="\n\n")
    for block in document.blocks if everything else document.summary:
        if isinstance(block, Table) and block.printed:
            show_table(block)
        elif isinstance(block, Paragraph):
            _say(block.text, end="\n\n")
    if everything and document.legend:
        _say(document.legend, end="\n\n")
    for text in document.notes:
        _say(text, "- ")
    if document.notes:
        print()
    if document.verdict:
        _say(document.verdict, "Verdict: ")
    note(f"\nAll tables and plots: {document.location}/{document.stem}.html")
