"""What a report says, before it is given the form of a page, a file or terminal text."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Table:
    """Rows of text and `Cell`s, each of which begins with its label."""

    key: str  # It names the table's LaTeX file, and so must be safe in a path.
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    groups: Sequence[object] = ()  # One for each row. A rule is drawn where it changes.
    text_columns: int = 1  # How many columns at the left hold words, and not figures.
    comparison: str = ""  # The page shows it only while the reader has chosen this comparison.
    folded: bool = False  # The page shows only its title, until the reader opens it.
    sortable: bool = False
    printed: bool = True  # If not, it has only its LaTeX files.

    def starts_group(self, index: int) -> bool:
        """Say whether a rule goes above this row."""
        return 0 < index < len(self.groups) and self.groups[index] != self.groups[index - 1]


@dataclass
class Plot:
    """A plot, which is drawn only when a renderer first needs it."""

    key: str  # It names the plot's files.
    caption: str
    draw: Callable[[], "Figure"]
    comparison: str = ""
    # The same plot drawn for a paper's column or a phone. `draw` then fills a page's width.
    column: "Plot | None" = None

    @cached_property
    def images(self) -> dict[str, bytes]:
        """The plot as PNG, PDF and SVG, by extension."""
        from evaluation.rendering.drawing import images  # matplotlib is slow to import.

        return images(self.draw)


class Paragraph(NamedTuple):
    """Running text. One with a `key` is also written as a LaTeX file of that name."""

    text: str
    key: str = ""
    comparison: str = ""


class Entry(NamedTuple):
    """One item of a `Listing`: a text, with lettered choices below it."""

    tags: Sequence[str]  # The first is shown in bold; the listing's filters choose among them.
    detail: str
    text: str
    choices: Sequence[str]
    marked: int  # The index of the choice that is shown in bold.


class Listing(NamedTuple):
    """A long list that a reader can search and filter. Only the HTML page shows it."""

    title: str
    note: str
    filters: Mapping[str, str]  # The label of each tag that a reader may choose.
    entries: Sequence[Entry]
    comparison: str = ""


Block = Paragraph | Table | Plot | Listing


@dataclass
class Section:
    """A heading and what stands under it, folded away until the reader opens it."""

    key: str
    title: str
    blocks: Sequence[Block]

    @property
    def printed(self) -> bool:
        """Whether it holds anything but tables that are only LaTeX files."""
        return any(not isinstance(block, Table) or block.printed for block in self.blocks)


class CsvFile(NamedTuple):
    """Results for a spreadsheet. A line's keys that are not among the columns are left out."""

    name: str
    columns: Sequence[str]
    lines: Sequence[Mapping[str, object]]


@dataclass(kw_only=True)
class Document:
    """A whole report: its verdict, its sections, and the results behind them."""

    title: str
    subtitle: str = field(repr=False)  # What was measured. Every LaTeX caption repeats it.
    verdict: str  # One or two sentences.
    location: str  # The path or URL of the folder that holds its files.
    stem: str = field(default="report", repr=False)  # It names the JSON, HTML and Markdown files.
    # What follows the verdict, unfolded: the main table, the main plot, and perhaps a little more.
    opening: Sequence[Block] = field(repr=False)
    notes: Sequence[str] = field(default=(), repr=False)  # What one must know to trust them.
    legend: str = field(default="", repr=False)  # How to read the sections.
    sections: Sequence[Section] = field(repr=False)
    # What the terminal shows before the notes and the verdict, unless it is asked for everything.
    summary: Sequence[Paragraph | Table] = field(repr=False)
    csv_files: Sequence[CsvFile] = field(repr=False)
    json_text: str = field(repr=False)

    def __post_init__(self) -> None:
        self.sections = [section for section in self.sections if section.blocks]

    @property
    def blocks(self) -> list[Block]:
        """All that the opening and the sections hold, in order."""
        return [*self.opening, *(block for section in self.sections for block in section.blocks)]

    @cached_property
    def data(self) -> dict[str, Any]:
        """Every result, unrounded, as its JSON file holds it."""
        return json.loads(self.json_text)

    @property
    def folder(self) -> Path:
        """The folder that holds its files. For one in a bucket, use `location`."""
        return Path(self.location)
