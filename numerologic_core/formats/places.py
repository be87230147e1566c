"""Telling a number's own digits from the other digits that a format writes, such as a count.

A format need not declare which are which. Each digit is changed in turn, and the format reads the
result back. Changing the 4 of `<sn>2<mn>42<en>` changes the tens of 42, so that is its place.
Changing the first 2 changes no digit, so that is a count.
"""

import re

import numpy as np
from numpy.typing import NDArray

from numerologic_core.formats.base import Format

# Across thousands commas, so that the 1 of 1,234 is in the thousands.
_WHOLE_AND_DECIMALS = re.compile(r"([0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(\.[0-9]+)?")
DIGIT = re.compile("[0-9]")


def _places_in(source: str) -> dict[int, int]:
    """Return the power of ten of each digit of a source text, by its index."""
    places: dict[int, int] = {}
    for number in _WHOLE_AND_DECIMALS.finditer(source):
        whole = [index for index in range(*number.span(1)) if source[index] != ","]
        places |= {index: power for power, index in enumerate(reversed(whole))}
        point = number.end(1)
        places |= {index: point - index for index in range(point + 1, number.end())}
    return places


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def digit_places(format: Format, written: str) -> dict[int, int]:
    """Return the power of ten of each of the source's digits in a text form, by its offset."""
    source = format.readable(written)
    places, before = _places_in(source), _code_points(source)
    digits = {}
    for digit in DIGIT.finditer(written):
        offset, other = digit.start(), "2" if digit[0] == "1" else "1"
        after = format.readable(written[:offset] + other + written[offset + 1 :])
        if len(after) != len(source):
            continue
        changed = np.flatnonzero(_code_points(after) != before).tolist()
        if len(changed) == 1 and (source[changed[0]], after[changed[0]]) == (digit[0], other):
            digits[offset] = places[changed[0]]
    return digits
