"""The grammars of the formats that write a digit count between delimiters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numerologic_core.formats.grammar import (
    END_OF_NUMBER,
    TEXT,
    WHOLE,
    Between,
    State,
    TextGrammar,
    Within,
)


class _Count(NamedTuple):
    """The count as far as it is written, or None before the start delimiter."""

    written: str | None
    # In `grouped`, after `1,`: a first group of three digits would have joined the last number.
    after_comma: bool = False


class _Digits(NamedTuple):
    """What a number still owes. The end delimiter comes last."""

    whole: int
    decimals: int
    # Thousands commas: "none", "undecided" in the first group, "optional" at its end, "grouping"
    # in a later group, and "due" at the end of one.
    commas: str = "none"
    in_decimals: bool = False
    joinable: bool = False  # Whether a comma and three digits after it would belong to it.
    closed: bool = False


@dataclass(frozen=True)
class CountGrammar:
    """The grammar of one number: `start`, the count, `middle`, the digits and any `end`."""

    start: str
    middle: str
    end: str
    grouped: bool = False
    count_digits: int | None = None  # The most digits that a count may have on each side.

    def after(self, state: _Count | _Digits | None, symbol: str) -> _Count | _Digits | None:
        """Return the state after a symbol, or None if the symbol is forbidden."""
        if isinstance(state, _Digits):
            return self._in_digits(state, symbol)
        return self._in_count(state or _Count(None), symbol)

    def _in_count(self, state: _Count, symbol: str) -> _Count | _Digits | None:
        written, after_comma = state
        if written is None:
            return _Count("", after_comma) if symbol == self.start else None
        whole, point, decimals = written.partition(".")
        run = decimals if point else whole
        if symbol.isdigit():
            fits = len(run) != self.count_digits and (run or symbol != "0")
            return _Count(written + symbol, after_comma) if fits else None
        if not run or (after_comma and whole == "3"):
            return None
        if symbol == "." and not point:
            return _Count(written + symbol, after_comma)
        if symbol != self.middle:
            return None
        size = int(whole)
        may_group = self.grouped and size > 3 and not (after_comma and size % 3 == 0)
        commas = "undecided" if may_group else "none"
        return _Digits(size, int(decimals or 0), commas, joinable=self.grouped and size <= 3)

    def _in_digits(self, state: _Digits, symbol: str) -> _Digits | None:
        if state.whole:
            return _in_whole_part(state, symbol)
        if state.decimals and not state.in_decimals:
            return _Digits(0, state.decimals, in_decimals=True) if symbol == "." else None
        if state.decimals:
            return _Digits(0, state.decimals - 1, in_decimals=True) if symbol.isdigit() else None
        if symbol != (END_OF_NUMBER if state.closed else self.end):
            return None
        return _Digits(0, 0, joinable=state.joinable, closed=True)


def _in_whole_part(state: _Digits, symbol: str) -> _Digits | None:
    """Read a digit or a thousands comma. A number has all of its commas, or none."""
    if symbol == "," and state.commas in ("optional", "due"):
        return state._replace(commas="grouping", joinable=True)
    if not symbol.isdigit() or state.commas == "due":
        return None
    whole, commas = state.whole - 1, state.commas
    if commas == "optional" or not whole:
        commas = "none"
    elif whole % 3 == 0 and commas != "none":
        commas = "optional" if commas == "undecided" else "due"
    return _Digits(whole, state.decimals, commas, joinable=state.joinable)


_JOINABLE, _COMMA = Between("joinable"), Between("joinable and comma")


class GroupedGrammar(TextGrammar):
    """Also forbids `1,234` as two numbers."""

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        self.characters.add(",")

    def _end_number(self, state: _Digits, has_point: bool) -> Between:
        return _JOINABLE if state.joinable else super()._end_number(state, has_point)

    def _in_text(self, reading: Between, symbol: str) -> Between:
        if reading == _JOINABLE:
            return _COMMA if symbol == "," else super()._in_text(WHOLE, symbol)
        return super()._in_text(reading, symbol)

    def _begin_number(self, reading: Between, symbol: str) -> Iterator[Between | Within]:
        if reading == _COMMA:
            return self._in_number(_Count(None, after_comma=True), False, symbol)
        return super()._begin_number(reading, symbol)


_PLAIN_OPERANDS, _PLAIN_RESULT = Between("plain operands"), Between("plain result")


class OneSideGrammar(TextGrammar):
    """Holds on one side of each line's first `=`, and permits any text on the other."""

    def __init__(self, *arguments: Any, rewrites_result: bool):
        super().__init__(*arguments)
        self.characters |= {"=", "\n"}
        self._rewrites_result = rewrites_result
        self.start: State = frozenset({_PLAIN_OPERANDS if rewrites_result else TEXT})

    def _advance(self, reading: Between | Within, symbol: str) -> Iterator[Between | Within]:
        if isinstance(reading, Within):
            yield from super()._advance(reading, symbol)
        elif symbol == "\n":
            yield from self.start
        elif symbol == "=" and reading == _PLAIN_OPERANDS:
            yield TEXT
        elif symbol == "=" and not self._rewrites_result:
            yield _PLAIN_RESULT
        elif reading in (_PLAIN_OPERANDS, _PLAIN_RESULT):
            yield reading
        else:
            yield from super()._advance(reading, symbol)
