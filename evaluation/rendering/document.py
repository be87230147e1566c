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
    folded: bool = False  # The page shows only its title, until the reader opens it.
    sortable: bool = False

    def starts_group(self, index: int) -> bool:
        """Say whether a rule goes above this row."""
        return 0 < index < len(self.groups) and self.groups[index] != self.groups[index - 1]


@dataclass
class Plot:
    """A plot, which is drawn only when a renderer first needs it."""

    key: str  # It names the plot's files.
    caption: str
    draw: Callable[[], "Figure"]

    @cached_property
    def images(self) -> dict[str, bytes]:
        """The plot as PNG, PDF and SVG, by extension."""
        from evaluation.rendering.drawing import images  # matplotlib is slow to import.

        return images(self.draw)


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


@dataclass
class Section:
    """A heading and what stands under it. A string is a paragraph."""

    key: str
    title: str
    blocks: Sequence[str | Table | Plot | Listing]


class CsvFile(NamedTuple):
    """Results for a spreadsheet. A line's keys that are not among the columns are left out."""

    name: str
    columns: Sequence[str]
    lines: Sequence[Mapping[str, object]]


@dataclass(kw_only=True)
class Document:
    """A whole report: its verdict, its sections, and the results behind them."""

    title: str
    subtitle: str = field(repr=False)  # What was measured, in one line.
    verdict: str
    location: str  # The path or URL of the folder that holds its files.
    stem: str = field(default="report", repr=False)  # It names the JSON, HTML and Markdown files.
    findings: Sequence[str] = field(default=(), repr=False)  # Results beyond the verdict.
    notes: Sequence[str] = field(default=(), repr=False)  # What one must know to trust them.
    legend: str = field(default="", repr=False)  # How to read the sections.
    sections: Sequence[Section] = field(repr=False)
    summary: Sequence[str | Table] = field(repr=False)  # What the terminal shows in their place.
    csv_files: Sequence[CsvFile] = field(repr=False)
    json_text: str = field(repr=False)

    def __post_init__(self) -> None:
        self.sections = [section for section in self.sections if section.blocks]

    @cached_property
    def data(self) -> dict[str, Any]:
        """Every result, unrounded, as its JSON file holds it."""
        return json.loads(self.json_text)

    @property
    def folder(self) -> Path:
        """The folder that holds its files. For one in a bucket, use `location`."""
        return Path(self.location)
