"""What a number loss is: the cost of a model's guess at one digit."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class Loss(ABC):
    """A loss on the digits of numbers. A subclass needs only `cost`.

    A step minimises its mean cross-entropy plus `weight` times the mean cost of its digits.
    """

    name: str  # By default the name of the class, so that `SquaredError` is `squared-error`.
    weight: float = 1.0

    @abstractmethod
    def cost(self, logits: "Tensor", digits: "Tensor", places: "Tensor") -> "Tensor":
        """Return one cost for each of n positions at which the next token is a digit.

        `logits` is (n, 10), in float32: the model's logits for the tokens 0 to 9. `digits` holds
        the n true digits, and `places` their powers of ten, which for 42.5 are 1, 0 and -1. Both
        are integers. A position's cost must not depend on the other positions.
        """
