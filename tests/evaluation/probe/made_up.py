"""A probe's results with chosen accuracies, in place of those of a model."""

from evaluation.probe.results import (
    Accuracy,
    Behaviour,
    Mean,
    Places,
    PlaceScores,
    Readout,
)
from evaluation.scores import Scored

LAYERS = 5


def trained(format):
    return Scored(name=f"runs/{format}", base_model="base", format=format, trained=True, tokens=900)


def behaviour(right):
    """`right` of 10,000 sums for each prompt."""
    prompts = [
        Accuracy(prompt=prompt, n=10_000, right=count, no_number=0, errors={1: 10_000 - count})
        for prompt, count in right.items()
    ]
    return Behaviour(prompts=prompts, one_token=True, can_add=max(right.values()) >= 2000)


def _rising(middle):
    values = (middle * (0.8 + 0.1 * layer) for layer in range(LAYERS))
    return [Mean(value=value, low=value - 0.02, high=value + 0.02) for value in values]


def places(shares, commonest=0.4):
    """Each model's accuracy at the middle layer. The probed one comes before any baseline."""
    probed, *baseline = shares.values()
    scores = PlaceScores(
        n=2000,
        commonest=commonest,
        models={
            name: Readout(accuracy=_rising(share), shuffled=_rising(0.3))
            for name, share in shares.items()
        },
        difference=_rising(probed - baseline[0]) if baseline else None,
    )
    return Places(documents=52, layer=LAYERS // 2, digits={"all": scores, "leading": scores})
