"""The built-in number losses, NTL and DEL."""

from typing import TYPE_CHECKING

from pretrain.losses.base import Loss

if TYPE_CHECKING:
    from torch import Tensor


class NumberTokenLoss(Loss):
    """The expected distance from the true digit (arXiv:2411.02083, the Wasserstein form)."""

    name = "ntl"
    weight = 0.3

    def cost(self, logits: "Tensor", digits: "Tensor", places: "Tensor") -> "Tensor":
        import torch

        distances = (torch.arange(10, device=digits.device) - digits[:, None]).abs()
        return (logits.softmax(-1) * distances).sum(-1)


class DigitEntropyLoss(Loss):
    """Each digit's binary cross-entropy, weighted by its probability and place (2605.20369)."""

    name = "del"
    weight = 0.01
    # The weight stops growing at the billions, or one long identifier would outweigh its step.
    HIGHEST_PLACE = 9

    def cost(self, logits: "Tensor", digits: "Tensor", places: "Tensor") -> "Tensor":
        import torch
        from torch.nn.functional import binary_cross_entropy_with_logits

        is_true = (torch.arange(10, device=digits.device) == digits[:, None]).to(logits.dtype)
        entropies = binary_cross_entropy_with_logits(logits, is_true, reduction="none")
        powers = places.clamp(max=self.HIGHEST_PLACE).to(logits.dtype)
        place_weights = torch.where(places >= 0, 2 * (powers + 1), 1.02 ** (powers - 1))
        return (logits.softmax(-1) * entropies).mean(-1) * place_weights
