"""Number formats: how one number is written, and how text in that form is read back.

A format turns a number into pieces: text, a marker or a cut. The text form (here) and the ids
(`numerologic.codec`) are two renderings of the same pieces.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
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

    def readable(self, text: str) -> str:
        """`decode` for what a model wrote: it also hides the remains of a broken number."""
        return self.decode(text)

    def settled(self, text: str) -> str:
        """The start of a model's text whose reading nothing that follows can change."""
        return text

    def audit(self, text: str) -> Counter[str]:
        """How many of a model's numbers are `right`, `miscounted` and `malformed`."""
        return Counter()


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
        run = "[0-9.]*"
        if self.markers:
            begun = f"(?:{opening}{run}|(?P<bare>{NUMBER.pattern})|(?={between}|{closing}))"
            attempt = f"{begun}(?:{between}(?P<number>{run}))?(?:{closing})?"
        else:
            # These delimiters are also ordinary text, except next to digits.
            begun = f"(?:(?P<opened>{opening}(?:[0-9]{run}|\\Z))|(?P<bare>{NUMBER.pattern}))"
            rest = f"{between}(?P<number>{run})(?(opened)|(?={closing}))"
            attempt = f"{begun}(?:{rest})?(?(opened)(?:{closing})?|(?(number){closing}))"
        self._attempt = re.compile(attempt)
        delimiters = [spell([piece]) for piece in (start, middle, end)]
        partial = [re.escape(text[:size]) for text in delimiters for size in range(1, len(text))]
        self._unsettled = re.compile(
            f"(?:[0-9.]|{opening}|{between}|{closing})*+(?:{'|'.join(partial)})?\\Z"
        )

    def write(self, number: str) -> Sequence[Piece]:
        return [self.start, digit_count(number), self.middle, number, self.end]

    def decode(self, text: str) -> str:
        return self._written.sub(r"\1", text)

    def readable(self, text: str) -> str:
        # Digits before the middle delimiter are a count, even where the start is missing.
        return self._attempt.sub(
            lambda match: (match["bare"] or "") if match["number"] is None else match["number"],
            text,
        )

    def settled(self, text: str) -> str:
        unsettled = self._unsettled.search(text)
        return text[: unsettled.start()] if unsettled else text

    def audit(self, text: str) -> Counter[str]:
        tally: Counter[str] = Counter()
        for match in self._attempt.finditer(text):
            if self._written.fullmatch(match[0]):
                tally["right" if self.encode(match["number"]) == match[0] else "miscounted"] += 1
            elif match.end() < len(text) or match[0].endswith(spell([self.end])):
                tally["malformed"] += 1  # One that the end of the text cuts short is not judged.
        return tally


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
