"""Differences between two models on the same items, with 95% intervals and tests.

Scores come as arrays with a row for each run (a seed) and a column for each item. Two sources of
noise are counted: which items were asked and, given several runs, which seeds were drawn, which
is the job of `seed_noise`. docs/statistics.md gives the formulas and their measured coverage.

`paired_accuracy`, `paired_mean`, `holm` and `Difference` are public: `numerologic` exports them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from evaluation.seed_noise import Array, Number, SeedNoise, t_value, z_value

ALPHA = 0.05
POWER = 0.8
# The two-sided level whose critical value is the one-sided quantile of POWER.
_POWER_LEVEL = 2 * (1 - POWER)
# With fewer flips than this, the exact test cannot reach ALPHA even if all go one way.
_FEWEST_FLIPS = math.ceil(math.log2(2 / ALPHA))
_LARGEST_Z = 8.0  # A p found from an interval goes no lower than about 1e-15.

Test = Literal["mcnemar", "score", "t", "seeds", "unpaired"]
# From alpha to the half-widths of a 1 - alpha interval, below and above its estimate.
HalfWidths = Callable[[float], tuple[float, float]]


@dataclass(frozen=True)
class Difference:
    """A model's score minus its baseline's, in the scores' own unit: one point of accuracy is 0.01.

    A field is None where the items are too few to give it.

    Attributes:
        n: The number of items, such as questions.
        difference: The model's score minus the baseline's, each a mean over its runs.
        low: The lower end of the two-sided 95% interval.
        high: Its upper end.
        p: The two-sided p-value against no difference.
        test: The test that gave `p`. It is "seeds" wherever the noise of seeds is counted.
        detectable: The smallest true difference that the test finds 80% of the time at p < 0.05.
        gained: For accuracies, how many items only the model got right, as a mean over runs.
        lost: Likewise, how many only the baseline got right.
    """

    n: int
    difference: float
    low: float | None
    high: float | None
    p: float | None
    test: Test
    detectable: float | None
    gained: float | None = None
    lost: float | None = None


def wilson(right: float, n: float, alpha: float = ALPHA) -> tuple[float, float]:
    """Return Wilson's score interval for one accuracy. The count may be a mean over runs."""
    z = z_value(alpha)
    centre = (right + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(right * (n - right) / n + z**2 / 4) / (n + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def tango(gained: float, lost: float, n: float, alpha: float = ALPHA) -> tuple[float, float]:
    """Return Tango's score interval for the difference of two paired accuracies."""
    z = z_value(alpha)

    def upper(up: float, down: float) -> float:
        def excess(delta: float) -> float:
            # The likeliest share of losses, were the true difference `delta`.
            b = (2 - up + down) * delta - up - down
            losses = (math.sqrt(max(b * b + 8 * down * delta * (1 - delta), 0)) - b) / 4
            variance = max(2 * losses + delta * (1 - delta), 0) / n
            return delta - (up - down) - z * math.sqrt(variance)

        # Just past the estimate, where the variance is above zero even if nothing flipped.
        start = up - down + 1e-13
        if start >= 1 or excess(start) >= 0:
            return up - down
        return float(optimize.brentq(excess, start, 1, xtol=1e-14))

    return -upper(lost / n, gained / n), upper(gained / n, lost / n)


def mcnemar(gained: int, lost: int) -> float:
    """Return the p-value of the exact two-sided McNemar test."""
    return min(1.0, 2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5)))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust the p-values of a family of tests by Holm's method, and return them in their order.

    A None, which a `Difference` has when its items are too few, stays None and counts as no test.
    """
    tested = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    if not all(0 <= p <= 1 for p, _ in tested):
        raise ValueError("A p-value must lie between 0 and 1.")
    adjusted, floor = list(p_values), 0.0
    for rank, (p, index) in enumerate(tested):
        adjusted[index] = floor = max(floor, min(1.0, (len(tested) - rank) * float(p)))
    return adjusted


def mcnemar_power(flips: ArrayLike, share_lost: Number, alpha: float = ALPHA) -> Array:
    """Return the chance that the exact test finds a gain, given how many items flipped."""
    flips = np.asarray(flips)
    # The most losses that are still significant: the normal guess, put right by the exact tail.
    losses = np.floor((flips - z_value(alpha) * np.sqrt(flips)) / 2).clip(0)
    losses -= 2 * special.bdtr(losses, flips, 0.5) >= alpha
    return np.asarray(special.bdtr(losses.clip(0), flips, share_lost) * (losses >= 0))


@lru_cache(maxsize=1024)
def _detectable_by_mcnemar(flips: int, n: int) -> float | None:
    """Return the smallest gain that the exact test finds with POWER, if `flips` of `n` flip."""
    if n < _FEWEST_FLIPS:
        return None
    if not flips:  # Then every flip is a gain, and the test needs only enough of them.
        return float(special.betaincinv(_FEWEST_FLIPS, n - _FEWEST_FLIPS + 1, POWER))

    def shortfall(gain: float) -> float:
        share = max(flips / n, gain)  # A gain takes at least that many flips.
        spread = 6 * math.sqrt(n * share) + 6
        counts = np.arange(max(int(n * share - spread), 0), min(int(n * share + spread), n) + 1)
        probs = np.diff(special.bdtr(counts, n, share), prepend=0)
        return float(probs @ mcnemar_power(counts, (1 - gain / share) / 2)) - POWER

    return float(optimize.brentq(shortfall, 1 / n, 1, rtol=1e-4))


def _conclude(
    n: int, estimate: float, items: HalfWidths, seeds: SeedNoise | None, test: Test
) -> Difference:
    """Widen the items' interval by the seeds' noise, and find the level at which it meets zero."""

    def half_widths(alpha: float) -> tuple[float, float]:
        if seeds is None:
            return items(alpha)
        below, above = seeds.widen(items, alpha).tolist()
        return below, above

    def level(z: float) -> float:
        return 2 * float(special.ndtr(-z))

    @cache  # The search begins at the two ends that are checked before it.
    def overshoot(z: float) -> float:
        return half_widths(level(z))[estimate < 0] - abs(estimate)

    if abs(estimate) < 1e-12 or overshoot(1e-6) >= 0:
        p = 1.0
    elif overshoot(_LARGEST_Z) <= 0:
        p = level(_LARGEST_Z)
    else:
        p = level(optimize.brentq(overshoot, 1e-6, _LARGEST_Z, xtol=1e-7))
    below, above = half_widths(ALPHA)
    detectable = (below + above + sum(half_widths(_POWER_LEVEL))) / 2
    return Difference(
        n, estimate, estimate - below, estimate + above, p, "seeds" if seeds else test, detectable
    )


def _within(result: Difference, bound: float) -> Difference:
    """Clip an interval to ±`bound`, which the seeds' noise can carry it past."""
    assert result.low is not None and result.high is not None and result.detectable is not None
    return replace(
        result,
        low=max(result.low, -bound),
        high=min(result.high, bound),
        detectable=result.detectable if result.detectable <= bound else None,
    )


