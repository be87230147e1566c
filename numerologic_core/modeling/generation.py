"""Talking to a model in ordinary text, whatever number format it was trained on."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numerologic_core.errors import UsageError
from numerologic_core.modeling.reading import ordinary_text, readable_pieces, written_pieces
from numerologic_core.options import option

if TYPE_CHECKING:
    from numerologic_core.modeling.constrained import WellFormedNumbers
    from numerologic_core.modeling.devices import Placement
    from numerologic_core.modeling.loading import Loaded

_USUAL_TOKENS = 64


def check_options(prompt: str, max_new_tokens: int | None, temperature: float, seed: int) -> None:
    """Refuse what no model could do. It is cheap, so a command calls it before loading one."""
    if max_new_tokens is not None and max_new_tokens < 1:
        raise UsageError(f"{option('max_new_tokens')} must be at least 1, not {max_new_tokens}.")
    if not 0 <= temperature < math.inf:
        raise UsageError(f"{option('temperature')} must be 0 (greedy) or more, not {temperature}.")
    if not 0 <= seed < 2**32:
        raise UsageError(f"{option('seed')} must be from 0 to {2**32 - 1}, not {seed}.")
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise UsageError("The prompt is not valid UTF-8. Convert it first.") from None


class Model:
    """A model behind its codec. `model` and `tokenizer` are transformers' own objects."""

    def __init__(self, loaded: "Loaded", placement: "Placement"):
        self._placement = placement
        self.model, self.tokenizer, self._codec, self._info = loaded
        self.format: str = loaded.info.format

    @cached_property
    def logits_processor(self) -> "WellFormedNumbers":
        """The `LogitsProcessor` behind `constrain`, for your own calls of `model.generate`."""
        from numerologic_core.modeling.constrained import WellFormedNumbers

        return WellFormedNumbers(self._codec)

    def encode(self, prompt: str) -> list[int]:
        """Return the ids of an ordinary prompt. An empty one stands for the start of a document."""
        return [*self._codec.prefix, *self._codec.encode(prompt)] or [self._codec.eos_id]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the ordinary text of generated ids."""
        return ordinary_text(self._codec, [int(token) for token in ids])

    def generate(self, prompt: str, **options: Any) -> str:
        """Return the text that follows `prompt`. The options are those of `stream`."""
        return "".join(self.stream(prompt, **options))

    def stream(
        self,
        prompt: str,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        seed: int = 0,
        constrain: bool = False,
        raw: bool = False,
    ) -> Iterator[str]:
        """Yield the text that follows `prompt`, piece by piece.

        `constrain` permits only well-formed numbers, and leaves out one that the limit would cut.
        `raw` gives what the model wrote, with its markers and counts.
        """
        from numerologic_core.modeling.decoding import Decoding, steps

        check_options(prompt, max_new_tokens, temperature, seed)
        ids = self.encode(prompt)
        room = self._info.context - len(ids)
        max_new_tokens = max_new_tokens or max(1, min(_USUAL_TOKENS, room))
        if max_new_tokens > room:
            raise UsageError(
                f"The prompt takes {len(ids):,} tokens and the model reads {self._info.context:,}, "
                f"which leaves no room for {max_new_tokens:,} more. "
                f"Shorten the prompt or lower {option('max_new_tokens')}."
            )
        constraint = self.logits_processor if constrain else None
        sampling = {"top_k": 0, "top_p": 1.0} if temperature else {}
        decoding = Decoding(
            self._codec, max_new_tokens, temperature, seed, constraint=constraint, options=sampling
        )
        tokens = self._tokens(steps(self.model, [ids], decoding))
        if constraint:
            tokens = constraint.whole_numbers(ids, tokens)
        written = written_pieces(self._codec, tokens)
        return written if raw else readable_pieces(self._codec.format, written)

    def _tokens(self, steps: Iterator[dict[int, int]]) -> Iterator[int]:
        """Take each step on the model's device, and leave torch as it was between the steps."""
        while True:
            with self._placement.computing():
                chosen = next(steps, None)
            if chosen is None:
                return
            yield chosen[0]
