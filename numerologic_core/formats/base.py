"""What a number format is: how one number is written, and how text in that form is read back.

A format turns a number into pieces: text, a marker or a cut. The text form (here) and the ids
(`numerologic_core.tokenization.codec`) are two renderings of the same pieces.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

DIGITS = "0123456789"
NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_TO_LAST_SPACE = re.compile(r"(?s)(?:.*\s)?")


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
Span = tuple[Sequence[Piece], bool]  # A run of pieces, and whether it stands for a number.
Split = Callable[[str], list[str]]  # Cuts the characters of a number into tokens.


class Format(ABC):
    """One way to write numbers. A subclass needs `write` and `decode`, and lists its `markers`."""

    name: str
    summary: str = ""
    markers: tuple[Marker, ...] = ()

    @abstractmethod
    def write(self, number: str) -> Sequence[Piece]:
        """The pieces that stand for one number, such as `42` or `3.14`."""

    @abstractmethod
    def decode(self, text: str) -> str:
        """The source of a text form. Whatever `write` cannot have produced is left as it is."""

    def spans(self, text: str) -> Iterator[Span]:
        """A whole text as pieces. Those of a number must not depend on the text after it."""
        end = 0
        for match in NUMBER.finditer(text):
            yield [text[end : match.start()]], False
            yield self.write(match[0]), True
            end = match.end()
        yield [text[end:]], False

    @property
    def by_number(self) -> bool:
        """Whether `write` alone decides, so that a number is written alike wherever it stands."""
        return type(self).spans is Format.spans

    def for_tokenizer(self, split: Split) -> "Format":
        """This format as a codec uses it. Without a tokenizer, a character counts as a token."""
        return self

    def encode(self, text: str) -> str:
        """The text form of a source text."""
        return "".join(spell(pieces) for pieces, _ in self.spans(text))

    def readable(self, text: str) -> str:
        """`decode` for what a model wrote: it also hides the remains of a broken number."""
        text = self.decode(text)
        for marker in self.markers:
            text = text.replace(marker.text, "")
        return text

    def settled(self, text: str) -> str:
        """The start of a model's text whose reading nothing that follows can change."""
        return ""

    def audit(self, text: str) -> Counter[str]:
        """How many of a model's numbers are `right`, `miscounted` and `malformed`."""
        return Counter()


class WithinWords(Format):
    """A format that writes no white space, so that its text can be read word by word."""

    def settled(self, text: str) -> str:
        words = _TO_LAST_SPACE.match(text)
        return words[0] if words else ""


def spell(pieces: Sequence[Piece]) -> str:
    """The text form of some pieces."""
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


class Plain(Format):
    name = "plain"
    summary = "Numbers as they are."

    def write(self, number: str) -> Sequence[Piece]:
        return [number]

    def decode(self, text: str) -> str:
        return text

    def settled(self, text: str) -> str:
        return text
