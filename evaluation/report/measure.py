"""One kind of score, compared between models on any slice of its items."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from evaluation import statistics
from evaluation.report.reading.scores import Scores
from evaluation.report.results import Compared, Pair, Row
from evaluation.report.slices import Mask, Slice
from evaluation.statistics import Array, Difference

Runs = Mapping[str, Sequence[Scores]]


@dataclass
class Measure:
    """One score for each item, from each run of each model."""

    pairs: Sequence[Pair]
    values: dict[str, Array]
    seeds: dict[str, list[int | None]]
    sizes: Array | None = None  # Set where scores are totals over items of unequal size.

    @classmethod
    def of(cls, runs: Runs, pairs: Sequence[Pair], get: Callable[[Scores], Any]) -> "Measure":
        """Gather the scores that `get` returns for each run; None means that it has none."""
        measure = cls(pairs, {}, {})
        for name, group in runs.items():
            if by_seed := [
                (run.seed, measured) for run in group if (measured := get(run)) is not None
            ]:
                measure.seeds[name] = [seed for seed, _ in by_seed]
                measure.values[name] = np.array(
                    [np.asarray(measured, float) for _, measured in by_seed]
                )
        return measure

    def _sides(self) -> Iterable[tuple[Pair, Array, Array, bool]]:
        for pair in self.pairs:
            if pair.model in self.values and pair.baseline in self.values:
                same_seeds = self.seeds[pair.model] == self.seeds[pair.baseline]
                yield pair, self.values[pair.model], self.values[pair.baseline], same_seeds

    def _compared(self, pair: Pair, difference: Difference) -> Compared:
        return Compared(
            model=pair.model,
            baseline=pair.baseline,
            model_runs=len(self.values[pair.model]),
            baseline_runs=len(self.values[pair.baseline]),
            **asdict(difference),
        )

    def row(self, part: Slice) -> Row:
        """Score every model and compare every pair on one slice."""
        mask = part.mask
        row = Row(label=part.label, group=part.group, n=None if mask is None else int(mask.sum()))
        if mask is None or not row.n:
            return row
        sizes = None if self.sizes is None else self.sizes[mask]
        for name, values in self.values.items():
            total = row.n if sizes is None else sizes.sum()
            row.scores[name] = float(values[:, mask].mean(axis=0).sum() / total)
        for pair, model, baseline, same_seeds in self._sides():
            model, baseline = model[:, mask], baseline[:, mask]
            if sizes is not None:
                difference = statistics.paired_mean(
                    model, baseline, sizes=sizes, same_seeds=same_seeds
                )
            else:
                difference = statistics.paired_accuracy(model, baseline, same_seeds=same_seeds)
            compared = self._compared(pair, difference)
            if sizes is None and len(model) > 1 and (same_seeds or len(baseline) == 1):
                for seed, change in zip(self.seeds[pair.model], model - baseline, strict=True):
                    flips = int((change > 0).sum()), int((change < 0).sum())
                    compared.mcnemar_by_seed[str(seed)] = statistics.mcnemar(*flips)
            row.differences.append(compared)
        return row

    def rows(self, parts: Mapping[str, Slice]) -> dict[str, Row]:
        """Return a row for each slice, with their tests adjusted as one family."""
        return adjusted({key: self.row(part) for key, part in parts.items()}, self.pairs)

    def contrast(self, label: str, inside: Mask, among: Mask) -> Row:
        """Compare the gain on the items `inside` with that on the rest of those in `among`."""
        row = Row(label=label, group="contrast", n=int(among.sum()))
        if inside[among].any() and not inside[among].all():
            for pair, model, baseline, same_seeds in self._sides():
                difference = statistics.contrast(
                    model[:, among], baseline[:, among], inside[among], same_seeds=same_seeds
                )
                row.differences.append(self._compared(pair, difference))
        return row


def adjusted(rows: dict[str, Row], pairs: Sequence[Pair]) -> dict[str, Row]:
    """Fill in Holm's p, with the rows as one family for each comparison, and return them."""
    for pair in pairs:
        family = [compared for row in rows.values() if (compared := row.between(pair))]
        for compared, p in zip(
            family, statistics.holm([compared.p for compared in family]), strict=True
        ):
            compared.p_holm = p
    return rows
