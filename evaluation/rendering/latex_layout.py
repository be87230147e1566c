"""Fitting a table to an ACL paper: its font size, its columns' widths, and where it is continued.

Lengths are in TeX's points.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import NamedTuple

from evaluation.rendering.cells import Cell
from evaluation.rendering.document import Table
from evaluation.rendering.latex_escaping import shown
from evaluation.rendering.latex_metrics import narrowest, width, wrap

CM = 72.27 / 2.54
COLUMN, PAGE = 7.7 * CM, 16 * CM
LEADING = {9: 10.5, 8: 9.5, 7: 8.5}  # The font sizes, and the distance between their lines.
BLOCK_SPACE = 6.0  # Between blocks of columns.

_FLOAT_HEIGHT = 24.2 * CM  # A little less than the page's text.
_RULE = 6.0  # The height of a rule of booktabs, with the space around it.
_TEXT_SPACE, _SCORE_SPACE = 2.0, 3.5  # Between rows of wrapped text, and of two-line scores.
_GAP, _AMPLE_GAP = 7.0, 12.0  # Between columns.
# Times sets 7 pt differences a tenth narrower than they are measured, which widens this gap.
_TIGHT_GAP = 2.0
_LONG_TEXT = 80.0  # On the page, a text may be wrapped to this width, however long it is.
_LONG_NUMBER = 144.0  # A wider `Cell`, such as a list of 20 seeds, is wrapped like text.
_MOST_LINES = 30  # A longer text goes on in the next row, so that any row fits on a page.
# Scores stay in a column, in blocks if need be, with rows for a base model, four arms and n.
_FEW_ROWS = 6


class Row(NamedTuple):
    """A row's cells in one block of columns."""

    cells: Sequence[str]
    lines: int
    starts_group: bool


@dataclass(frozen=True)
class Tabular:
    """Some columns of some rows of a table."""

    size: int
    header: Sequence[Sequence[str]]  # The lines of each heading.
    rows: Sequence[Row]
    widths: Sequence[float]
    text_columns: int
    space: float  # Between its rows.
    spread: bool  # Whether its columns are spread over the float's width.

    def row_height(self, row: Row) -> float:
        """Return the height of a row, with the space or rule above it."""
        above = _RULE if row.starts_group else self.space
        return above + row.lines * LEADING[self.size]

    @property
    def height(self) -> float:
        """Its height, with the space that parts it from the next."""
        heading = max(map(len, self.header)) * LEADING[self.size]
        return heading + 3 * _RULE + sum(map(self.row_height, self.rows)) + BLOCK_SPACE


class Layout(NamedTuple):
    """A table as floats of one width, each of which holds tabulars one below another."""

    width: float
    size: int
    floats: list[list[Tabular]]


class _Column(NamedTuple):
    """The widths that a column needs at one font size."""

    index_in_table: int
    least: float  # With its cells and heading wrapped.
    cells: float  # With every cell unwrapped.
    heading: tuple[float, float]  # With its heading on two lines, and on one.


def difference_size(size: int) -> int:
    """Return the font size of the line below a score."""
    return max(size - 1, min(LEADING))


def cell_width(cell: str, size: int) -> float:
    """Return the width of a cell that is not wrapped."""
    first, *others = shown(cell).split("\n")
    return max([width(first, size), *(width(line, difference_size(size)) for line in others)])


def _as_set(cell: str) -> str:
    """Return a number as it is, and anything that may be wrapped as shown text."""
    if isinstance(cell, Cell) and cell_width(cell, max(LEADING)) <= _LONG_NUMBER:
        return cell
    return shown(cell).replace("\n", " ")


def _has_differences(table: Table) -> bool:
    return any("\n" in cell for row in table.rows for cell in row)


def _columns(table: Table, size: int, most: float) -> list[_Column]:
    """Measure the columns. A text may take two lines and a heading three, or more at `most`."""
    columns = []
    for index, heading in enumerate(table.header):
        least, whole = narrowest(heading, size, 3, most), 0.0
        for cell in (row[index] for row in table.rows):
            needed = cell_width(cell, size)
            whole = max(whole, needed)
            if needed > least and not isinstance(cell, Cell):
                needed = narrowest(cell, size, 2, most)
            least = max(least, needed)
        shorter = narrowest(heading, size, 2, PAGE), width(heading, size)
        columns.append(_Column(index, least, whole, shorter))
    return columns


def _total(widths: Sequence[float], gap: float) -> float:
    return sum(widths) + gap * (len(widths) - 1)


def _blocks(
    columns: list[_Column], text_columns: int, room: float, gap: float
) -> list[list[_Column]]:
    """Share the columns evenly among the fewest blocks that fit, or return none.

    Each block repeats the text columns, or only the first if they would take half of it.
    """
    labels = columns[:text_columns]
    if _total([column.least for column in labels], gap) > room / 2:
        labels = columns[:1]
    others = columns[len(labels) :]
    for count in range(1, max(len(others), 1) + 1):
        ends = [math.ceil(len(others) * index / count) for index in range(count + 1)]
        blocks = [labels + others[start:end] for start, end in pairwise(ends)]
        if all(_total([column.least for column in block], gap) <= room for block in blocks):
            return blocks
    return []


