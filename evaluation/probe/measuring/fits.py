"""The helix and its baselines, fitted to states by least squares. All in float64."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

PERIODS = (2, 5, 10, 100)
PARAMETERS = 1 + 2 * len(PERIODS)  # As the paper counts them; the sine of period 2 is zero.
TERMS = [
    (period, wave) for period in PERIODS for wave in ("cos", "sin") if (period, wave) != (2, "sin")
]
_DIMENSIONS = 100
_FOLDS = 5


def circle(numbers: Tensor) -> Tensor:
    """Return the cosines and sines of each number, at each of the periods."""
    angles = 2 * math.pi * numbers.double()
    return torch.stack([getattr(torch, wave)(angles / period) for period, wave in TERMS], 1)


def helix(numbers: Tensor) -> Tensor:
    """Return each number's linear term, followed by its circle."""
    return torch.cat([numbers.double()[:, None] / 100, circle(numbers)], 1)


def polynomial(numbers: Tensor) -> Tensor:
    """Return as many powers of each number as the helix has parameters."""
    scaled = numbers.double() / 49.5 - 1  # Raw powers of 99 would swamp float64.
    return scaled[:, None] ** torch.arange(1, PARAMETERS + 1)


def fixed_order(size: int) -> Tensor:
    """Return a shuffle that is the same in every probe."""
    return torch.randperm(size, generator=torch.Generator().manual_seed(0))


def folds(size: int) -> list[tuple[Tensor, Tensor]]:
    """Return one fixed split of the rows, as (fitted, held out). Each row is held out once."""
    fold = fixed_order(size) % _FOLDS
    return [(fold != number, fold == number) for number in range(_FOLDS)]


class Cloud:
    """Some states, a row each."""

    def __init__(self, states: Tensor):
        self.mean = states.double().mean(0)
        self.centred = states.double() - self.mean

    @cached_property
    def directions(self) -> Tensor:
        """The leading principal components, as rows."""
        components: Tensor = torch.linalg.svd(self.centred, full_matrices=False).Vh
        return components[:_DIMENSIONS].clone()

    def fit(self, features: Tensor) -> "Fit":
        """Fit the states to some features, which have a row for each."""
        return Fit(self, features)

    def pca(self, components: int) -> Callable[[Tensor], Tensor]:
        """Return the projection onto the leading principal components."""
        mean, directions = self.mean, self.directions[:components]
        return lambda states: mean + (states.double() - mean) @ directions.T @ directions


class Fit:
    """A least-squares fit of centred states, within their first 100 principal components."""

    def __init__(self, cloud: Cloud, features: Tensor):
        self._mean, self._centre = cloud.mean, features.mean(0)
        # A pseudo-inverse, since the linear terms of a, b and a+b depend on each other.
        solution = torch.linalg.pinv(features - self._centre, rtol=1e-9) @ cloud.centred
        if min(cloud.centred.shape) > _DIMENSIONS:
            solution = solution @ cloud.directions.T @ cloud.directions
        self.weights: Tensor = solution

    def __call__(self, features: Tensor) -> Tensor:
        return self._mean + (features - self._centre) @ self.weights

    def features_of(self, states: Tensor) -> Tensor:
        """Return the features whose prediction lies nearest to each state."""
        inverse: Tensor = torch.linalg.pinv(self.weights, rtol=1e-9)
        return self._centre + (states.double() - self._mean) @ inverse

    def without(self, states: Tensor) -> Tensor:
        """Return the states with their mean in place of all that lies in the fit's subspace."""
        return states.double() - self(self.features_of(states)) + self._mean


def held_out(states: Tensor, features: Tensor) -> Tensor:
    """Predict each state by a fit that has not seen it."""
    predicted = torch.empty_like(states, dtype=torch.float64)
    for fitted, held in folds(len(states)):
        predicted[held] = Cloud(states[fitted]).fit(features[fitted])(features[held])
    return predicted


def feature_tables(size: int) -> dict[str, Tensor]:
    """Return the features of each fit, for the numbers below `size`."""
    numbers = torch.arange(size)
    tables = {basis.__name__: basis(numbers) for basis in (helix, circle, polynomial)}
    return tables | {"shuffled": helix(fixed_order(size))}


def predictions(states: Tensor) -> dict[str, Tensor]:
    """Return each fit's prediction of the states of 0, 1, 2 and so on."""
    cloud = Cloud(states)
    predicted = {
        name: cloud.fit(table)(table) for name, table in feature_tables(len(states)).items()
    }
    return predicted | {"pca": cloud.pca(PARAMETERS)(states)}


def r_squared(values: Tensor, predicted: Tensor) -> float | None:
    """Return R², or None if the values are all the same, as a closing marker's embedding is."""
    values = values.double()
    spread = float((values - values.mean(0)).square().sum())
    if spread <= 1e-12 * float(values.square().sum()):
        return None
    return 1 - float((values - predicted).square().sum()) / spread
