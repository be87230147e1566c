"""The grammar of a whole text, made from a format's grammar of one number.

A grammar reads symbols, not tokens: a marker's text, or one character. Between numbers any text may
stand but a digit or a marker. A number cannot follow directly on another, nor on a whole number
and a point, since the source would then have had one number there.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

END_OF_NUMBER = ""  # The symbol with which a format's grammar is asked whether a number may end.
OTHER = "\ufffd"  # Stands for any run of characters with which the format writes no number.
NumberGrammar = Callable[[Any, str], Hashable | None]


class Between(NamedTuple):
    """A reading in which no number is open. `last` says what came just before."""

    last: str = "text"


class Within(NamedTuple):
    """A reading in which a number is open, with the state of the format's own grammar."""

    state: Hashable
    has_point: bool
    may_end: bool


# Every way to read the text so far. In `braces`, a `{` may be text or the start of a number.
State = frozenset[Any]
TEXT, WHOLE, DECIMAL, POINT = map(Between, ("text", "whole", "decimal", "whole and point"))


def _permits(state: Hashable | None) -> bool:
    return state is not None and state is not False


class TextGrammar:
    """Says which symbols may follow a text. `written` has the symbols of some sample numbers."""

    start: State = frozenset({TEXT})

    def __init__(
        self, number: NumberGrammar, markers: Collection[str], written: Mapping[str, Sequence[str]]
    ):
        self._number, self.markers = number, frozenset(markers)
        symbols = {symbol for each in written.values() for symbol in each}
        # The characters that are told apart. All others are read as `OTHER`.
        self.characters = {*"0123456789.", *symbols} - self.markers
        # Where a decimal may be written without its point, any number may have been a decimal.
        self._keeps_points = all("." in each for source, each in written.items() if "." in source)

    def after(self, state: State, symbol: str) -> State:
        """Return the state after one more symbol, which is empty if the symbol is forbidden."""
        return frozenset([new for reading in state for new in self._advance(reading, symbol)])

    def is_unfinished(self, state: State) -> bool:
        """Say whether the text may be in the middle of a number."""
        return any(isinstance(reading, Within) and not reading.may_end for reading in state)

    def admits(self, symbols: Iterable[str]) -> bool:
        """Say whether some symbols make a whole text."""
        state = self.start
        for symbol in (*symbols, OTHER):
            is_known = symbol in self.characters or symbol in self.markers
            state = self.after(state, symbol if is_known else OTHER)
        return bool(state)

    def _advance(self, reading: Between | Within, symbol: str) -> Iterator[Between | Within]:
        """Yield the readings to which a symbol leads from one reading."""
        if isinstance(reading, Within):
            yield from self._in_number(reading.state, reading.has_point, symbol)
            return
        if not symbol.isdigit() and symbol not in self.markers:
            yield self._in_text(reading, symbol)
        yield from self._begin_number(reading, symbol)

    def _in_text(self, reading: Between, symbol: str) -> Between:
        return POINT if reading == WHOLE and symbol == "." else TEXT

    def _begin_number(self, reading: Between, symbol: str) -> Iterator[Between | Within]:
        if reading == TEXT:
            yield from self._in_number(None, False, symbol)

    def _in_number(self, state: Hashable, point: bool, symbol: str) -> Iterator[Between | Within]:
        if symbol == OTHER or not _permits(state := self._number(state, symbol)):
            return
        point = point or symbol == "."
        may_end = _permits(self._number(state, END_OF_NUMBER))
        yield Within(state, point, may_end)
        if may_end:
            yield self._end_number(state, point)

    def _end_number(self, state: Any, has_point: bool) -> Between:
        return DECIMAL if has_point or not self._keeps_points else WHOLE
