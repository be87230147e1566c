"""A format's grammar over tokens: which may come next, and the likelihood among those alone.

The grammar reads symbols, so a token may hold several digits or span a delimiter. Tokens that it
cannot tell apart, such as all ordinary words, form one class. So a new state costs a walk over a
few classes and not over the vocabulary, and a state that was met before costs a look-up.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from numerologic_core.errors import UsageError
from numerologic_core.formats.grammar import OTHER, State, TextGrammar
from numerologic_core.tokenization.codec import Codec

_CLASS = None  # The key under which a node of the trie holds the class that ends there.
_BECOME_DIGITS = "²½１"


class TokenGrammar:
    """Says which tokens of one codec may follow some others."""

    def __init__(self, codec: Codec, grammar: TextGrammar):
        self._codec, self._grammar, self.start = codec, grammar, grammar.start
        self._step = lru_cache(2**16)(grammar.after)
        self._after = lru_cache(2**16)(self._after_class)
        other_text = re.compile(f"[^{re.escape(''.join(grammar.characters))}]+")
        spellings = [tuple(other_text.sub(OTHER, text) or OTHER) for text in codec.spellings()]
        for token in codec.reserved_ids:
            spellings[token] = (OTHER,)
        for marker, token in codec.marker_ids.items():
            spellings[token] = (marker,)
        # Class 0 is other text, to which the rows that only pad a model's table belong too.
        self._symbols = list(dict.fromkeys([(OTHER,), *spellings]))
        classes = {symbols: index for index, symbols in enumerate(self._symbols)}
        self._classes = [classes[symbols] for symbols in spellings]
        self._class_tensor = torch.tensor(self._classes)
        self._trie: dict[str | None, Any] = {}
        for symbols, index in classes.items():
            node = self._trie
            for symbol in symbols:
                node = node.setdefault(symbol, {})
            node[_CLASS] = index
        self._permitted = lru_cache(2**16)(self._permitted_classes)
        self._mask = lru_cache(2**8)(self._mask_of)

    def after(self, state: State, token: int) -> State:
        """Return the state after a token, which is empty if the token is forbidden."""
        return self._after(state, self._classes[token] if token < len(self._classes) else 0)

    def state(self, ids: Iterable[int], state: State | None = None) -> State:
        """Return the state after some ids, passing over whatever is malformed in them."""
        state = state or self.start
        for token in ids:
            state = self.after(state, token) or self.after(self.start, token) or self.start
        return state

    def is_unfinished(self, state: State) -> bool:
        """Say whether the text may be in the middle of a number."""
        return self._grammar.is_unfinished(state)

    def states(self, ids: Sequence[int], start: int) -> list[State]:
        """Return the state before each id from `start` on, and refuse an id that is forbidden."""
        states = [self.state(ids[:start])]
        for index in range(start, len(ids)):
            states.append(self.after(states[-1], ids[index]))
            if not states[-1]:
                raise self._forbidden(ids[max(0, index - 16) : index], ids[index])
        return states[:-1]

    def masks(self, states: Sequence[State], width: int, device: torch.device | str) -> Tensor:
        """Return a row for each state, which says whether each of `width` tokens is allowed."""
        if not states:
            return torch.ones(0, width, dtype=torch.bool, device=device)
        distinct: dict[bytes, int] = {}
        rows = [distinct.setdefault(self._permitted(state), len(distinct)) for state in states]
        table = torch.stack([self._mask(classes, width, device) for classes in distinct])
        return table.index_select(0, torch.tensor(rows, device=device))

    def _after_class(self, state: State, index: int) -> State:
        for symbol in self._symbols[index]:
            state = self._step(state, symbol)
        return state

    def _permitted_classes(self, state: State) -> bytes:
        """Return a byte for each class of tokens, which is 1 if the class may come next."""
        permitted = bytearray(len(self._symbols))
        pending = [(self._trie, state)]
        while pending:
            node, reached = pending.pop()
            for symbol, child in node.items():
                if symbol is _CLASS:
                    permitted[child] = 1
                elif following := self._step(reached, symbol):
                    pending.append((child, following))
        if not any(permitted):
            raise UsageError(
                f"The grammar of the format {self._codec.format.name} lets a number reach a state "
                f"in which it can neither go on nor end: {[each.state for each in state]}."
            )
        return bytes(permitted)

    def _mask_of(self, permitted: bytes, width: int, device: torch.device | str) -> Tensor:
        classes = self._class_tensor[:width]
        classes = torch.nn.functional.pad(classes, (0, width - len(classes)))
        return torch.tensor(list(permitted), dtype=torch.bool)[classes].to(device)

    def _forbidden(self, before: Sequence[int], token: int) -> UsageError:
        codec = self._codec
        text = codec.continued([token])
        remedy = "Fix its grammar method, or remove it."
        if OTHER in text:
            remedy = (
                "The tokenizer cuts a character into bytes there, which a grammar cannot read. "
                "Write that character as a Marker, or remove the grammar method."
            )
        return UsageError(
            f"The grammar of the format {codec.format.name} forbids {text!r} after "
            f"{codec.continued(before)!r}, which the format itself wrote. {remedy}"
        )


@lru_cache(4)
def _token_grammar(codec: Codec) -> TokenGrammar | None:
    return TokenGrammar(codec, grammar) if (grammar := _text_grammar(codec)) else None


@lru_cache(4)
def _text_grammar(codec: Codec) -> TextGrammar | None:
    # A tokenizer that normalises `²` to `2` puts digits where the format wrote none.
    if re.search("[0-9]", codec.text_form(codec.encode(_BECOME_DIGITS))):
        return None
    return codec.format.text_grammar()


def has_grammar(codec: Codec) -> bool:
    """Say whether text in this codec has a likelihood under a grammar, beside the raw one."""
    return _text_grammar(codec) is not None


def allowed_tokens(
    codec: Codec,
    ids: Sequence[int],
    width: int,
    *,
    start: int = 1,
    device: torch.device | str = "cpu",
) -> Tensor:
    """Return which of `width` tokens the grammar allows in the place of each id from `start` on.

    The result has the shape of the logits that predict `ids[start:]`, and is all true without a
    grammar. Give the whole row, even if the model reads only its end. If the grammar forbids one
    of `ids[start:]`, a `UsageError` names the format.
    """
    grammar = _token_grammar(codec)
    if grammar is None:
        return torch.ones((), dtype=torch.bool, device=device).expand(len(ids) - start, width)
    return grammar.masks(grammar.states(ids, start), width, device)


def normalized_logprobs(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return log-probabilities over the allowed tokens alone, in float32. Others get -inf."""
    return torch.where(allowed, logits.float(), -torch.inf).log_softmax(-1)