def _widths(block: Sequence[_Column], room: float) -> list[float]:
    """Share the spare room among wrapped cells, and give what is left to headings that it helps."""
    widths = [column.least for column in block]

    def spare() -> float:
        return max(0.0, room - _total(widths, _GAP))

    wrapped = sorted((c.cells - c.least, i) for i, c in enumerate(block) if c.cells > c.least)
    for done, (_, index) in enumerate(wrapped):
        widths[index] = min(block[index].cells, widths[index] + spare() / (len(wrapped) - done))
    for wanted in zip(*(column.heading for column in block), strict=True):
        for index, want in enumerate(wanted):
            if 0 < want - widths[index] <= spare():
                widths[index] = want
    return widths


def _rows(table: Table, widths: dict[int, float], size: int) -> Iterator[Row]:
    """Yield the rows of the columns whose widths are given by their index."""

    def lines(cell: str, limit: float) -> list[str]:
        return cell.split("\n") if isinstance(cell, Cell) else wrap(cell, size, limit)

    def portions(cell: str, limit: float) -> list[str]:
        every = lines(cell, limit)
        if len(every) <= _MOST_LINES:
            return [cell]
        return ["".join(every[at : at + _MOST_LINES]) for at in range(0, len(every), _MOST_LINES)]

    for number, row in enumerate(table.rows):
        portioned = [portions(row[index], limit) for index, limit in widths.items()]
        for portion, cells in enumerate(zip_longest(*portioned, fillvalue="")):
            count = max(map(len, map(lines, cells, widths.values())))
            yield Row(cells, count, table.starts_group(number) and portion == 0)


def _tabular(table: Table, block: Sequence[_Column], size: int, room: float) -> Tabular:
    widths = _widths(block, room)
    by_index = dict(zip((column.index_in_table for column in block), widths, strict=True))
    rows = list(_rows(table, by_index, size))
    space = _SCORE_SPACE if _has_differences(table) else _TEXT_SPACE
    return Tabular(
        size,
        header=[wrap(table.header[index], size, limit) for index, limit in by_index.items()],
        rows=rows,
        widths=widths,
        text_columns=sum(index < table.text_columns for index in by_index),
        space=space if any(row.lines > 1 for row in rows) else 0,
        spread=len(block) < len(table.header) or _total(widths, _AMPLE_GAP) > room,
    )


def _parts(tabular: Tabular, height: float) -> list[Tabular]:
    """Cut a tabular between rows into parts of like height, none taller than `height`."""
    if tabular.height <= height or not tabular.rows:
        return [tabular]
    heights = list(map(tabular.row_height, tabular.rows))
    room = max(height - replace(tabular, rows=[]).height, *heights)
    limit = min(room, sum(heights) / math.ceil(sum(heights) / room) + max(heights))
    parts: list[list[Row]] = []
    used = math.inf
    for row, row_height in zip(tabular.rows, heights, strict=True):
        if used + row_height > limit:
            parts.append([])
            used = 0
        parts[-1].append(row)
        used += row_height
    return [replace(tabular, rows=rows) for rows in parts]


def _floats(tabulars: Sequence[Tabular], height: float) -> list[list[Tabular]]:
    floats: list[list[Tabular]] = []
    for part in (part for tabular in tabulars for part in _parts(tabular, height)):
        if not floats or sum(each.height for each in floats[-1]) + part.height > height:
            floats.append([])
        floats[-1].append(part)
    return floats


def _best(table: Table, room: float, height: float, most_blocks: float) -> Layout | None:
    """Return the best layout of this width, if any has so few blocks of columns.

    The best has the fewest floats and blocks, and then the largest text. But 8 pt is better than
    9 pt with wrapped cells.
    """
    ranked = []
    for size in LEADING:
        columns = _columns(table, size, _LONG_TEXT if room == PAGE else room)
        tight = room == COLUMN and difference_size(size) == min(LEADING) and _has_differences(table)
        blocks = _blocks(columns, table.text_columns, room, _TIGHT_GAP if tight else _GAP)
        if not 0 < len(blocks) <= most_blocks:
            continue
        tabulars = [_tabular(table, block, size, room) for block in blocks]
        wrapped = any(
            column.cells > limit
            for block, tabular in zip(blocks, tabulars, strict=True)
            for column, limit in zip(block, tabular.widths, strict=True)
        )
        floats = _floats(tabulars, height)
        rank = (len(floats), len(blocks), size == min(LEADING), wrapped, -size)
        ranked.append((rank, Layout(room, size, floats)))
    return min(ranked)[1] if ranked else None


def lay_out(table: Table, caption_height: Callable[[float], float]) -> Layout:
    """Lay a table out for a column if it fits there, and otherwise for the page's width.

    `caption_height` gives the height of its caption in a float of some width.
    """
    rows = [[_as_set(cell) for cell in row] for row in table.rows]
    table = replace(table, header=[shown(str(heading)) for heading in table.header], rows=rows)
    most_blocks = 1
    if len(rows) <= _FEW_ROWS and _has_differences(table):
        # A block for each single measure would be mostly labels.
        most_blocks = math.ceil((len(table.header) - table.text_columns) / 2)
    height = _FLOAT_HEIGHT - caption_height(COLUMN)
    if height > _FLOAT_HEIGHT / 2:
        layout = _best(table, COLUMN, height, most_blocks)
        if layout and (len(layout.floats) == 1 or most_blocks == 1):
            return layout
    layout = _best(table, PAGE, _FLOAT_HEIGHT - caption_height(PAGE), most_blocks=math.inf)
    assert layout, "The page has room for the labels and any one column."
    return layout
