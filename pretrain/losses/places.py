"""Finding in rows of ids the digits of the source text, and the place value of each."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numerologic_core.formats import DIGITS
from numerologic_core.formats.places import DIGIT, digit_places
from numerologic_core.tokenization.codec import Codec

NO_PLACE = -(2**31)  # The token is not one digit of the source.
_SAMPLES = ("0", "7", "42", "100", "0.001", "3.14", "1234567", "9876543210" * 3 + ".25")
# The kinds of token: not met yet, no part of a number, perhaps part of one, and with a digit.
_UNKNOWN, _OTHER_TEXT, _MAYBE_NUMBER, _WITH_DIGIT = range(4)


class Digits(NamedTuple):
    """The digits of some rows."""

    places: NDArray[np.int64]  # For each id, its power of ten or `NO_PLACE`.
    total: int  # The source's digits, with those that are not a token of their own.


class DigitFinder:
    """Finds the digits of one arm. `digit_ids` are the ids of the tokens 0 to 9."""

    def __init__(self, codec: Codec, digit_ids: list[int]):
        self._codec, self._format, self._digit_ids = codec, codec.format, digit_ids
        self._markers = {id: text for text, id in codec.marker_ids.items()}
        pieces = [piece for number in _SAMPLES for piece in self._format.write(number)]
        self._characters = set(DIGITS + ".,").union(*(p for p in pieces if isinstance(p, str)))
        parts = [*sorted(codec.marker_ids, key=len, reverse=True), *sorted(self._characters)]
        # A stretch of whatever the format writes numbers with. It may hold several numbers.
        self._stretch = re.compile(f"(?:{'|'.join(map(re.escape, parts))})+")
        self._kinds = np.full(codec.vocabulary_size, _UNKNOWN, np.int8)
        self._spellings: dict[int, str] = {}
        self._read = lru_cache(2**16)(self._read_tokens)

    def find(self, ids: NDArray[np.integer]) -> Digits:
        """Find the digits of some rows, each of which is read on its own."""
        for id in np.unique(ids[self._kinds[ids] == _UNKNOWN]).tolist():
            self._learn(id)
        # Only runs of tokens that may hold a number are read, which keeps a GPU from waiting.
        kinds = np.pad(self._kinds[ids], ((0, 0), (1, 1)), constant_values=_OTHER_TEXT)
        rows, bounds = np.nonzero(np.diff(kinds != _OTHER_TEXT))
        rows, starts, ends = rows[::2], bounds[::2], bounds[1::2]
        digits_before = np.cumsum(kinds == _WITH_DIGIT, axis=1)
        has_digit = digits_before[rows, ends] > digits_before[rows, starts]
        places, total = np.full(ids.shape, NO_PLACE), 0
        for row, start, end in np.stack([rows, starts, ends], 1)[has_digit].tolist():
            run = self._read(tuple(ids[row, start:end].tolist()), start == 0, end == ids.shape[1])
            places[row, start:end] = run.places
            total += run.total
        return Digits(places, total)

    def _learn(self, id: int) -> None:
        """Record the spelling and the kind of a token."""
        if id in self._markers:
            self._spellings[id], self._kinds[id] = self._markers[id], _MAYBE_NUMBER
            return
        text = "" if id in self._codec.reserved_ids else self._codec.continued([id])
        if self._characters.isdisjoint(text):
            self._kinds[id] = _OTHER_TEXT
            return
        self._spellings[id] = text
        self._kinds[id] = _WITH_DIGIT if DIGIT.search(text) else _MAYBE_NUMBER

    def _read_tokens(self, ids: tuple[int, ...], opens_row: bool, ends_row: bool) -> Digits:
        """Find the digits of a run of tokens."""
        text = "".join(self._spellings[id] for id in ids)
        token_at = [index for index, id in enumerate(ids) for _ in self._spellings[id]]
        places, total = np.full(len(ids), NO_PLACE), 0
        for stretch in self._stretch.finditer(text):
            start, end = stretch.span()
            at_edge = (opens_row and start == 0) or (ends_row and end == len(text))
            for offset, power in self._read_stretch(stretch[0], at_edge):
                total += 1
                if ids[index := token_at[start + offset]] in self._digit_ids:
                    places[index] = power
        return Digits(places, total)

    def _read_stretch(self, written: str, at_edge: bool) -> list[tuple[int, int]]:
        """Return the offset and the power of ten of each digit of the source in a stretch."""
        source = self._format.readable(written)
        if at_edge and DIGIT.findall(self._format.encode(source)) != DIGIT.findall(written):
            return []  # The row's edge has cut a number, so its count may pass for its digits.
        return list(digit_places(self._format, written).items())
