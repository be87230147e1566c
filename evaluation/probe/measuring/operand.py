"""Does the model use the helix? Patches and ablations of the first operand's state."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evaluation.probe.measuring import behaviour, fits
from evaluation.probe.measuring.hooked_model import HookedModel, Progress
from evaluation.probe.measuring.pairs import (
    Batch,
    Pair,
    by_layer,
    curves,
    draw_pairs,
    encoded,
    solved,
)
from evaluation.probe.measuring.prompts import VALUES, Question, Task
from evaluation.probe.measuring.representation import last_states
from evaluation.probe.results import Curves, OtherTask

_FEWEST_PAIRS = 10
_HELIX = fits.helix(torch.tensor(VALUES))


def _states(hooked: HookedModel, task: Task) -> Tensor:
    """Return the operand's states, without the last layer, where nothing reads them."""
    prompts = encoded(hooked, task, [Question(a, 0, 0) for a in VALUES])
    return last_states(hooked, [prompt[: operand + 1] for prompt, operand in prompts])[:-1]


def _patch(
    hooked: HookedModel,
    tables: list[dict[str, Tensor]],
    pairs: Sequence[Pair],
    on_progress: Progress,
    *,
    ablating: bool = False,
) -> Curves:
    """Patch in the states of `tables`, which are by layer, patch and value of the operand."""

    def measure(batch: Batch) -> dict[str, Tensor]:
        layers = [{name: table[batch.a] for name, table in layer.items()} for layer in tables]
        gains = by_layer(batch.clean if ablating else batch.corrupted, layers, batch.operand)
        return {name: -gain if ablating else gain for name, gain in gains.items()}

    return curves(hooked, pairs, measure, "helix", on_progress)


def patch(hooked: HookedModel, task: Task, pairs: Sequence[Pair], on_progress: Progress) -> Curves:
    """Give the corrupted run the clean operand's state, or a fit's prediction of it."""
    tables = [
        {"state": layer, **fits.predictions(layer), "held_out": fits.held_out(layer, _HELIX)}
        for layer in _states(hooked, task)
    ]
    return _patch(hooked, tables, pairs, on_progress)


def ablate(hooked: HookedModel, task: Task, pairs: Sequence[Pair], on_progress: Progress) -> Curves:
    """Measure what the clean run loses with the mean in place of its state, or of a subspace."""
    tables = []
    for layer in _states(hooked, task):
        cloud, order = fits.Cloud(layer), fits.fixed_order(len(layer))
        tables.append(
            {
                "state": cloud.mean.expand_as(layer),
                "helix": cloud.fit(_HELIX).without(layer),
                "shuffled": cloud.fit(_HELIX[order]).without(layer),
            }
        )
    return _patch(hooked, tables, pairs, on_progress, ablating=True)


def other_task(
    hooked: HookedModel, task: Task, count: int, seed: int, on_progress: Progress
) -> OtherTask:
    """Ask another task, and patch its operand if the model gets enough of it right."""
    written = behaviour.write(hooked, task, lambda _: None)
    accuracy = behaviour.accuracy_of(hooked.codec, task, written)
    pool = solved(hooked, task, written)
    pairs, patching = draw_pairs(pool, count, seed), None
    if len(pairs) >= min(count, _FEWEST_PAIRS) and len(pool) >= behaviour.ENOUGH * accuracy.n:
        tables = []
        for layer in _states(hooked, task):
            predicted = fits.predictions(layer)
            tables.append({"state": layer, "helix": predicted["helix"], "pca": predicted["pca"]})
        patching = _patch(hooked, tables, pairs, on_progress)
    return OtherTask(name=task.name, accuracy=accuracy, patching=patching)
