"""One operation on two non-negative integers, and the ways in which people write it."""

import re
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from numerologic_core.errors import UsageError

MOST_DIGITS = 100
_SPELLINGS = {
    "+": ("+", "plus"),
    "-": ("-", "−", "–", "minus"),
    "*": ("*", "x", "×", "·", "times", "multiplied by"),
    "/": ("/", "÷", "divided by"),
}
_OPERATORS = {spelling: sign for sign, spellings in _SPELLINGS.items() for spelling in spellings}
_INTEGER = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+"
_WRITTEN = re.compile(
    rf"(?:what is )?({_INTEGER}) ?({'|'.join(map(re.escape, _OPERATORS))}) ?({_INTEGER})[ =?]*"
)
_BARE_SHARE = 0.2
_PHRASES = {
    "+": ("the sum of {a} and {b}", "the total of {a} and {b}"),
    "-": ("the difference of {a} and {b}", "what is left of {a} after taking {b} away"),
    "*": ("the product of {a} and {b}", "{b} lots of {a}"),
    "/": ("the quotient of {a} and {b}", "the quotient and remainder of {a} by {b}"),
}
_WORDS = {"+": ("plus",), "-": ("minus",), "*": ("times", "multiplied by"), "/": ("divided by",)}


class Expression(NamedTuple):
    """Two non-negative integers, and the sign of the operation between them."""

    a: int
    operator: str
    b: int

    def __str__(self) -> str:
        return f"{self.a} {self.operator} {self.b}"

    @classmethod
    def read(cls, text: str) -> "Expression":
        """Read an expression in signs or in words, such as `What is 12 plus 34?`."""
        match = _WRITTEN.fullmatch(" ".join(text.lower().split()))
        if not match:
            shown = text if len(text) <= 60 else f"{text[:57]}..."
            raise UsageError(
                f"Cannot read {shown!r}. Write two non-negative integers with + - * or / between "
                "them, such as '397 * 4429'. x, ×, ÷, plus, minus, times and 'divided by' do too."
            )
        a, b = (match[group].replace(",", "") for group in (1, 3))
        if (longest := max(len(a), len(b))) > MOST_DIGITS:
            raise UsageError(f"An operand has {longest:,} digits, and the limit is {MOST_DIGITS}.")
        return cls(int(a), _OPERATORS[match[2]], int(b))

    def swapped(self) -> "Expression":
        """Return a sum or a product in the other order. Other operations stay as they are."""
        return Expression(self.b, self.operator, self.a) if self.operator in "+*" else self


@cache
def templates() -> list[str]:
    """Return the model-written instructions, with `{}` for the expression."""
    return Path(__file__).with_name("templates.txt").read_text(encoding="utf-8").splitlines()


def instruction(expression: Expression, rng: Random) -> str:
    """Draw one of the many ways to ask for an expression. None of them changes its target."""
    a, operator, b = expression
    if rng.random() < 0.05:
        text = rng.choice(_PHRASES[operator]).format(a=a, b=b)
    elif rng.random() < 0.1:
        text = f"{a} {rng.choice(_WORDS[operator])} {b}"
    else:
        sign = "x" if operator == "*" and rng.random() < 0.5 else operator
        text = f"{a}{sign}{b}" if rng.random() < 0.5 else f"{a} {sign} {b}"
    return text if rng.random() < _BARE_SHARE else rng.choice(templates()).format(text)
