"""Checking a user's own loss on fixed samples, and taking a fingerprint of what it does."""

import hashlib
import math
import re
from collections.abc import Collection
from random import Random
from typing import TYPE_CHECKING

from numerologic_core import user_code
from pretrain.losses.base import Loss

if TYPE_CHECKING:
    from torch import Tensor

_NAME = re.compile(r"[a-z][a-z0-9-]{0,39}")
_PLACES = range(-12, 20)


def _samples() -> tuple["Tensor", "Tensor", "Tensor"]:
    """Return logits for each digit at each place. Stored runs depend on them, so never edit."""
    import torch

    draw = Random(0).random  # The one method whose sequence Python promises to keep.
    pairs = [(digit, place) for place in _PLACES for digit in range(10)]
    logits = [[12 * draw() - 4 for _ in range(10)] for _ in pairs]
    digits, places = torch.tensor(pairs, device="cpu").T.contiguous()
    return (
        torch.tensor(logits, dtype=torch.float32, device="cpu", requires_grad=True),
        digits,
        places,
    )


def fingerprint(loss: Loss) -> str:
    """Return a checksum of a loss's own weight, and of its costs and gradients on the samples.

    An edit that keeps this behaviour keeps the checksum. It is taken of a few sums, to five
    figures, since the last bits of each cost differ between processors.
    """
    import torch

    logits, digits, places = _samples()
    with torch.enable_grad():
        costs = loss.cost(logits, digits, places)
        (gradient,) = torch.autograd.grad(costs.sum(), logits)
    figures = [float(loss.weight)]
    for values in (costs.detach(), gradient.flatten()):
        # asinh keeps a few large values from hiding the rest, and the shares tell positions apart.
        squashed = values.double().asinh()
        shares = 1 + (torch.arange(len(values), dtype=torch.float64) * math.sqrt(2)) % 1
        figures += [float(shares @ part.clamp(min=0)) for part in (squashed, -squashed)]
    text = " ".join(f"{figure + 0.0:.4e}" for figure in figures)
    return hashlib.sha256(text.encode()).hexdigest()


def checked(loss: object, origin: str, *, taken: Collection[str]) -> Loss:
    """Name a user's loss, and refuse it if it has a problem or a name that is `taken`."""
    if not isinstance(loss, Loss):
        raise user_code.unusable("loss", origin, "it is no subclass of numerologic.Loss")
    with user_code.trying("loss", origin):
        # Not by assignment, which a frozen dataclass or a property `name` would refuse.
        vars(loss)["name"] = user_code.name_of(loss)
        if loss.name in taken or not _NAME.fullmatch(loss.name):
            problem = f"name it with a-z, 0-9 and hyphens, and not {', '.join(taken)}"
            raise user_code.unusable("loss", origin, problem)
        if fault := _problem(loss):
            raise user_code.unusable("loss", origin, fault)
    return loss


def _problem(loss: Loss) -> str | None:
    """Say what is wrong with a loss's weight or costs, or return None if it is fit for use."""
    import torch

    if not (isinstance(loss.weight, int | float) and 0 < loss.weight < math.inf):
        return f"its weight is {loss.weight!r}, and must be a number above 0"
    logits, digits, places = _samples()
    with torch.enable_grad():
        costs = loss.cost(logits, digits, places)
        if not isinstance(costs, torch.Tensor) or costs.shape != digits.shape:
            returned = tuple(costs.shape) if isinstance(costs, torch.Tensor) else type(costs)
            return f"`cost` must return a tensor of shape (n,), and for n=320 gave {returned}"
        if not costs.requires_grad:
            return "its costs have no gradient with respect to the logits"
        (gradient,) = torch.autograd.grad(costs.sum(), logits)
    if not (costs.isfinite().all() and gradient.isfinite().all()):
        return "some of its costs or gradients are not finite, at places from -12 to 19"
    if fingerprint(loss) != fingerprint(loss):
        return "it does not give the same costs every time"
    rounding = 1e-6 * float(costs.detach().abs().median())
    for part in (slice(1), slice(150, 157)):
        apart = loss.cost(logits[part], digits[part], places[part])
        if apart.shape != digits[part].shape:
            return "`cost` must return a tensor of shape (n,) for every n, also for n=1"
        if not torch.allclose(apart, costs[part], rtol=1e-3, atol=rounding):
            return (
                "a position's cost depends on the other positions, so a step would depend on how "
                "it is split. Take no mean over them"
            )
    return None
