"""What a probe finds: the content of probe.json.

Layer `l` is the state after `l` blocks, so layer 0 is the embedding and the input of block 0.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from evaluation.scores import Scored
from evaluation.statistics import paired_mean


class Mean(BaseModel):
    """A mean over pairs or digits, with its 95% interval where there is one."""

    value: float
    low: float | None
    high: float | None


def mean_of(scores: ArrayLike, sizes: ArrayLike | None = None) -> Mean:
    """Return a mean. With `sizes`, each score is a total over that many dependent items."""
    mean = paired_mean(scores, np.zeros(np.shape(scores)), sizes=sizes)
    return Mean(value=mean.difference, low=mean.low, high=mean.high)


class Accuracy(BaseModel):
    """How the model answered one task's questions."""

    prompt: str
    n: int
    right: int
    no_number: int  # Answers that do not open with a number.
    errors: dict[int, int]  # How many answers lie so far above the right one.


class Behaviour(BaseModel):
    """How well the model adds, with each prompt."""

    prompts: list[Accuracy]
    one_token: bool  # Whether every operand and every sum is a single token.
    can_add: bool

    @property
    def best_share(self) -> float:
        """The share of the sums that are right with the best prompt."""
        return max(score.right / score.n for score in self.prompts)


class Representation(BaseModel):
    """How the state at a number's last token depends on the number."""

    power: list[float]  # At periods 360, 360/2, 360/3 and so on down to 2.
    peaks: list[float]
    component: list[float]  # The first principal component of 0..99.
    linear_r2: float | None
    # For each fit and layer, the share of the variance that it explains; None where there is none.
    r2: dict[str, list[float | None]]
    held_out_r2: dict[str, list[float | None]]
    picture_layer: int
    picture: list[list[float]]  # For each number, its place along each term of the helix.


class Best(BaseModel):
    """The layer at which one patch scores highest."""

    layer: int
    score: Mean
    difference: Mean | None  # From the reference's best layer, pair by pair.


class Curves(BaseModel):
    """Several patches, each at every layer."""

    n: int
    reference: str
    by_layer: dict[str, list[Mean]]
    best: dict[str, Best]


class Component(BaseModel):
    """The effects of one attention head or MLP at the last token."""

    block: int
    head: int | None = None  # None: the block's MLP.
    total: Mean
    direct: Mean
    fits: dict[str, Mean] = {}
    kind: Literal["operand", "sum", "mixed"] | None = None


class Components(BaseModel):
    """The effects of every MLP and head, over `n` pairs."""

    n: int
    mlps: list[Component]
    heads: list[Component]


class Neuron(BaseModel):
    """One neuron of an MLP, and the periodic fit of its pre-activation."""

    block: int
    index: int
    attribution: float
    r2: float | None
    term: str | None  # The strongest of its fit, such as `a+b, period 10`.
    grid: list[list[float]] | None = None  # By a, then b. Only for the first few.


class Kept(BaseModel):
    """The share of `n` sums that stay right when only some neurons are left."""

    share: float
    neurons: int
    top: Mean
    random: Mean


class Neurons(BaseModel):
    """The neurons that matter most, and how well the model adds with them alone."""

    total: int
    n: int
    kept: list[Kept]
    top: list[Neuron]


class OtherTask(BaseModel):
    """The accuracy and the operand's patches on a task other than addition."""

    name: str
    accuracy: Accuracy
    patching: Curves | None  # None where too few are right.


class Causes(BaseModel):
    """The results of all the patches and ablations."""

    operand: Curves
    ablation: Curves
    last_token: Curves
    components: Components
    neurons: Neurons
    tasks: list[OtherTask]


class Readout(BaseModel):
    """Accuracy by layer, on digits of documents that the classifier was not fitted to."""

    accuracy: list[Mean]
    shuffled: list[Mean]


class PlaceScores(BaseModel):
    """How well the place values of `n` digits are read from each model."""

    n: int
    commonest: float  # The share of the commonest place.
    models: dict[str, Readout]
    difference: list[Mean] | None  # The probed model minus the baseline.


class Places(BaseModel):
    """The results of the place-value probe."""

    documents: int
    layer: int  # The middle one, which is the headline whatever the others show.
    digits: dict[str, PlaceScores]  # `all`, and `leading` for each number's first.


class Results(BaseModel):
    """All that one probe found. An analysis that did not run is None."""

    model: Scored
    baseline: Scored | None = None
    prompt: str | None = None  # The one that the analyses use.
    periods: list[float] = []
    notes: list[str] = []
    behaviour: Behaviour | None = None
    representation: Representation | None = None
    causes: Causes | None = None
    places: Places | None = None
    location: str = Field(default="", exclude=True)  # The folder that holds these results.
