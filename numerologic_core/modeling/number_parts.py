"""Telling which tokens of a number are its markers, its count and its digits."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby

from numerologic_core.formats import DIGITS
from numerologic_core.formats.places import digit_places
from numerologic_core.tokenization.codec import Codec


class Part(Enum):
    """What a token stands for."""

    OTHER = auto()  # Text outside numbers.
    MARKER = auto()
    # Whatever a format adds as ordinary text: the count, and delimiters such as those of `braces`.
    COUNT = auto()
    # What `plain` has too: the source's digits, their point, and the space before them.
    DIGITS = auto()


class NumberReader:
    """Reads the numbers in rows of one codec's ids."""

    def __init__(self, codec: Codec):
        self._format = codec.format
        self._markers = set(codec.marker_ids.values())
        self._spelling = lru_cache(None)(lambda token: codec.continued([token]))
        self._parts = lru_cache(2**16)(self._parts_of)

    def read(self, ids: Sequence[int], in_number: Sequence[bool]) -> tuple[list[Part], list[bool]]:
        """Return the part of each id, and whether it is the last of a number.

        `in_number` is what `Codec.encode_labelled` gives with `space`.
        """
        parts: list[Part] = []
        ends: list[bool] = []
        for is_number, pairs in groupby(zip(ids, in_number, strict=True), lambda pair: pair[1]):
            run = tuple(token for token, _ in pairs)
            if is_number:
                parts += self._parts(run)
                # In `1 2`, the space belongs to the second number, so both are in one run.
                ends += [*(self._spelling(token).startswith(" ") for token in run[1:]), True]
            else:
                parts += [Part.MARKER if token in self._markers else Part.OTHER for token in run]
                ends += [False] * len(run)
        return parts, ends

    def _parts_of(self, run: tuple[int, ...]) -> list[Part]:
        """Return the parts of a run of tokens that all belong to numbers."""
        spellings = list(map(self._spelling, run))
        own_digits = digit_places(self._format, "".join(spellings))
        parts, offset, after_own_digit = [], 0, False
        for token, text in zip(run, spellings, strict=True):
            # Where a format writes no digit of the source, as in words, nothing is a count.
            is_own = text.isspace() or not own_digits
            for index, character in enumerate(text, offset):
                if character in DIGITS and token not in self._markers:
                    after_own_digit = index in own_digits
                is_own |= after_own_digit and character in DIGITS + "."
            offset += len(text)
            if token in self._markers:
                parts.append(Part.MARKER)
            else:
                parts.append(Part.DIGITS if is_own else Part.COUNT)
        return parts
