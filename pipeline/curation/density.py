"""Number density: the numbers of a document in each 1,000 bytes of its text."""

import numpy as np
from numpy.typing import NDArray

from pipeline.sources.ragged import Indices, Ragged
from pipeline.tokenization.scan import find_numbers

# The densities at which a dataset's manifest divides its documents.
THRESHOLDS = (0, 1, 2, 5, 10, 15, 20, 30, 50, 100)


def count_numbers(texts: Ragged) -> Indices:
    """Return how many numbers each text holds."""
    return np.bincount(texts.row_of(find_numbers(texts).starts), minlength=len(texts))


def reaches(
    numbers: Indices, sizes: Indices, threshold: float | NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Say of each document whether it has at least `threshold` numbers per 1,000 bytes."""
    return np.asarray(1000 * numbers / np.maximum(sizes, 1) >= threshold)


def distribution(numbers: Indices, sizes: Indices) -> dict[int, tuple[int, int, int]]:
    """Return the documents, bytes and numbers that each of `THRESHOLDS` would keep."""
    kept = {threshold: reaches(numbers, sizes, threshold) for threshold in THRESHOLDS}
    return {
        threshold: (int(mask.sum()), int(sizes[mask].sum()), int(numbers[mask].sum()))
        for threshold, mask in kept.items()
    }