def _runs(model: ArrayLike, baseline: ArrayLike, same_seeds: bool) -> tuple[Array, Array]:
    first, second = (np.atleast_2d(np.asarray(side, np.float64)) for side in (model, baseline))
    if max(first.ndim, second.ndim) > 2:
        raise ValueError("Scores must have a column for each item, and a row for each run.")
    if first.shape[1] != second.shape[1] or not first.size or not second.size:
        raise ValueError("Both models need scores for the same items, and at least one.")
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise ValueError("A score is missing or not finite. Leave that item out for both models.")
    if same_seeds and len(first) != len(second):
        raise ValueError("Runs with the same seeds come in pairs, but one model has more rows.")
    return first, second


def effective_items(n: int, runs: int, single: Number, averaged: Number) -> Array:
    """Return how many items of one run would tell as much as `n` items averaged over `runs`.

    `single` is the variance of the items' changes in one run, and `averaged` that of their means.
    """
    doubt = 1 / n  # One item's worth, so that a handful of flips cannot claim the full saving.
    return np.asarray(n * np.clip((single + doubt) / (averaged + doubt), 1, runs))


@dataclass(frozen=True)
class _Flips:
    """The shares of right-or-wrong items that were gained and lost, averaged over runs."""

    gained: float
    lost: float
    n: float  # The number of single-run items that would tell as much as these do.

    @classmethod
    def of(cls, model: Array, baseline: Array, same_seeds: bool) -> "_Flips":
        runs = max(len(model), len(baseline))
        if not same_seeds:
            model, baseline = model.mean(axis=0)[None], baseline.mean(axis=0)[None]
        gained = float((model * (1 - baseline)).mean())
        lost = float((baseline * (1 - model)).mean())
        single = gained + lost - (gained - lost) ** 2
        averaged = float((model - baseline).mean(axis=0).var())
        return cls(gained, lost, float(effective_items(model.shape[1], runs, single, averaged)))

    @property
    def difference(self) -> float:
        return round(self.gained - self.lost, 15) + 0.0

    def half_widths(self, alpha: float) -> tuple[float, float]:
        low, high = tango(self.gained * self.n, self.lost * self.n, self.n, alpha)
        return self.difference - low, high - self.difference


