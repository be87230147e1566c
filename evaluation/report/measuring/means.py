"""Comparing means of scores that are not right or wrong, or that come in clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evaluation import statistics
from evaluation.report.measure import Measure
from evaluation.report.results import Row
from evaluation.report.slices import Mask, Slice
from evaluation.statistics import Array, Difference

# Fewer independent items get no interval. Five fall one way by luck in 6% of comparisons.
FEWEST_ITEMS = 6


def _without_interval(difference: Difference) -> Difference:
    return replace(difference, low=None, high=None, p=None, detectable=None)


def _paired_mean(sides: Sequence[Array], *, same_seeds: bool, **items: Any) -> Difference:
    """Compare two models' means, by the seeds' own differences alone where the seeds are the same.

    Given both models' runs, `paired_mean` also tries Welch's interval. That second chance raises
    false alarms towards 6% where seeds outweigh items, as they often do in a sharp measure.
    """
    model, baseline = sides
    if same_seeds:
        model, baseline = model - baseline, np.zeros_like(baseline[:1])
    return statistics.paired_mean(model, baseline, **items)


def _wider(first: Difference, second: Difference) -> Difference:
    """Return `first` with the larger p of the two, and an interval that holds both of theirs."""
    assert first.low is not None and first.high is not None and first.p is not None
    assert second.low is not None and second.high is not None and second.p is not None
    detectable = second.detectable and max(first.detectable or 0, second.detectable)
    low, high = min(first.low, second.low), max(first.high, second.high)
    return replace(first, low=low, high=high, p=max(first.p, second.p), detectable=detectable)


@dataclass
class Means(Measure):
    """Any number for each item, compared by paired t intervals."""

    clusters: Array | None = None  # A label for each item, where those that share one correlate.
    binary: bool = False  # Whether every score is 0 or 1.

    def row(self, part: Slice) -> Row:
        """Score every model and compare every pair on one slice."""
        mask = part.mask
        row = Row(label=part.label, group=part.group, n=None if mask is None else int(mask.sum()))
        if mask is None or not row.n:
            return row
        row.scores = {name: float(runs[:, mask].mean()) for name, runs in self.values.items()}
        for pair, model, baseline, same_seeds in self._sides():
            difference = self.difference(model, baseline, mask, same_seeds=same_seeds)
            row.differences.append(self._compared(pair, difference))
        return row

    def difference(
        self, model: Array, baseline: Array, mask: Mask, *, same_seeds: bool = False
    ) -> Difference:
        """Compare two models' runs on some of the items."""
        sides = model[:, mask], baseline[:, mask]
        clusters = None if self.clusters is None else self.clusters[mask]
        difference = _paired_mean(sides, same_seeds=same_seeds, clusters=clusters)
        if (difference.n if clusters is None else len(np.unique(clusters))) < FEWEST_ITEMS:
            return _without_interval(difference)
        if self.binary:  # A handful of flips that all go one way would pass a t test.
            return _wider(difference, statistics.paired_accuracy(*sides, same_seeds=same_seeds))
        return difference

    def contrast(self, label: str, inside: Mask, among: Mask) -> Row:
        """Compare the gain on the items `inside` with that on the rest of those in `among`."""
        row = Row(label=label, group="contrast", n=int(among.sum()))
        if inside[among].any() and not inside[among].all():
            for pair, model, baseline, same_seeds in self._sides():
                sides = model[:, among], baseline[:, among]
                difference = _contrast(sides, inside[among], same_seeds=same_seeds)
                row.differences.append(self._compared(pair, difference))
        return row


def _contrast(sides: Sequence[Array], inside: Mask, *, same_seeds: bool) -> Difference:
    """Return the gain in the mean inside a mask, minus the gain outside it.

    The contrast is written as a total over the size of the smaller part. Each item of that part
    counts its lead over the other part's mean. The other part's items have no size and add up to
    nothing, but bring that mean's noise. So the degrees of freedom are the smaller part's.
    """
    smaller = inside if inside.sum() <= (~inside).sum() else ~inside
    weights = np.where(smaller, 1, -smaller.sum() / (~smaller).sum())
    sign = 1 if smaller is inside else -1
    terms = [sign * weights * (runs - runs[:, ~smaller].mean(axis=1)[:, None]) for runs in sides]
    difference = _paired_mean(terms, same_seeds=same_seeds, sizes=smaller)
    return difference if smaller.sum() >= FEWEST_ITEMS else _without_interval(difference)
