"""How much the choice of seeds widens an interval over items.

Variances here are those of a mean over runs. Each may be an array, so that a power calculation
can put thousands of simulated experiments through the formulas that a report uses.
docs/statistics.md gives the formulas, and the simulations that chose them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Array = NDArray[np.float64]
Number = float | Array
# A sign, and scores with a row for each run and a column for each item.
SignedScores = tuple[int, Array]

# With two runs of an arm, Welch's interval gains little power and raises false alarms.
_FEWEST_RUNS_FOR_WELCH = 3
_TINY = 1e-100  # Keeps a ratio of variances defined where all runs score alike.


def z_value(alpha: float) -> float:
    """Return the normal distribution's two-sided critical value."""
    return -float(special.ndtri(alpha / 2))


def t_value(alpha: float, df: Number) -> Array:
    """Return the t distribution's two-sided critical value for `df` degrees of freedom."""
    return np.asarray(-special.stdtrit(df, alpha / 2))


class Spread(NamedTuple):
    """The variance of a mean over runs, as estimated from the runs' totals."""

    variance: Number
    df: Number

    @classmethod
    def of(cls, groups: Sequence[SignedScores]) -> Self:
        """Measure it for a signed sum of means, each over its own items of the same runs."""
        totals = np.sum([sign * scores.mean(axis=1) for sign, scores in groups], axis=0)
        return cls(float(totals.var(ddof=1)) / len(totals), len(totals) - 1)


def item_by_item_variance(groups: Sequence[SignedScores]) -> float:
    """Return the part of a `Spread` that comes from runs disagreeing on single items."""
    variance = 0.0
    for _, scores in groups:
        if scores.shape[1] > 1:
            residuals = (scores - scores.mean(axis=0)).var(axis=1, ddof=1)
            variance += float(residuals.sum()) / ((len(scores) - 1) * scores.size)
    return variance


@dataclass(frozen=True)
class SeedNoise:
    """What several runs say about the variance of a score, or of a difference of two.

    Attributes:
        counted: The item-by-item part of the variance, which the items' interval holds already.
        models: The spread of each model that has several runs.
        paired: The spread of the differences between runs with the same seed, if they are paired.
    """

    counted: Number
    models: Sequence[Spread]
    paired: Spread | None = None

    @classmethod
    def of(cls, *models: Sequence[SignedScores], same_seeds: bool = False) -> Self | None:
        """Measure it for one model, or for one minus another. Single runs give None."""
        several = [groups for groups in models if len(groups[0][1]) > 1]
        if not several:
            return None
        spreads = [Spread.of(groups) for groups in several]
        if not same_seeds:
            return cls(sum(map(item_by_item_variance, several)), spreads)
        changes = [
            (sign, model - baseline) for (sign, model), (_, baseline) in zip(*models, strict=True)
        ]
        return cls(item_by_item_variance(changes), spreads, Spread.of(changes))

    def widen(self, items: Callable[[float], ArrayLike], alpha: float) -> Array:
        """Return the half-widths of a 1 - alpha interval that counts both items and seeds.

        `items` gives the half-widths over items alone, at any level.
        """
        spreads = [self.paired] if self.paired else self.models
        half_widths = self._combine(items(alpha), spreads, alpha)
        if len(self.models) < 2 or min(df for _, df in self.models) + 1 < _FEWEST_RUNS_FOR_WELCH:
            return half_widths
        # The two models' own spreads have up to twice the degrees of freedom. Taking the narrower
        # of two intervals is a second chance of a false alarm, so this one gets half the level.
        welch = Spread(sum(variance for variance, _ in self.models), _satterthwaite(self.models))
        if np.all(half_widths**2 <= t_value(alpha / 2, welch.df) ** 2 * welch.variance):
            return half_widths  # Welch's cannot be narrower, and the items' interval is slow.
        return np.minimum(half_widths, self._combine(items(alpha / 2), [welch], alpha / 2))

    def _combine(self, over_items: ArrayLike, spreads: Sequence[Spread], alpha: float) -> Array:
        """Return the widest of the half-widths over items, over seeds, and over both."""
        z = z_value(alpha)
        # The items' variance that no number of runs would average away.
        lasting = np.maximum((np.asarray(over_items) / z) ** 2 - self.counted, 0)
        over_seeds: Number = 0.0
        cautious = []
        for variance, df in spreads:
            t = t_value(alpha, df)
            over_seeds = over_seeds + t**2 * variance
            # A spread that is small by chance would claim too many degrees of freedom.
            cautious.append(Spread(variance * t / z, df))
        total = lasting + sum(variance for variance, _ in spreads)
        over_both = t_value(alpha, _satterthwaite(cautious, lasting)) ** 2 * total
        return np.asarray(np.maximum(over_items, np.sqrt(np.maximum(over_seeds, over_both))))


def _satterthwaite(spreads: Sequence[Spread], known: Number = 0.0) -> Array:
    """Return the degrees of freedom of the sum of estimated variances and a known one."""
    total = known + sum(variance + _TINY for variance, _ in spreads)
    return np.asarray(1 / sum(((variance + _TINY) / total) ** 2 / df for variance, df in spreads))
