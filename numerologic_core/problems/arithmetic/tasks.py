"""NumeroLogic's arithmetic tasks: their operands, and exact answers without binary floats."""

import math
import operator
import re
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal, localcontext
from random import Random

from numerologic_core.errors import UsageError
from numerologic_core.problems.problem import Problem

MOST_DIGITS = 30
_PRECISION = 4 * MOST_DIGITS  # Sums and products are exact, and a sine has digits to spare.
_HALF_PI = "1570796326794896619231321691639751442"
_OPERATIONS = {"add": ("+", operator.add), "sub": ("-", operator.sub), "mul": ("*", operator.mul)}
_NAME = re.compile(r"(?:(add|sub|mul)-(int|float)|(sin|sqrt))-([0-9]{1,6})")

Operands = tuple[str, ...]


def _text(value: Decimal) -> str:
    """Write a number without an exponent, trailing zeros or the sign of a zero."""
    text = f"{value:f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text) if value else "0"


def _scaled(integer: int, decimals: int) -> str:
    return _text(Decimal(f"{integer}e-{decimals}"))


def _sine(x: Decimal) -> Decimal:
    total, term, power = Decimal(0), x, 1
    while total + term != total:
        total += term
        term *= -x * x / ((power + 1) * (power + 2))
        power += 2
    return total


@dataclass(frozen=True)
class Task:
    """One kind of problem, such as `add-int-3`, the sum of two integers of up to three digits."""

    operation: str
    kind: str | None  # `int` or `float`; None for a function of one operand.
    digits: int  # The most in an operand; for a function, the decimals of operand and value.

    @classmethod
    def named(cls, name: str) -> "Task":
        """Read a task from its name."""
        match = _NAME.fullmatch(name.strip().lower())
        if not match:
            raise UsageError(
                f"Unknown task {name!r}. Write add-int-N, sub-int-N, mul-int-N, add-float-N, "
                "sub-float-N or mul-float-N for N digits, or sin-N or sqrt-N for N decimals."
            )
        if not 1 <= int(match[4]) <= MOST_DIGITS:
            raise UsageError(f"The task {name} must have from 1 to {MOST_DIGITS} digits.")
        return cls(match[1] or match[3], match[2], int(match[4]))

    def __str__(self) -> str:
        return "-".join(filter(None, [self.operation, self.kind, str(self.digits)]))

    @property
    def _range(self) -> tuple[int, int]:
        """A function's first and last operand, in units of the last decimal."""
        if self.operation == "sqrt":
            return 0, 10 ** (self.digits + 1)
        end = int(_HALF_PI[: self.digits + 1])
        return -end, end

    @property
    def distinct(self) -> int:
        """How many different problems there are."""
        if self.kind is None:
            return self._range[1] - self._range[0] + 1
        values: int = 10**self.digits
        if self.kind == "float":  # Each number of decimals adds the values that do not end in 0.
            values += self.digits * 9 * values // 10
        return values**2

    def draw(self, rng: Random) -> Operands:
        """Draw the operands of one problem."""
        if self.kind is None:
            return (_scaled(rng.randint(*self._range), self.digits),)
        integers = [rng.randrange(10**self.digits) for _ in range(2)]
        if self.kind == "int":
            return tuple(map(str, integers))
        return tuple(_scaled(integer, rng.randint(0, self.digits)) for integer in integers)

    def answer(self, operands: Operands) -> str:
        """Return the exact answer, or a function's value rounded down to the task's decimals."""
        with localcontext(prec=_PRECISION):
            values = [Decimal(operand) for operand in operands]
            if self.kind:
                return _text(_OPERATIONS[self.operation][1](*values))
            if self.operation == "sqrt":
                return _scaled(math.isqrt(int(values[0].scaleb(2 * self.digits))), self.digits)
            return _text(_sine(values[0]).quantize(Decimal(1).scaleb(-self.digits), ROUND_FLOOR))

    def problem(self, operands: Operands, opening: str = "") -> Problem:
        """Write the problem of these operands, with `opening` before its prompt."""
        if self.kind:
            question = _OPERATIONS[self.operation][0].join(operands)
        else:
            question = f"{self.operation}({operands[0]})"
        length = " and ".join(map(str, lengths(operands)))
        return Problem(str(self), f"{opening}{question}=", self.answer(operands), length)


def lengths(operands: Operands) -> tuple[int, ...]:
    """Count the digits of each operand, the shorter first."""
    return tuple(sorted(sum(map(str.isdigit, operand)) for operand in operands))
