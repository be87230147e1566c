"""The neurons that matter at the last token, a check that they do, and their periods."""

from collections.abc import Sequence
from functools import partial
from random import Random

import torch
from torch import Tensor

from evaluation.probe.measuring import clock, fits
from evaluation.probe.measuring.hooked_model import HookedModel, Progress, Site
from evaluation.probe.measuring.pairs import Batch, Pair, Solved, over, traces
from evaluation.probe.measuring.prompts import VALUES, Task
from evaluation.probe.measuring.trace import at_first_column
from evaluation.probe.results import Kept, Mean, Neuron, Neurons
from evaluation.statistics import accuracy

TOP_SHARE = 0.01
_SHARES = (0, 0.001, TOP_SHARE, 0.03, 0.1, 0.3)
_PICTURES = 4


def _nudged(nudge: Tensor, values: Tensor) -> Tensor:
    return at_first_column(values[:, 0] + nudge.to(values), values)


def _attribute(sites: Sequence[Site], batch: Batch) -> dict[str, Tensor]:
    """Return attributions and activations by block and neuron, summed over the batch's pairs."""
    run = batch.corrupted
    clean, corrupted = (torch.stack([*map(side.at, sites)]) for side in (batch.clean, run))
    with torch.enable_grad():
        nudges = torch.zeros_like(clean, requires_grad=True)
        hooks = {site: partial(_nudged, nudge) for site, nudge in zip(sites, nudges, strict=True)}
        (slopes,) = torch.autograd.grad(run.scores(run.resume(0, run.last, hooks)).sum(), nudges)
    return {
        "attribution": ((clean - corrupted) * slopes).sum(1)[..., None],
        "activation": clean.sum(1)[..., None],
    }


def _only(keep: Tensor, mean: Tensor, values: Tensor) -> Tensor:
    return at_first_column(values[:, 0].where(keep.to(values.device), mean.to(values)), values)


def _check(
    hooked: HookedModel, ranking: Tensor, means: Tensor, items: Sequence[Solved], seed: int
) -> list[Kept]:
    """Set all but the first neurons of `ranking`, or as many random ones, to their mean."""
    shuffled = torch.randperm(len(ranking), generator=torch.Generator().manual_seed(seed))
    counts = [max(round(share * len(ranking)), bool(share)) for share in _SHARES]
    right: dict[tuple[int, bool], list[Tensor]] = {}
    for trace in traces(hooked, items):
        for count, top in dict.fromkeys((count, top) for count in counts for top in (True, False)):
            keep = torch.zeros(len(ranking), dtype=torch.bool)
            keep[(ranking if top else shuffled)[:count]] = True
            layers = zip(clock.sites_of("neurons", len(means)), keep.view_as(means), strict=True)
            hooks = {site: partial(_only, kept, means[site[1]]) for site, kept in layers}
            output = trace.resume(0, trace.last, hooks)
            right.setdefault((count, top), []).append(trace.right(output))

    def share_right(count: int, top: bool) -> Mean:
        value, low, high = accuracy(torch.cat(right[count, top]))
        return Mean(value=value, low=low, high=high)

    return [
        Kept(share=share, neurons=n, top=share_right(n, True), random=share_right(n, False))
        for share, n in zip(_SHARES, counts, strict=True)
    ]


def periodic_fit(values: Tensor, a: Tensor, b: Tensor) -> list[tuple[float | None, str | None]]:
    """Fit each column to the helices of a, b and a+b, and return R² and the strongest term."""
    features = clock.features(a, b)[clock.BOTH]
    features -= features.mean(0)
    kinds = ["linear", *(f"period {period}" for period, _ in fits.TERMS)]
    names = [f"{variable}, {kind}" for variable in ("a", "b", "a+b") for kind in kinds]
    terms = {name: torch.tensor([name == other for other in names]) for name in names}
    inverse, fitted = torch.linalg.pinv(features, rtol=1e-9), []
    for column in values.T:
        centred = column.double() - column.double().mean()
        weights = inverse @ centred
        r2 = fits.r_squared(centred, features @ weights) if column.min() < column.max() else None
        spread = {name: float((features[:, at] @ weights[at]).var()) for name, at in terms.items()}
        fitted.append((r2, None if r2 is None else max(spread, key=spread.__getitem__)))
    return fitted


def measure_neurons(
    hooked: HookedModel,
    task: Task,
    pairs: Sequence[Pair],
    pool: Sequence[Solved],
    seed: int,
    on_progress: Progress,
) -> Neurons:
    """Rank the neurons by attribution, check the ranking, and fit the periods of the top 1%."""
    sites = clock.sites_of("neurons", len(hooked.blocks))
    totals = over(hooked, pairs, partial(_attribute, sites), lambda _: None)
    attribution, means = (totals[key].sum(-1) / len(pairs) for key in ("attribution", "activation"))
    # By size: keeping those that raise a logit, without those that hold it back, overshoots.
    ranking = attribution.flatten().abs().argsort(descending=True, stable=True)

    used = {item.question for pair in pairs for item in pair}
    unused = [item for item in pool if item.question not in used] or list(pool)
    items = Random(seed).sample(unused, min(len(unused), 2 * len(pairs)))
    kept = _check(hooked, ranking, means, items, seed)

    count = next(row.neurons for row in kept if row.share == TOP_SHARE)
    top = [divmod(flat, means.shape[1]) for flat in ranking[:count].tolist()]
    chosen: dict[Site, list[int]] = {}
    for block, index in top:
        chosen.setdefault(("preactivations", block), []).append(index)
    grids = hooked.at_last_token([*map(task.text, task.questions)], chosen, on_progress)
    columns = [(site[1], index) for site in chosen for index in chosen[site]]
    values = torch.cat([grids.pop(site) for site in chosen], 1)
    a, b, _ = torch.tensor(task.questions).T
    neurons = {
        at: Neuron(block=at[0], index=at[1], attribution=float(attribution[at]), r2=r2, term=term)
        for at, (r2, term) in zip(columns, periodic_fit(values, a, b), strict=True)
    }
    for at in top[:_PICTURES]:
        grid = values[:, columns.index(at)].double().round(decimals=3)
        neurons[at].grid = grid.view(len(VALUES), -1).tolist()
    return Neurons(total=len(ranking), n=len(items), kept=kept, top=[neurons[at] for at in top])
