"""How the state at a number's last token depends on the number."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import median_filter
from torch import Tensor

from evaluation.probe.measuring import fits
from evaluation.probe.measuring.hooked_model import HookedModel, Progress
from evaluation.probe.measuring.prompts import VALUES
from evaluation.probe.results import Representation

# The paper has 0..360. Without the last, the periods 2, 2.5, 5 and 10 fall exactly on a frequency.
SPECTRUM = range(360)
SPECTRUM_LAYER = 1
_NEIGHBOURS = 15  # Frequencies whose median is the background of the one in their middle.
_SHUFFLES = 39
_LEAST_HEIGHT = 1.5


def last_states(hooked: HookedModel, rows: Sequence[list[int]]) -> Tensor:
    """Return the state at each row's last token, by layer and row."""
    size = hooked.micro_batch // 8
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    return torch.cat(
        [
            hooked.states(part, [(index, len(row) - 1) for index, row in enumerate(part)])
            for part in parts
        ],
        dim=1,
    )


def _power(states: Tensor) -> Tensor:
    """Return the Fourier power along the numbers, without the constant term."""
    waves: Tensor = torch.fft.rfft(states.double(), dim=0)[1:]
    return (waves.abs() / len(states)).square().mean(1)


def _heights(power: Tensor) -> Tensor:
    background = median_filter(power.numpy(), _NEIGHBOURS, mode="mirror")
    return power / torch.from_numpy(np.maximum(background, 1e-9 * float(power.max()) + 1e-300))


def peaks(states: Tensor) -> list[float]:
    """Return the periods that stand out more than any does in a shuffle, strongest first."""
    power, generator = _power(states), torch.Generator().manual_seed(0)
    orders = (torch.randperm(len(states), generator=generator) for _ in range(_SHUFFLES))
    chance = max(float(_heights(_power(states[order])).max()) for order in orders)
    high = _heights(power) > max(chance, _LEAST_HEIGHT)
    # The slowest wave is where a trend shows, so it is never a peak.
    padded = torch.cat([power.new_full([1], torch.inf), power, power.new_zeros(1)])
    indices = torch.nonzero(high & (power > padded[:-2]) & (power >= padded[2:]))[:, 0].tolist()
    return [round(len(states) / (at + 1), 3) for at in sorted(indices, key=lambda at: -power[at])]


def _picture(states: Tensor) -> Tensor:
    """Each number is placed by a fit that has not seen it, or noise would look like a helix too."""
    features = fits.helix(torch.tensor(VALUES))
    positions = torch.empty_like(features)
    for fitted, held in fits.folds(len(states)):
        positions[held] = fits.Cloud(states[fitted]).fit(features[fitted]).features_of(states[held])
    return positions


def describe_states(states: Tensor) -> Representation:
    """Analyse the states of `SPECTRUM`, which are given by layer and number."""
    numbers, layers = torch.tensor(VALUES), states[:, : len(VALUES)]
    r2: dict[str, list[float | None]] = {}
    held: dict[str, list[float | None]] = {}
    for layer in layers:
        for name, predicted in fits.predictions(layer).items():
            r2.setdefault(name, []).append(fits.r_squared(layer, predicted))
        for name, table in fits.feature_tables(len(layer)).items():
            held.setdefault(name, []).append(fits.r_squared(layer, fits.held_out(layer, table)))

    cloud, line = fits.Cloud(layers[SPECTRUM_LAYER]), numbers.double()[:, None]
    component = cloud.centred @ cloud.directions[:1].T
    component *= 1 if (component * line).sum() >= 0 else -1
    return Representation(
        power=_power(states[SPECTRUM_LAYER]).tolist(),
        peaks=peaks(states[SPECTRUM_LAYER]),
        component=component[:, 0].tolist(),
        linear_r2=fits.r_squared(component, fits.Cloud(component).fit(line)(line)),
        r2=r2,
        held_out_r2=held,
        picture_layer=SPECTRUM_LAYER,
        picture=_picture(layers[SPECTRUM_LAYER]).tolist(),
    )


def represent(hooked: HookedModel, preamble: str, _on_progress: Progress) -> Representation:
    """Measure the spectrum and the helix fits of the numbers, each read after the preamble."""
    rows = hooked.encode([f"{preamble}{number}" for number in SPECTRUM])
    return describe_states(last_states(hooked, rows))