def paired_accuracy(
    model: ArrayLike, baseline: ArrayLike, *, same_seeds: bool = False
) -> Difference:
    """Compare two models' accuracy on the same questions, question by question.

    With one run of each, the interval is Tango's and the test is the exact McNemar test. With
    several, both also count the noise of the seeds. Questions are taken to be independent: for
    ones that come in clusters, use `paired_mean`.

    Args:
        model: 1 (or True) for each question that the model got right, and 0 for the others, in the
            shape (questions,) for one run or (runs, questions) for a run of each seed.
        baseline: The same for the baseline, with the questions in the same order.
        same_seeds: Whether row i of both has the same seed, so that runs are compared in pairs.

    Raises:
        ValueError: If the shapes do not fit, or a score is neither 0 nor 1.
    """
    model, baseline = _runs(model, baseline, same_seeds)
    if not np.isin(np.vstack([model, baseline]), (0, 1)).all():
        raise ValueError("An accuracy needs scores of 0 or 1. For others, use paired_mean.")
    n, flips = model.shape[1], _Flips.of(model, baseline, same_seeds)
    gained, lost = round(flips.gained * n, 9), round(flips.lost * n, 9)
    seeds = SeedNoise.of([(1, model)], [(1, baseline)], same_seeds=same_seeds)
    if seeds is None:
        detectable = _detectable_by_mcnemar(round(gained + lost), n)
        low, high = tango(gained, lost, n)
        p = mcnemar(round(gained), round(lost))
        return Difference(n, flips.difference, low, high, p, "mcnemar", detectable, gained, lost)
    result = _within(_conclude(n, flips.difference, flips.half_widths, seeds, "score"), 1)
    # Where nothing flips the interval is narrow, but a gain would still need enough flips to show.
    least = _detectable_by_mcnemar(0, round(flips.n))
    detectable = least and result.detectable and max(least, result.detectable)
    return replace(result, detectable=detectable, gained=gained, lost=lost)


def _wilson_half_widths(right: float, n: float) -> HalfWidths:
    def half_widths(alpha: float) -> tuple[float, float]:
        low, high = wilson(right, n, alpha)
        return right / n - low, high - right / n

    return half_widths


def accuracy(scores: ArrayLike) -> tuple[float, float, float]:
    """Return one model's mean accuracy, and Wilson's interval widened by the seeds' noise."""
    runs = np.atleast_2d(np.asarray(scores, np.float64))
    mean, n = float(runs.mean()), _Flips.of(runs, np.zeros_like(runs), True).n
    items, seeds = _wilson_half_widths(mean * n, n), SeedNoise.of([(1, runs)])
    below, above = seeds.widen(items, ALPHA).tolist() if seeds else items(ALPHA)
    return mean, max(mean - below, 0.0), min(mean + above, 1.0)


