"""The last token: whether its state holds the sum's helix, and fits to what is written there."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from evaluation.probe.measuring import fits
from evaluation.probe.measuring.hooked_model import HookedModel, Part, Progress, Site
from evaluation.probe.measuring.pairs import Batch, Pair, by_layer, curves
from evaluation.probe.measuring.prompts import Task
from evaluation.probe.results import Curves

SUM, OPERANDS, BOTH = "helix(a+b)", "helix(a, b)", "helix(a, b, a+b)"
SAMPLE = 1000  # Sums that the fits are made on, whose states are held in memory.


def features(a: Tensor, b: Tensor) -> dict[str, Tensor]:
    """Return the features of each of the three helix fits, with a row for each sum."""
    operands, total = torch.cat([fits.helix(a), fits.helix(b)], 1), fits.helix(a + b)
    return {SUM: total, OPERANDS: operands, BOTH: torch.cat([operands, total], 1)}


class Sample:
    """Some parts of the model at the last token, over a random sample of the sums."""

    def __init__(self, hooked: HookedModel, task: Task, seed: int, sites: Sequence[Site]):
        questions = sorted(Random(seed).sample(task.questions, SAMPLE))
        self.values = hooked.at_last_token(
            [*map(task.text, questions)], dict.fromkeys(sites, slice(None)), lambda _: None
        )
        a, b, _ = torch.tensor(questions).T
        self._features = features(a, b)

    def helices(self, cloud: fits.Cloud) -> dict[str, fits.Fit]:
        """Fit each helix to some of the sample's states."""
        return {name: cloud.fit(table) for name, table in self._features.items()}


def predicted(helices: dict[str, fits.Fit], batch: Batch) -> dict[str, Tensor]:
    """Return each fit's prediction of the states of a batch's clean prompts."""
    return {name: helices[name](table) for name, table in features(batch.a, batch.b).items()}


def sites_of(part: Part, layers: int) -> list[Site]:
    """Return the sites of one part in the first `layers` layers."""
    return [(part, layer) for layer in range(layers)]


def patch(
    hooked: HookedModel, task: Task, pairs: Sequence[Pair], seed: int, on_progress: Progress
) -> Curves:
    """Patch the last token's state at each layer with the clean one, and with each fit of it."""
    sites = sites_of("state", len(hooked.blocks) + 1)
    sample, fitted = Sample(hooked, task, seed, sites), {}
    for site in sites:
        cloud = fits.Cloud(sample.values.pop(site))
        sizes = (fits.PARAMETERS, 3 * fits.PARAMETERS)
        fitted[site] = sample.helices(cloud), {f"pca{size}": cloud.pca(size) for size in sizes}

    def measure(batch: Batch) -> dict[str, Tensor]:
        layers = []
        for site, (helices, projections) in fitted.items():
            clean = batch.clean.at(site)
            projected = {name: project(clean) for name, project in projections.items()}
            layers.append({"state": clean, **predicted(helices, batch), **projected})
        return by_layer(batch.corrupted, layers, batch.corrupted.last)

    return curves(hooked, pairs, measure, SUM, on_progress)
