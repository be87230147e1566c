"""How figures are printed. A figure knows its value, so that a page can sort by it."""

from dataclasses import dataclass
from typing import Self

from evaluation.report.results import Compared
from evaluation.statistics import Difference


class Figure(str):
    """A cell of digits and signs that we made. Every other cell may hold a user's text."""

    value: float | None

    def __new__(cls, text: str, value: float | None = None) -> Self:
        figure = super().__new__(cls, text)
        figure.value = value
        return figure


MISSING = Figure("n/a")


@dataclass(frozen=True)
class Unit:
    scale: float
    decimals: int

    def plain(self, value: float | None) -> Figure:
        if value is None:
            return MISSING
        return Figure(f"{value * self.scale:z.{self.decimals}f}", value)

    def signed(self, value: float | None) -> Figure:
        if value is None or abs(value) < 1e-12:
            return self.plain(value and 0.0)
        return Figure(f"{value * self.scale:+.{self.decimals}f}", value)

    def interval(self, found: Compared | Difference) -> Figure:
        if found.low is None:
            return MISSING
        return Figure(f"[{self.signed(found.low)}, {self.signed(found.high)}]", found.low)


POINTS = Unit(100, 2)
ROUGH_POINTS = Unit(100, 1)  # For subjects, where one question is worth up to a point.
RAW = Unit(1, 4)


def count(n: int | None) -> Figure:
    return MISSING if n is None else Figure(f"{n:,}", n)


def p_value(p: float | None) -> Figure:
    return MISSING if p is None else Figure("<0.001" if p < 0.001 else f"{p:.3f}", p)
