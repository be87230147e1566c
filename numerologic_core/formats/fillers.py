"""The controls: as many ids as `numerologic` adds to a number, but saying nothing about it."""

import copy
import zlib
from collections.abc import Iterator, Sequence
from random import Random

from numerologic_core.formats.base import (
    Cut,
    Format,
    Marker,
    Piece,
    Span,
    Split,
    WithinWords,
    split_numbers,
)
from numerologic_core.formats.counted import digit_count

# An added token, since tokenizers merge runs of spaces, and since it keeps the format lossless.
FILLER = Marker("<ws>", " ")


class Whitespace(WithinWords):
    """Puts a filler wherever `numerologic` has a marker or a token of the count."""

    name = "whitespace"
    summary = "A filler in place of each token that numerologic adds."
    markers = (FILLER,)

    def __init__(self) -> None:
        self._split: Split = list

    def for_tokenizer(self, split: Split) -> Format:
        bound = copy.copy(self)
        bound._split = split
        return bound

    def _fillers(self, number: str) -> int:
        """Count the ids that `numerologic` would add: three markers and the count's tokens."""
        return 3 + len(self._split(digit_count(number)))

    def write(self, number: str) -> Sequence[Piece]:
        return [*[FILLER] * (self._fillers(number) - 1), number, FILLER]

    def decode(self, text: str) -> str:
        return text.replace(FILLER.text, "")


class RandomWhitespace(Whitespace):
    """Scatters the same fillers at random around and between the number's tokens."""

    name = "random-whitespace"
    summary = "As many fillers, at random places in and around the number."

    def write(self, number: str, seed: int = 0) -> Sequence[Piece]:
        # Only between the number's tokens: a filler inside one would add more ids than itself.
        tokens = self._split(number)
        draw = Random(seed).random  # The one method whose sequence Python promises to keep.
        gaps = [0] * (len(tokens) + 1)
        for _ in range(self._fillers(number)):
            gaps[int(draw() * len(gaps))] += 1
        pieces: list[Piece] = []
        for fillers, token in zip(gaps, [*tokens, ""], strict=True):
            pieces += [*[FILLER] * fillers, token] if fillers else [Cut(), token]
        return pieces

    def spans(self, text: str) -> Iterator[Span]:
        """Seed a number's fillers by the text up to its end, so a prompt looks as in training."""
        seed = 0
        for part, is_number in split_numbers(text):
            seed = zlib.crc32(part.encode(errors="replace"), seed)
            yield self.write(part, seed) if is_number else [part], is_number
