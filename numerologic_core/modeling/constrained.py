"""Constrained decoding: a model may write a number only whole, and with as many digits as it said.

The grammar reads characters, not tokens, so a token may hold several digits or span a delimiter.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from transformers import LogitsProcessor

from numerologic_core.errors import UsageError
from numerologic_core.formats import DIGITS, Marker
from numerologic_core.formats.counted import Counted, CountToken, OneSide
from numerologic_core.tokenization.codec import Codec

_COUNT_DIGITS = 2  # So at most 99 digits on either side of the point.
Symbol = str | Marker


class State(NamedTuple):
    """`counted` is what follows the start delimiter so far, and None outside a number.

    `shapes` are what the number may still owe, as `##.#`, and empty until its count is known.
    """

    counted: str | None = None
    shapes: tuple[str, ...] = ()


TEXT = State()


def _next(format: Counted | CountToken, state: State, symbol: Symbol) -> State | None:
    """Return the state after one character or marker, or None if it may not stand here."""
    is_digit = isinstance(symbol, str) and symbol in DIGITS
    end = format.end if isinstance(format, Counted) else ""
    if state.shapes:
        if "" in state.shapes:
            return TEXT if symbol == end else None
        owed = "#" if is_digit else symbol if symbol in (".", ",") else None
        left = tuple(shape[1:] for shape in state.shapes if shape[0] == owed)
        return None if not left else TEXT if "" in left and not end else State("", left)
    if isinstance(format, CountToken):
        if isinstance(symbol, Marker):
            return State("", ("#" * format.lengths[symbol],)) if symbol in format.lengths else None
        return None if is_digit else TEXT
    # A brace is a number's start only if a digit follows it.
    if state.counted is None or (not state.counted and not format.markers and not is_digit):
        if symbol == format.start:
            return State("")
        return None if is_digit or isinstance(symbol, Marker) else TEXT
    runs = state.counted.split(".")
    if is_digit:
        fits = len(runs[-1]) < _COUNT_DIGITS and (bool(runs[-1]) or symbol != "0")
        return State(f"{state.counted}{symbol}") if fits else None
    if symbol == "." and runs[-1] and len(runs) == 1:
        return State(f"{state.counted}.")
    if symbol == format.middle and runs[-1]:
        return State("", tuple(format.shapes(state.counted)))
    return None


class WellFormedNumbers(LogitsProcessor):
    """Forbids every token that would break a number, or write a digit outside one.

    It reads its state from the ids alone, so batches, beams and reuse are all safe.
    """

    def __init__(self, codec: Codec):
        if isinstance(codec.format, OneSide):
            raise UsageError(f"The {codec.format.name} format has no grammar to constrain.")
        self._format = codec.format
        markers = {codec.marker_ids[marker.text]: marker for marker in codec.format.markers}
        self._symbols: list[Sequence[Symbol]] = [
            codec.continued([token]) or " " for token in range(codec.vocabulary_size)
        ]
        for token in codec.reserved_ids:
            self._symbols[token] = [markers[token]] if token in markers else " "
        self._masks: dict[State, torch.Tensor] = {}

    def _after(self, state: State, token: int) -> State | None:
        if token >= len(self._symbols):
            return None  # A row that only pads the model's table.
        reached: State | None = state
        for symbol in self._symbols[token]:
            if reached is None or not isinstance(self._format, Counted | CountToken):
                break
            reached = _next(self._format, reached, symbol)
        return reached

    def state(self, ids: Iterable[int], state: State = TEXT) -> State:
        """Return the state after some ids, passing over whatever is malformed in them."""
        for token in ids:
            state = self._after(state, token) or self._after(TEXT, token) or TEXT
        return state

    def _allowed(self, state: State, width: int) -> torch.Tensor:
        if state not in self._masks:
            allowed = [self._after(state, token) is not None for token in range(width)]
            self._masks[state] = torch.tensor(allowed)
        return self._masks[state]

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        masks = [self._allowed(self.state(row), scores.shape[1]) for row in input_ids.tolist()]
        allowed = torch.stack(masks).to(scores.device)
        kept = scores.masked_fill(~allowed, -torch.inf)
        # Where an earlier processor has ruled out all that the grammar permits, the grammar wins.
        stuck = kept.isneginf().all(dim=1, keepdim=True)
        return kept.masked_fill(allowed & stuck, 0)