def contrast(
    model: ArrayLike, baseline: ArrayLike, inside: ArrayLike, *, same_seeds: bool = False
) -> Difference:
    """Measure the gain in accuracy on the items marked `inside`, minus the gain on the others."""
    model, baseline = _runs(model, baseline, same_seeds)
    mask = np.asarray(inside, dtype=bool)
    if mask.all() or not mask.any():
        raise ValueError("A contrast needs items on both of its sides.")
    first, second = (
        _Flips.of(model[:, side], baseline[:, side], same_seeds) for side in (mask, ~mask)
    )
    half_widths = _subtract(first.half_widths, second.half_widths)
    estimate = first.difference - second.difference
    signed = ([(1, scores[:, mask]), (-1, scores[:, ~mask])] for scores in (model, baseline))
    seeds = SeedNoise.of(*signed, same_seeds=same_seeds)
    return _within(_conclude(len(mask), estimate, half_widths, seeds, "score"), 2)


def _subtract(first: HalfWidths, second: HalfWidths) -> HalfWidths:
    """Return the half-widths for the difference of two independent estimates."""

    def half_widths(alpha: float) -> tuple[float, float]:
        (below, above), (other_below, other_above) = first(alpha), second(alpha)
        return math.hypot(below, other_above), math.hypot(above, other_below)

    return half_widths


def unpaired_accuracy(model_right: int, baseline_right: int, n: int) -> Difference:
    """Compare two counts out of `n` whose items are not known, by Newcombe's interval."""
    half_widths = _subtract(
        *(_wilson_half_widths(right, n) for right in (model_right, baseline_right))
    )
    return _within(
        _conclude(n, (model_right - baseline_right) / n, half_widths, None, "unpaired"), 1
    )


def paired_mean(
    model: ArrayLike,
    baseline: ArrayLike,
    *,
    same_seeds: bool = False,
    sizes: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
) -> Difference:
    """Compare two models' mean score on the same items, item by item, with a t interval.

    Args:
        model: A number for each item, such as a loss or 1 for a right answer, in the shape
            (items,) for one run or (runs, items) for a run of each seed.
        baseline: The same for the baseline, with the items in the same order.
        same_seeds: Whether row i of both has the same seed, so that runs are compared in pairs.
        sizes: Each item's size. A model's score is then its total over the total size, as bits per
            byte is for documents' bits and their sizes in bytes.
        clusters: A label for each item, such as its passage or template. Items that share one may
            be correlated, and the interval takes whole clusters as the independent draws.

    Raises:
        ValueError: If the shapes do not fit, a score is not finite, or a size is negative.
    """
    model, baseline = _runs(model, baseline, same_seeds)
    n = model.shape[1]
    sizes = np.ones(n) if sizes is None else np.asarray(sizes, np.float64)
    if sizes.shape != (n,) or not (sizes.min() >= 0 and 0 < sizes.sum() < math.inf):
        raise ValueError(f"`sizes` needs a size of 0 or more for each of {n} items, and not all 0.")
    if clusters is not None:
        if np.shape(clusters) != (n,):
            raise ValueError(f"`clusters` needs one label for each of {n} items.")
        _, index = np.unique(clusters, return_inverse=True)
        totals = ([np.bincount(index, run) for run in side] for side in (model, baseline))
        by_cluster = paired_mean(*totals, same_seeds=same_seeds, sizes=np.bincount(index, sizes))
        return replace(by_cluster, n=n)
    total = float(sizes.sum())
    estimate = float((model.mean(axis=0) - baseline.mean(axis=0)).sum()) / total
    if np.count_nonzero(sizes) < 2:
        return Difference(n, estimate, None, None, None, "t", None)

    def jackknifed(scores: Array) -> Array:
        """Return each item's influence on its run's ratio, scaled so that their mean is it."""
        sums = scores.sum(axis=1, keepdims=True)
        influence = (1 - n) * (sums - scores) / (total - sizes)
        return np.asarray(influence - influence.mean(axis=1, keepdims=True) + sums / total)

    model, baseline = jackknifed(model), jackknifed(baseline)
    error = float((model.mean(axis=0) - baseline.mean(axis=0)).std(ddof=1)) / math.sqrt(n)
    # A few long documents hold much of the text, and leave fewer degrees of freedom than n - 1.
    df = max(total**2 / float((sizes**2).sum()) - 1, 1.0)
    seeds = SeedNoise.of([(1, model)], [(1, baseline)], same_seeds=same_seeds)
    return _conclude(
        n, estimate, lambda alpha: (float(t_value(alpha, df)) * error,) * 2, seeds, "t"
    )
