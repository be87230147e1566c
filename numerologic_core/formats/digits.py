"""The formats that add nothing, and change only where a number is cut or how it is ordered."""

from collections.abc import Sequence

from numerologic_core.formats.base import NUMBER, Cut, Piece, Plain, WithinWords


class Chunks(Plain):
    """Groups of `size` digits, counted away from the point, which is a token of its own."""

    def __init__(self, name: str, summary: str, size: int):
        self.name, self.summary, self._size = name, summary, size

    def write(self, number: str) -> Sequence[Piece]:
        whole, point, decimals = number.partition(".")
        size = self._size
        chunks = [whole[max(0, end - size) : end] for end in range(len(whole), 0, -size)][::-1]
        chunks += [*point, *(decimals[at : at + size] for at in range(0, len(decimals), size))]
        return [Cut(), *(piece for chunk in chunks for piece in (chunk, Cut()))]


class Reversed(WithinWords):
    name = "reversed"
    summary = "The least significant digit first."

    def write(self, number: str) -> Sequence[Piece]:
        return [number[::-1]]

    def decode(self, text: str) -> str:
        return NUMBER.sub(lambda match: match[0][::-1], text)
