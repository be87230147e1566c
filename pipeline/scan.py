"""Finding the numbers in megabytes of UTF-8 at once, as `numerologic.formats.NUMBER` does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.ragged import Indices, Ragged


def _digit_places(text: NDArray[np.uint8]) -> Indices:
    return np.flatnonzero(text - np.uint8(ord("0")) < 10)  # Smaller bytes wrap around.


def number_words(documents: Ragged) -> tuple[Indices, Indices]:
    """Where the words that hold a digit start and end. A word includes the spaces before it.

    A word ends only between a printable ASCII character and a space. The tokenizers in common
    use never join across such a place, so what lies between these words has the same ids in
    every format.
    """
    text = documents.values
    gaps = np.flatnonzero((text[1:] == ord(" ")) & (text[:-1] - np.uint8(0x21) < 0x7F - 0x21)) + 1
    gaps = np.concatenate([[0], gaps, [len(text)]])
    digits = _digit_places(text)
    word, document = np.searchsorted(gaps, digits, side="right"), documents.row_of(digits)
    starts = np.maximum(gaps[word - 1], documents.offsets[document])
    ends = np.minimum(gaps[word], documents.offsets[document + 1])
    first = np.diff(starts, prepend=-1) != 0
    return starts[first], ends[first]


@dataclass(frozen=True)
class Numbers:
    """Where each number starts and ends, and how many digits it has."""

    starts: Indices
    ends: Indices
    digits: Indices


def find_numbers(rows: Ragged) -> Numbers:
    """The numbers in some rows of text. None reaches from one row into the next."""
    places = _digit_places(rows.values)
    if not len(places):
        return Numbers(places, places, places)
    row = rows.row_of(places)
    opens = np.append(True, (np.diff(places) > 1) | (np.diff(row) > 0))
    starts, ends, row = places[opens], places[np.roll(opens, -1)] + 1, row[opens]
    # A run is linked to the next by a lone full stop. In `1.2.3` only every other link holds.
    linked = (starts[1:] == ends[:-1] + 1) & (rows.values[ends[:-1]] == ord("."))
    linked &= row[1:] == row[:-1]
    run = np.arange(len(starts))
    chain_start = np.maximum.accumulate(np.where(np.append(False, linked), 0, run))
    whole = run[(run - chain_start) % 2 == 0]
    decimal = np.append(linked, False)[whole]
    starts, ends = starts[whole], ends[whole + decimal]
    return Numbers(starts, ends, ends - starts - decimal)
