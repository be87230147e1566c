"""Constrained decoding: a model may write only what its format's grammar allows."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from transformers import LogitsProcessor

from numerologic_core.modeling.grammar import TokenGrammar
from numerologic_core.tokenization.codec import Codec


class WellFormedNumbers(LogitsProcessor):
    """Forbids every token that would break a number, or write a digit outside one.

    It reads its state from the ids alone, so batches, beams and reuse are all safe. For a format
    without a grammar it forbids only the rows that pad the model's table.
    """

    def __init__(self, codec: Codec):
        grammar = codec.format.for_generation().text_grammar()
        self._grammar = TokenGrammar(codec, grammar) if grammar else None
        self._vocabulary_size = codec.vocabulary_size

    def whole_numbers(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[int]:
        """Pass on the tokens that follow a prompt, but those of a number only once it is whole."""
        if self._grammar is None:
            yield from tokens
            return
        state, held = self._grammar.state(prompt), []
        for token in tokens:
            held.append(token)
            state = self._grammar.state([token], state)
            if not self._grammar.is_unfinished(state):
                yield from held
                held = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._grammar is None:
            allowed = torch.ones_like(scores, dtype=torch.bool)
        else:
            states = [self._grammar.state(row) for row in input_ids.tolist()]
            allowed = self._grammar.masks(states, scores.shape[1], scores.device)
        allowed[:, self._vocabulary_size :] = False
        kept = scores.masked_fill(~allowed, -torch.inf)
        # Where an earlier processor has ruled out all that the grammar permits, the grammar wins.
        stuck = kept.isneginf().all(dim=1, keepdim=True)
        return kept.masked_fill(allowed & stuck, 0)
