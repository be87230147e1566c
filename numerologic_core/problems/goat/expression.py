"""One operation on two non-negative integers, and reading it as people write it."""

import re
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


class Expression(NamedTuple):
    a: int
    operator: str
    b: int

    def __str__(self) -> str:
        return f"{self.a} {self.operator} {self.b}"

    @classmethod
    def read(cls, text: str) -> "Expression":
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
        """The same sum or product in the other order. Other operations stay as they are."""
        return Expression(self.b, self.operator, self.a) if self.operator in "+*" else self
