"""What is asked: problems of one shape, such as `mul-4x8`, or the paper's mix of them."""

import re
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Self

from pydantic import Field

from numerologic_core.errors import UsageError
from numerologic_core.problems.goat.expression import MOST_DIGITS, Expression
from numerologic_core.problems.goat.solver import place_values, plus
from numerologic_core.settings import Settings

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_NAME = re.compile(
    r"(?:(add|sub|mul|div)-([0-9]{1,6})(?:x([0-9]{1,6}))?|(copy|split|compare|order)-([0-9]{1,6}))"
)


class Exercise(NamedTuple):
    """A sub-task that is no arithmetic, such as copying."""

    question: str
    answer: str

    def __str__(self) -> str:
        return self.question


Question = Expression | Exercise


def draw_integer(rng: Random, digits: int) -> int:
    """Draw an integer of so many digits."""
    return rng.randrange(10 ** (digits - 1) if digits > 1 else 0, 10**digits)


def _division(rng: Random, digits: int, divisor_digits: int, exact: bool) -> Expression:
    divisor = rng.randrange(10 ** (divisor_digits - 1), 10**divisor_digits)
    if not exact:
        return Expression(draw_integer(rng, digits), "/", divisor)
    least = -(-(10 ** (digits - 1)) // divisor)
    return Expression(divisor * rng.randint(least, (10**digits - 1) // divisor), "/", divisor)


@dataclass(frozen=True)
class Shape:
    """A kind of problem with the lengths of its operands, such as `mul-4x8`."""

    kind: str
    digits: int
    other: int | None = None  # The second operand's digits. None: as in BIG-bench.

    @classmethod
    def named(cls, name: str) -> Self:
        """Read a shape from its name."""
        match = _NAME.fullmatch(name.strip().lower())
        if not match:
            raise UsageError(
                f"Unknown shape {name!r}. Write add, sub, mul or div with the operands' digits, as "
                "mul-4x8 or add-3; or copy, split, compare or order with the digits, as copy-8."
            )
        other = int(match[3]) if match[3] else None
        shape = cls(match[1] or match[4], int(match[2] or match[5]), other)
        if not all(1 <= n <= MOST_DIGITS for n in (shape.digits, 1 if other is None else other)):
            raise UsageError(f"The operands of {name} must have from 1 to {MOST_DIGITS} digits.")
        if shape.kind == "div" and shape.digits < (other or 1):
            raise UsageError(f"The divisor of {name} is longer than its dividend. Swap the two.")
        return shape

    def __str__(self) -> str:
        return f"{self.kind}-{self.digits}" + (f"x{self.other}" if self.other else "")

    def draw(self, rng: Random) -> Question:
        """Draw one question of this shape."""
        if self.kind not in OPERATORS:
            return self._exercise(rng)
        if self.kind == "div":
            exact = not self.other or rng.random() < 0.5
            return _division(rng, self.digits, self.other or rng.randint(1, self.digits), exact)
        a, b = draw_integer(rng, self.digits), draw_integer(rng, self.other or self.digits)
        expression = Expression(a, OPERATORS[self.kind], b)
        return expression.swapped() if rng.random() < 0.5 else expression

    def _exercise(self, rng: Random) -> Exercise:
        a = draw_integer(rng, self.digits)
        if self.kind in ("copy", "split"):
            return Exercise(str(a), str(a) if self.kind == "copy" else plus(place_values(a) or [0]))
        b, c = (
            draw_integer(rng, rng.choice([self.digits, rng.randint(1, self.digits)])) for _ in "bc"
        )
        if self.kind == "compare":
            a, b = rng.sample([a, b], 2)
            return Exercise(f"{a}, {b}", f"{a} {'>' if a > b else '<' if a < b else '='} {b}")
        numbers = rng.sample([a, b, c], 3)
        return Exercise(", ".join(map(str, numbers)), ", ".join(map(str, sorted(numbers))))


class Mix(Settings):
    """The paper's training data. Lengths are drawn first, and then values."""

    digits: int = Field(default=16, ge=1, le=MOST_DIGITS)  # For + and -, and against one digit.
    product_digits: int = Field(default=12, ge=4, le=MOST_DIGITS)  # Also of a long dividend.
    quotient_digits: int = Field(default=6, ge=1, le=MOST_DIGITS)

    def __str__(self) -> str:
        return "mix"

    def draw(self, rng: Random) -> Expression:
        """Draw one expression of the mix."""
        # The paper's shares, in thousandths, add up to 999.
        share, digits = rng.randrange(999), rng.randint(1, self.digits)
        if share < 235 + 235:
            a, b = draw_integer(rng, digits), draw_integer(rng, rng.randint(1, self.digits))
            return Expression(a, "+" if share < 235 else "-", b)
        if share < 470 + 75 + 239:
            other = 1
            if share >= 470 + 75:
                digits = rng.randint(2, self.product_digits - 2)
                other = rng.randint(2, self.product_digits - digits)
            product = Expression(draw_integer(rng, digits), "*", draw_integer(rng, other))
            return product.swapped() if rng.random() < 0.5 else product
        exact = rng.random() < 0.5
        if share < 784 + 75:
            if rng.random() < 0.01:
                return Expression(draw_integer(rng, digits), "/", 0)
            return _division(rng, digits, 1, exact)
        digits = rng.randint(1, min(self.quotient_digits, self.product_digits - 2))
        divisor = draw_integer(rng, rng.randint(2, self.product_digits - digits))
        remainder = 0 if exact else rng.randrange(1, divisor)
        return Expression(draw_integer(rng, digits) * divisor + remainder, "/", divisor)
