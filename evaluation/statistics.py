"""Differences between two models on the same items, with 95% intervals and tests.

Scores come as arrays with a row for each run (a seed) and a column for each item. Two sources of
noise are counted: which items were asked and, given several runs, which seeds were drawn.
docs/statistics.md gives the formulas and their measured coverage.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

ALPHA = 0.05
POWER = 0.8
# The two-sided level whose critical value is the one-sided quantile of POWER.
_POWER_LEVEL = 2 * (1 - POWER)
# With fewer flips than this, the exact test cannot reach ALPHA even if all go one way.
_FEWEST_FLIPS = math.ceil(math.log2(2 / ALPHA))
_LARGEST_Z = 8.0  # A p found from an interval goes no lower than about 1e-15.

Array = NDArray[np.float64]
Test = Literal["mcnemar", "score", "t", "seeds", "unpaired"]
# How far an interval of the level 1 - alpha reaches below and above its estimate.
Reach = Callable[[float], tuple[float, float]]


@dataclass(frozen=True)
class Difference:
    """A model minus its baseline, in the scores' own unit. None where the items are too few."""

    n: int
    difference: float
    low: float | None
    high: float | None
    p: float | None
    test: Test
    detectable: float | None  # The smallest true difference found with POWER at ALPHA.
    gained: float | None = None  # Right-or-wrong items only; with several runs, the mean.
    lost: float | None = None


def _z(alpha: float) -> float:
    return -float(special.ndtri(alpha / 2))


def _t(alpha: float, freedom: float) -> float:
    return -float(special.stdtrit(freedom, alpha / 2))


