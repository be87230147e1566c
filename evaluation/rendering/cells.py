"""How numbers are printed in tables and sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self


class Cell(str):
    """A printed number, which keeps its value so that a page can sort by it.

    It holds only digits and signs, so no renderer escapes it. Any other string may be a user's.
    A score with its difference has two lines.
    """

    value: float | None

    def __new__(cls, text: str, value: float | None = None) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


MISSING = Cell("n/a")


class Estimate(Protocol):
    """A difference, and the ends of its 95% interval if it has one."""

    @property
    def difference(self) -> float: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


def difference_note(baseline: str) -> str:
    """Say how to read the cells that `Unit.with_difference` prints."""
    return (
        f"Under a score is its difference from {baseline}, ± the longer side of its 95% interval."
    )


@dataclass(frozen=True)
class Unit:
    """A way to print numbers: multiplied by `scale`, and rounded to `decimals`."""

    scale: float
    decimals: int

    def plain(self, value: float | None) -> Cell:
        """Print a score, such as `41.78`."""
        if value is None:
            return MISSING
        return Cell(f"{value * self.scale:z.{self.decimals}f}", value)

    def signed(self, value: float | None) -> Cell:
        """Print a difference, such as `+0.79`. Zero has no sign."""
        if value is None or abs(value) < 1e-12:
            return self.plain(value and 0.0)
        return Cell(f"{value * self.scale:+.{self.decimals}f}", value)

    def interval(self, low: float | None, high: float | None) -> Cell:
        """Print the interval of a difference, such as `[-0.10, +1.20]`."""
        if low is None:
            return MISSING
        return Cell(f"[{self.signed(low)}, {self.signed(high)}]", low)

    def with_difference(self, score: float | None, estimate: Estimate | None) -> Cell:
        """Print a score, and on a second line any difference, such as `+0.79 ± 0.52`.

        An interval need not be symmetric, so the figure after ± is its longer side.
        """
        if score is None or estimate is None:
            return self.plain(score)
        text = f"{self.plain(score)}\n{self.signed(estimate.difference)}"
        if estimate.low is not None and estimate.high is not None:
            longer = max(estimate.difference - estimate.low, estimate.high - estimate.difference)
            text += f" ± {self.plain(longer)}"
        return Cell(text, score)


POINTS = Unit(100, 2)
ROUGH_POINTS = Unit(100, 1)  # For small sets, where one question is worth up to a point.
RAW = Unit(1, 4)


def count(n: int | None) -> Cell:
    """Print a whole number with thousands commas."""
    return MISSING if n is None else Cell(f"{n:,}", n)


def p_value(p: float | None) -> Cell:
    """Print a p-value to three decimals."""
    return MISSING if p is None else Cell("<0.001" if p < 0.001 else f"{p:.3f}", p)


def listed(names: Sequence[str]) -> str:
    """Join names as a sentence does: `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def capitalized(text: str) -> str:
    """Begin a text with a capital. Unlike `str.capitalize`, this keeps its other capitals."""
    return text[:1].upper() + text[1:]


def plural(n: int, thing: str) -> str:
    """Count things in words, as in `1 question` and `2 questions`."""
    return f"{n:,} {thing}{'' if n == 1 else 's'}"
