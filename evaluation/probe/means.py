"""Means with intervals, from a score for each pair or document."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from evaluation.probe.results import Best, Curves, Mean
from evaluation.statistics import paired_mean


def mean_of(scores: ArrayLike, sizes: ArrayLike | None = None) -> Mean:
    """With `sizes`, each score is a total over that many items, which need not be independent."""
    found = paired_mean(scores, np.zeros(np.shape(scores)), sizes=sizes)
    return Mean(value=found.difference, low=found.low, high=found.high)


def as_share(mean: Mean) -> Mean:
    """A t interval knows no bounds, and a share has them."""
    if mean.low is None or mean.high is None:
        return mean
    return Mean(value=mean.value, low=max(mean.low, 0), high=min(mean.high, 1))


def curves_of(scores: Mapping[str, Tensor], reference: str) -> Curves:
    """From each patch's scores by layer and pair."""
    layers = {name: int(table.mean(1).argmax()) for name, table in scores.items()}
    best = {name: table[layers[name]] for name, table in scores.items()}
    return Curves(
        n=len(best[reference]),
        reference=reference,
        by_layer={name: [*map(mean_of, table)] for name, table in scores.items()},
        best={
            name: Best(
                layer=layers[name],
                score=mean_of(row),
                difference=None if name == reference else mean_of(row - best[reference]),
            )
            for name, row in best.items()
        },
    )