def wilson(right: float, n: float, alpha: float = ALPHA) -> tuple[float, float]:
    """The score interval for one accuracy. The count may be a mean over runs."""
    z = _z(alpha)
    centre = (right + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(right * (n - right) / n + z**2 / 4) / (n + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def tango(gained: float, lost: float, n: float, alpha: float = ALPHA) -> tuple[float, float]:
    """Tango's score interval for the difference of two paired accuracies."""
    z = _z(alpha)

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
    """The exact two-sided McNemar test: could a fair coin have split the flips so unevenly?"""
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


def _detectable_by_mcnemar(flips: int, n: int) -> float | None:
    """The smallest gain that the exact test finds with POWER, where about `flips` of `n` flip."""
    if n < _FEWEST_FLIPS:
        return None
    if not flips:  # Then every flip is a gain, and the test needs only enough of them.
        return float(special.betaincinv(_FEWEST_FLIPS, n - _FEWEST_FLIPS + 1, POWER))

    def shortfall(gain: float) -> float:
        share = max(flips / n, gain)  # A gain takes at least that many flips.
        spread = 6 * math.sqrt(n * share) + 6
        counts = np.arange(max(int(n * share - spread), 0), min(int(n * share + spread), n) + 1)
        chances = np.diff(special.bdtr(counts, n, share), prepend=0)
        # The most losses that are still significant: the normal guess, put right by the exact tail.
        losses = np.floor((counts - _z(ALPHA) * np.sqrt(counts)) / 2).clip(0)
        losses -= 2 * special.bdtr(losses, counts, 0.5) >= ALPHA
        found = special.bdtr(losses.clip(0), counts, (1 - gain / share) / 2) * (losses >= 0)
        return float(chances @ found) - POWER

    return float(optimize.brentq(shortfall, 1 / n, 1, rtol=1e-4))


@dataclass(frozen=True)
class _SeedNoise:
    """What several runs say about the variance of their mean."""

    runs: int
    between: float  # From the spread of the runs' totals.
    counted: float  # The part of it that is item by item, and so is in the items' interval too.

    @classmethod
    def of(cls, *groups: tuple[int, Array]) -> "_SeedNoise":
        """For a signed sum of means, each over its own items of the same runs."""
        totals = sum(sign * scores.mean(axis=1) for sign, scores in groups)
        runs, counted = len(groups[0][1]), 0.0
        for _, scores in groups:
            if scores.shape[1] > 1:
                centred = scores - scores.mean(axis=0)
                counted += centred.var(axis=1, ddof=1).sum() / ((runs - 1) * scores.size)
        return cls(runs, float(np.var(totals, ddof=1)) / runs, counted)

    def term(self, alpha: float) -> float:
        """What this adds to the square of an interval's reach."""
        return max(
            0.0, _t(alpha, self.runs - 1) ** 2 * self.between - _z(alpha) ** 2 * self.counted
        )


def _seed_noise(matched: bool, *groups: tuple[int, Array, Array]) -> list[_SeedNoise]:
    """Matched runs vary as pairs; otherwise each side varies by itself."""
    if matched:
        sides = [[(sign, model - baseline) for sign, model, baseline in groups]]
    else:
        sides = [
            [(sign, model) for sign, model, _ in groups],
            [(sign, baseline) for sign, _, baseline in groups],
        ]
    return [_SeedNoise.of(*side) for side in sides if len(side[0][1]) > 1]


def _conclude(
    n: int, estimate: float, items: Reach, seeds: Sequence[_SeedNoise], test: Test
) -> Difference:
    """Widen the items' interval by the seeds' term, and find the level at which it meets zero."""

    def reach(alpha: float) -> tuple[float, float]:
        extra = sum(noise.term(alpha) for noise in seeds)
        below, above = items(alpha)
        return math.sqrt(below**2 + extra), math.sqrt(above**2 + extra)

    def level(z: float) -> float:
        return 2 * float(special.ndtr(-z))

    def overshoot(z: float) -> float:
        return reach(level(z))[estimate < 0] - abs(estimate)

    if abs(estimate) < 1e-12 or overshoot(1e-6) >= 0:
        p = 1.0
    elif overshoot(_LARGEST_Z) <= 0:
        p = level(_LARGEST_Z)
    else:
        p = level(optimize.brentq(overshoot, 1e-6, _LARGEST_Z, xtol=1e-7))
    below, above = reach(ALPHA)
    detectable = (below + above + sum(reach(_POWER_LEVEL))) / 2
    return Difference(
        n, estimate, estimate - below, estimate + above, p, "seeds" if seeds else test, detectable
    )


def _within(result: Difference, bound: float) -> Difference:
    """The seeds' term knows no bounds, but a difference of accuracies does."""
    assert result.low is not None and result.high is not None and result.detectable is not None
    return replace(
        result,
        low=max(result.low, -bound),
        high=min(result.high, bound),
        detectable=result.detectable if result.detectable <= bound else None,
    )


def _runs(model: ArrayLike, baseline: ArrayLike, matched: bool) -> tuple[Array, Array]:
    first, second = (np.atleast_2d(np.asarray(side, np.float64)) for side in (model, baseline))
    if first.shape[1] != second.shape[1] or not first.size or not second.size:
        raise ValueError("Both models need scores for the same items, and at least one.")
    if matched and len(first) != len(second):
        raise ValueError("Matched runs come in pairs.")
    return first, second


@dataclass(frozen=True)
class _Flips:
    """The shares of right-or-wrong items that were gained and lost, averaged over runs."""

    gained: float
    lost: float
    n: float  # The number of single-run items that would tell as much as these do.

    @classmethod
    def of(cls, model: Array, baseline: Array, matched: bool) -> "_Flips":
        runs = max(len(model), len(baseline))
        if not matched:
            model, baseline = model.mean(axis=0)[None], baseline.mean(axis=0)[None]
        gained = float((model * (1 - baseline)).mean())
        lost = float((baseline * (1 - model)).mean())
        single = gained + lost - (gained - lost) ** 2
        averaged = float((model - baseline).mean(axis=0).var())
        # One item's worth of doubt, so that a handful of flips cannot claim the full saving.
        doubt = 1 / model.shape[1]
        saving = min(max((single + doubt) / (averaged + doubt), 1.0), runs)
        return cls(gained, lost, model.shape[1] * saving)

    @property
    def difference(self) -> float:
        return round(self.gained - self.lost, 15) + 0.0

    def reach(self, alpha: float) -> tuple[float, float]:
        low, high = tango(self.gained * self.n, self.lost * self.n, self.n, alpha)
        return self.difference - low, high - self.difference


def paired_accuracy(model: ArrayLike, baseline: ArrayLike, *, matched: bool = False) -> Difference:
    """Compare right-or-wrong scores. `matched` says that both sides' rows share their seeds."""
    model, baseline = _runs(model, baseline, matched)
    n, flips = model.shape[1], _Flips.of(model, baseline, matched)
    gained, lost = round(flips.gained * n, 9), round(flips.lost * n, 9)
    seeds = _seed_noise(matched, (1, model, baseline))
    if not seeds:
        detectable = _detectable_by_mcnemar(round(gained + lost), n)
        low, high = tango(gained, lost, n)
        p = mcnemar(round(gained), round(lost))
        return Difference(n, flips.difference, low, high, p, "mcnemar", detectable, gained, lost)
    result = _within(_conclude(n, flips.difference, flips.reach, seeds, "score"), 1)
    # Where nothing flips the interval is narrow, but a gain would still need enough flips to show.
    least = _detectable_by_mcnemar(0, round(flips.n))
    detectable = least and result.detectable and max(least, result.detectable)
    return replace(result, detectable=detectable, gained=gained, lost=lost)


def accuracy(scores: ArrayLike) -> tuple[float, float, float]:
    """One model's mean over its runs, and Wilson's interval widened by the seeds' term."""
    runs = np.atleast_2d(np.asarray(scores, np.float64))
    mean, n = float(runs.mean()), _Flips.of(runs, np.zeros_like(runs), True).n
    low, high = wilson(mean * n, n)
    extra = _SeedNoise.of((1, runs)).term(ALPHA) if len(runs) > 1 else 0
    below, above = (math.sqrt(reach**2 + extra) for reach in (mean - low, high - mean))
    return mean, max(mean - below, 0.0), min(mean + above, 1.0)


def contrast(
    model: ArrayLike, baseline: ArrayLike, inside: ArrayLike, *, matched: bool = False
) -> Difference:
    """The gain in accuracy on the items marked `inside`, minus the gain on the others."""
    model, baseline = _runs(model, baseline, matched)
    mask = np.asarray(inside, dtype=bool)
    if mask.all() or not mask.any():
        raise ValueError("A contrast needs items on both of its sides.")
    groups = [(sign, model[:, side], baseline[:, side]) for sign, side in ((1, mask), (-1, ~mask))]
    first, second = (_Flips.of(ours, theirs, matched) for _, ours, theirs in groups)
    reach = _subtract(first.reach, second.reach)
    estimate = first.difference - second.difference
    return _within(_conclude(len(mask), estimate, reach, _seed_noise(matched, *groups), "score"), 2)


def _subtract(first: Reach, second: Reach) -> Reach:
    """The reach for the difference of two independent estimates, by squaring and adding."""

    def reach(alpha: float) -> tuple[float, float]:
        (below, above), (other_below, other_above) = first(alpha), second(alpha)
        return math.hypot(below, other_above), math.hypot(above, other_below)

    return reach


def unpaired_accuracy(model_right: int, baseline_right: int, n: int) -> Difference:
    """Newcombe's interval, for two counts out of `n` whose items are not known."""

    def around(right: int) -> Reach:
        def reach(alpha: float) -> tuple[float, float]:
            low, high = wilson(right, n, alpha)
            return right / n - low, high - right / n

        return reach

    reach = _subtract(around(model_right), around(baseline_right))
    return _within(_conclude(n, (model_right - baseline_right) / n, reach, [], "unpaired"), 1)


def paired_ratio(
    model: ArrayLike, baseline: ArrayLike, sizes: ArrayLike | None = None, *, matched: bool = False
) -> Difference:
    """Compare totals per unit of size, such as bits per byte; with no `sizes`, plain means."""
    model, baseline = _runs(model, baseline, matched)
    n = model.shape[1]
    sizes = np.ones(n) if sizes is None else np.asarray(sizes, np.float64)
    total = float(sizes.sum())
    estimate = float((model.mean(axis=0) - baseline.mean(axis=0)).sum()) / total
    if np.count_nonzero(sizes) < 2:
        return Difference(n, estimate, None, None, None, "t", None)

    def jackknifed(scores: Array) -> Array:
        """Each item's pull on its run's ratio, scaled so that the ratio acts as their mean."""
        sums = scores.sum(axis=1, keepdims=True)
        pulls = (1 - n) * (sums - scores) / (total - sizes)
        return np.asarray(pulls - pulls.mean(axis=1, keepdims=True) + sums / total)

    model, baseline = jackknifed(model), jackknifed(baseline)
    error = float((model.mean(axis=0) - baseline.mean(axis=0)).std(ddof=1)) / math.sqrt(n)
    # A few long documents hold much of the text, and leave fewer degrees of freedom than n - 1.
    freedom = max(total**2 / float((sizes**2).sum()) - 1, 1.0)
    seeds = _seed_noise(matched, (1, model, baseline))
    return _conclude(n, estimate, lambda alpha: (_t(alpha, freedom) * error,) * 2, seeds, "t")
