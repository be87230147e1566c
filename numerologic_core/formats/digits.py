"""The formats that add nothing, and at most change where a number is cut or how it is ordered."""

from collections.abc import Sequence

from numerologic_core.formats.base import NUMBER, Cut, Format, Piece, WithinWords


class Plain(Format):
    """Leaves every number as it is."""

    name = "plain"
    summary = "Numbers as they are."

    def write(self, number: str) -> Sequence[Piece]:
        return [number]

    def decode(self, text: str) -> str:
        return text

    def settled(self, text: str) -> str:
        return text


class DigitGroups(Plain):
    """Cuts a number into groups of `size` digits, counted away from the decimal point."""

    def __init__(self, name: str, summary: str, size: int):
        self.name, self.summary, self._size = name, summary, size

    def write(self, number: str) -> Sequence[Piece]:
        whole, point, decimals = number.partition(".")
        size = self._size
        groups = [whole[max(0, end - size) : end] for end in range(len(whole), 0, -size)][::-1]
        groups += [*point, *(decimals[at : at + size] for at in range(0, len(decimals), size))]
        return [Cut(), *(piece for group in groups for piece in (group, Cut()))]


class Reversed(WithinWords):
    """Writes a number backwards."""

    name = "reversed"
    summary = "The least significant digit first."

    def write(self, number: str) -> Sequence[Piece]:
        return [number[::-1]]

    def decode(self, text: str) -> str:
        return NUMBER.sub(lambda match: match[0][::-1], text)
