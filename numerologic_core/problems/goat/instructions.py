"""The many ways to ask for one expression. None of them changes its target."""

from functools import cache
from pathlib import Path
from random import Random

from numerologic_core.problems.goat.expression import Expression

_BARE_SHARE = 0.2
_PHRASES = {
    "+": ("the sum of {a} and {b}", "the total of {a} and {b}"),
    "-": ("the difference of {a} and {b}", "what is left of {a} after taking {b} away"),
    "*": ("the product of {a} and {b}", "{b} lots of {a}"),
    "/": ("the quotient of {a} and {b}", "the quotient and remainder of {a} by {b}"),
}
_WORDS = {"+": ("plus",), "-": ("minus",), "*": ("times", "multiplied by"), "/": ("divided by",)}


@cache
def templates() -> list[str]:
    """Model-written instructions, with `{}` for the expression."""
    return Path(__file__).with_name("templates.txt").read_text(encoding="utf-8").splitlines()


def instruction(expression: Expression, rng: Random) -> str:
    a, operator, b = expression
    if rng.random() < 0.05:
        text = rng.choice(_PHRASES[operator]).format(a=a, b=b)
    elif rng.random() < 0.1:
        text = f"{a} {rng.choice(_WORDS[operator])} {b}"
    else:
        sign = "x" if operator == "*" and rng.random() < 0.5 else operator
        text = f"{a}{sign}{b}" if rng.random() < 0.5 else f"{a} {sign} {b}"
    return text if rng.random() < _BARE_SHARE else rng.choice(templates()).format(text)
