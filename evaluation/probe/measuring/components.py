"""What each MLP and each head contributes at the last token."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from evaluation.probe.measuring import clock, fits
from evaluation.probe.measuring.hooked_model import HookedModel, Progress, Site
from evaluation.probe.measuring.pairs import Batch, Pair, over
from evaluation.probe.measuring.prompts import Task
from evaluation.probe.results import Component, Components, mean_of

CLASSIFIED = 20  # The heads with the largest total effect.


def _columns(hooked: HookedModel, head: int | None, width: int) -> slice:
    size = width // hooked.heads
    return slice(None) if head is None else slice(head * size, (head + 1) * size)


def _swapped(into: Tensor, columns: slice, values: Tensor) -> Tensor:
    swapped = into.clone()
    swapped[:, columns] = values.to(swapped)
    return swapped


def _effects(hooked: HookedModel, batch: Batch) -> dict[str, Tensor]:
    """Return the effects by block, component and pair. A block's MLP comes after its heads."""
    clean, corrupted = batch.clean, batch.corrupted
    final: Site = ("state", len(hooked.blocks))
    total, direct = [], []
    for block in range(len(hooked.blocks)):
        heads: Site = ("heads", block)
        mlp: Site = ("mlp", block)
        before, clean_heads = corrupted.at(heads), clean.at(heads)
        spans = [_columns(hooked, head, clean_heads.shape[1]) for head in range(hooked.heads)]
        swaps = [_swapped(before, columns, clean_heads[:, columns]) for columns in spans]
        effects = [corrupted.patched(heads, swaps), corrupted.patched(mlp, [clean.at(mlp)])]
        total.append(torch.cat(effects))

        # The projection is affine, so its bias drops out of a difference.
        changes = torch.stack([before, *swaps]) - before
        projected = hooked.module(heads)(changes.to(hooked.device, hooked.model.dtype)).float()
        added = [*(projected[1:] - projected[0]).cpu(), clean.at(mlp) - corrupted.at(mlp)]
        direct.append(corrupted.patched(final, [corrupted.at(final) + change for change in added]))
    return {"total": torch.stack(total), "direct": torch.stack(direct)}


def classify(head: Component) -> Literal["operand", "sum", "mixed"] | None:
    """Say whether a head moves a and b to later blocks, writes a+b to the output, or does both."""
    whole = head.fits[clock.BOTH].value
    if whole <= 0 or head.total.value <= 0:
        return None

    def share(part: float, of: float) -> float:
        return min(max(part / of, 0.0), 1.0)

    direct = share(head.direct.value, head.total.value)
    operand = (1 - direct) * share(head.fits[clock.OPERANDS].value, whole)
    total = direct * share(head.fits[clock.SUM].value, whole)
    if (1 - operand) * (1 - total) > max(operand, total):
        return "mixed"
    return "operand" if operand > total else "sum"


def _site(component: Component) -> Site:
    return "mlp" if component.head is None else "heads", component.block


def _add_fits(
    hooked: HookedModel,
    task: Task,
    pairs: Sequence[Pair],
    seed: int,
    chosen: Sequence[Component],
    on_progress: Progress,
) -> None:
    """Score each helix fit of a component's output in place of that output."""
    sample, fitted = clock.Sample(hooked, task, seed, [*map(_site, chosen)]), []
    for component in chosen:
        values = sample.values[_site(component)]
        columns = _columns(hooked, component.head, values.shape[1])
        fitted.append((_site(component), columns, sample.helices(fits.Cloud(values[:, columns]))))

    def measure(batch: Batch) -> dict[str, Tensor]:
        scores = []
        for site, columns, helices in fitted:
            before, predicted = batch.corrupted.at(site), clock.predicted(helices, batch)
            swaps = [_swapped(before, columns, values) for values in predicted.values()]
            scores.append(batch.corrupted.patched(site, swaps))
        return dict(zip(predicted, torch.stack(scores, 1), strict=True))

    effects = over(hooked, pairs, measure, on_progress)
    for index, component in enumerate(chosen):
        component.fits = {name: mean_of(scores[index]) for name, scores in effects.items()}


def measure_components(
    hooked: HookedModel, task: Task, pairs: Sequence[Pair], seed: int, on_progress: Progress
) -> Components:
    """Measure each MLP's and head's total and direct effect, and classify the strongest heads."""
    effects = over(
        hooked, pairs, lambda batch: _effects(hooked, batch), lambda done: on_progress(0.6 * done)
    )
    every = [
        Component(
            block=block,
            head=index if index < hooked.heads else None,
            total=mean_of(effects["total"][block, index]),
            direct=mean_of(effects["direct"][block, index]),
        )
        for block in range(len(hooked.blocks))
        for index in range(hooked.heads + 1)
    ]
    mlps = [component for component in every if component.head is None]
    heads = [component for component in every if component.head is not None]
    # A head whose effect may be nothing has no class to find.
    strong = [head for head in heads if (head.total.low or 0) > 0]
    strong = sorted(strong, key=lambda head: -head.total.value)[:CLASSIFIED]
    _add_fits(hooked, task, pairs, seed, mlps + strong, lambda done: on_progress(0.6 + 0.4 * done))
    for head in strong:
        head.kind = classify(head)
    return Components(n=len(pairs), mlps=mlps, heads=heads)
