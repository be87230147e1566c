"""Talking to a model in ordinary text, whatever number format it was trained on."""

import math
import queue
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numerologic_core.errors import UsageError
from numerologic_core.formats import Format
from numerologic_core.tokenization.codec import Codec

if TYPE_CHECKING:
    from numerologic_core.modeling.constrained import WellFormedNumbers
    from numerologic_core.modeling.devices import Placement
    from numerologic_core.modeling.loading import Loaded

_HALF_A_CHARACTER = "\ufffd"
_USUAL_TOKENS = 64


def written_text(codec: Codec, ids: Sequence[int]) -> str:
    """The text form of ids that continue a prompt, without EOS and other special tokens."""
    dropped = codec.reserved_ids.difference(codec.marker_ids.values())
    kept = [token for token in ids if token not in dropped and token < codec.vocabulary_size]
    return codec.continued(kept)


def ordinary_text(codec: Codec, ids: Sequence[int]) -> str:
    """Generated ids for a reader: no marker or count, even if cut off or malformed."""
    return codec.format.readable(written_text(codec, ids))


def written_pieces(codec: Codec, tokens: Iterable[int]) -> Iterator[str]:
    """The text form of generated ids as they come, in whole characters."""
    ids: list[int] = []
    shown = 0
    for token in tokens:
        ids.append(token)
        if piece := written_text(codec, ids).rstrip(_HALF_A_CHARACTER)[shown:]:
            yield piece
            shown += len(piece)
    if rest := written_text(codec, ids)[shown:]:
        yield rest


def readable_pieces(format: Format, written: Iterable[str]) -> Iterator[str]:
    """Pieces of a text form as ordinary text. What may yet turn out to be a count is held back."""
    held = ""
    for piece in written:
        held += piece
        settled = format.settled(held)
        held = held[len(settled) :]
        if text := format.readable(settled):
            yield text
    if rest := format.readable(held):
        yield rest


def left_padded(rows: Sequence[list[int]], pad: int, device: Any) -> tuple[Any, Any]:
    """Prompts as the ids and the attention mask of one batch."""
    import torch

    width = max(map(len, rows))
    ids = [[pad] * (width - len(row)) + row for row in rows]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return torch.tensor(ids, device=device), torch.tensor(mask, device=device)


def check_options(prompt: str, max_new_tokens: int | None, temperature: float, seed: int) -> None:
    """Refuse what no model could do. Cheap, so a command calls it before loading one."""
    if max_new_tokens is not None and max_new_tokens < 1:
        raise UsageError(f"--max-new-tokens must be at least 1, not {max_new_tokens}.")
    if not 0 <= temperature < math.inf:
        raise UsageError(f"--temperature must be 0 (greedy) or more, not {temperature}.")
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise UsageError("The prompt is not valid UTF-8. Convert it first.") from None


class Model:
    """A model behind its codec. `model` and `tokenizer` are transformers' own objects."""

    def __init__(self, loaded: "Loaded", placement: "Placement"):
        self._placement = placement
        self.model: Any
        self.model, self.tokenizer, self._codec, self._info = loaded
        self.format: str = loaded.info.format

    @cached_property
    def logits_processor(self) -> "WellFormedNumbers":
        """The `LogitsProcessor` behind `constrain`, for your own calls of `model.generate`."""
        from numerologic_core.modeling.constrained import WellFormedNumbers

        return WellFormedNumbers(self._codec)

    def encode(self, prompt: str) -> list[int]:
        """The ids of an ordinary prompt. An empty one stands for the start of a document."""
        return [*self._codec.prefix, *self._codec.encode(prompt)] or [self._codec.eos_id]

    def decode(self, ids: Sequence[int]) -> str:
        """The ordinary text of generated ids."""
        return ordinary_text(self._codec, [int(token) for token in ids])

    def generate(self, prompt: str, **options: Any) -> str:
        """The text that follows `prompt`. The options are those of `stream`."""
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
        """The text that follows `prompt`, piece by piece.

        `constrain` permits only well-formed numbers, and leaves out one that the limit would cut.
        `raw` gives what the model wrote, with its markers and counts.
        """
        check_options(prompt, max_new_tokens, temperature, seed)
        ids = self.encode(prompt)
        room = self._info.context - len(ids)
        max_new_tokens = max_new_tokens or max(1, min(_USUAL_TOKENS, room))
        if max_new_tokens > room:
            raise UsageError(
                f"The prompt takes {len(ids):,} tokens and the model reads {self._info.context:,}, "
                f"which leaves no room for {max_new_tokens:,} more. "
                "Shorten the prompt or lower --max-new-tokens."
            )
        tokens = self._tokens(ids, max_new_tokens, temperature, seed, constrain)

        def text() -> Iterator[str]:
            with closing(tokens):
                kept = self._whole_numbers(ids, tokens) if constrain else tokens
                written = written_pieces(self._codec, kept)
                yield from written if raw else readable_pieces(self._codec.format, written)

        return text()

    def _whole_numbers(self, prompt: list[int], tokens: Iterator[int]) -> Iterator[int]:
        """Pass on the ids of a number only once it is closed."""
        state = self.logits_processor.state(prompt)
        held = []
        for token in tokens:
            held.append(token)
            state = self.logits_processor.state([token], state)
            if state.counted is None:
                yield from held
                held = []

    def _tokens(
        self, ids: list[int], limit: int, temperature: float, seed: int, constrain: bool
    ) -> Generator[int, None, None]:
        """Ids as transformers' `generate` chooses them, which it does in a thread of its own."""
        import torch

        from numerologic_core.modeling.devices import scoring_remedy

        chosen: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        abandoned = threading.Event()

        def hand_over(so_far: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            chosen.put(int(so_far[0, -1]))
            return torch.tensor([abandoned.is_set()], device=so_far.device)

        row = torch.tensor([ids], device=self.model.device)
        sampling = {"temperature": float(temperature), "top_k": 0, "top_p": 1.0}
        if temperature:
            torch.manual_seed(seed)
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(
                self._placement.scoring(scoring_remedy(self._placement))(self.model.generate),
                row,
                attention_mask=torch.ones_like(row),
                max_new_tokens=limit,
                num_beams=1,
                do_sample=temperature > 0,
                **(sampling if temperature else {}),
                eos_token_id=self._codec.eos_id,
                pad_token_id=self._codec.eos_id,
                logits_processor=[self.logits_processor] if constrain else [],
                stopping_criteria=[hand_over],
            )
            job.add_done_callback(lambda _: chosen.put(None))
            try:
                while (token := chosen.get()) is not None:
                    yield token
            finally:
                abandoned.set()
            job.result()
