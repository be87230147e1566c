"""Number formats: how one number is written, and how text in that form is read back.

A format turns a number into pieces: text, a marker or a cut. The text form (here) and the ids
(`numerologic.codec`) are two renderings of the same pieces.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from numerologic.errors import unknown

DIGITS = "0123456789"
NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")


@dataclass(frozen=True)
class Marker:
    """An added token. Its embedding starts as the mean of those of the characters in `like`."""

    text: str
    like: str


@dataclass(frozen=True)
class Cut:
    """A forced token boundary, which prints as nothing."""

    text: str = ""


Piece = str | Marker | Cut


class Format(ABC):
    """One way to write numbers."""

    name: str
    markers: tuple[Marker, ...] = ()

    @abstractmethod
    def write(self, number: str) -> Sequence[Piece]:
        """The pieces that stand for one number, such as `42` or `3.14`."""

    @abstractmethod
    def decode(self, text: str) -> str:
        """The source of a text form. Whatever `write` cannot have produced is left as it is."""

    def spans(self, text: str) -> Iterator[tuple[Sequence[Piece], bool]]:
        """A whole text as runs of pieces, each with whether it stands for a number."""
        end = 0
        for match in NUMBER.finditer(text):
            yield [text[end : match.start()]], False
            yield self.write(match[0]), True
            end = match.end()
        yield [text[end:]], False

    def encode(self, text: str) -> str:
        """The text form of a source text."""
        return NUMBER.sub(lambda match: spell(self.write(match[0])), text)


def spell(pieces: Sequence[Piece]) -> str:
    """The text form of some pieces."""
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


def digit_count(number: str) -> str:
    """`2` for `42`, and `1.2` for `3.14`."""
    return ".".join(str(len(run)) for run in number.split("."))


class Plain(Format):
    """Numbers as they are."""

    name = "plain"

    def write(self, number: str) -> Sequence[Piece]:
        return [number]

    def decode(self, text: str) -> str:
        return text


class Counted(Format):
    """`start`, the digit count, `middle`, the number, `end`.

    Nothing needs escaping: every digit of the source is rewritten, so delimiters that the source
    itself spells never come to stand around bare digits.
    """

    def __init__(self, name: str, start: str | Marker, middle: str | Marker, end: str | Marker):
        self.name, self.start, self.middle, self.end = name, start, middle, end
        self.markers = tuple(piece for piece in (start, middle, end) if isinstance(piece, Marker))
        opening, between, closing = (re.escape(spell([piece])) for piece in (start, middle, end))
        self._written = re.compile(f"{opening}{NUMBER.pattern}{between}({NUMBER.pattern}){closing}")

    def write(self, number: str) -> Sequence[Piece]:
        return [self.start, digit_count(number), self.middle, number, self.end]

    def decode(self, text: str) -> str:
        return self._written.sub(r"\1", text)


FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        Plain(),
        Counted("numerologic", Marker("<sn>", DIGITS), Marker("<mn>", ":"), Marker("<en>", "}")),
        Counted("braces", "{", ":", "}"),
    )
}


def get_format(name: str) -> Format:
    """The format of that name."""
    if name not in FORMATS:
        raise unknown("number format", name, FORMATS)
    return FORMATS[name]


def encode(text: str, format: str = "numerologic") -> str:
    """Rewrite every number in `text`: `42` becomes `<sn>2<mn>42<en>`."""
    return get_format(format).encode(text)


def decode(text: str, format: str = "numerologic") -> str:
    """Undo `encode`."""
    return get_format(format).decode(text)
