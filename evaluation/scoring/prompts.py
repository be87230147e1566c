"""lm-eval's texts as the codec's ids: where a prompt ends, and what is cut to fit the window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from transformers import PreTrainedTokenizerFast

from evaluation.scoring.likelihood import Ids, Span, shared_length
from numerologic_core.formats import DIGITS, NUMBER, get_format
from numerologic_core.tokenization.codec import Codec
from numerologic_core.tokenization.tokenizer import make_codec


@dataclass(frozen=True)
class Notes:
    """What had to be done to one request. The fields are the manifest's counts."""

    truncated_prompts: bool = False
    truncated_by_rewriting: bool = False
    boundary_numbers: bool = False


def number_across(context: str, continuation: str) -> int | None:
    """Return where a number begins that starts in the context and ends in the continuation."""
    tail = len(context.rstrip(DIGITS + "."))
    for number in NUMBER.finditer(context + continuation, tail):
        if number.end() > len(context):
            return number.start() if number.start() < len(context) else None
    return None


class Prompts:
    """Encodes requests for a model that reads at most `window` tokens at once."""

    def __init__(self, codec: Codec, tokenizer: PreTrainedTokenizerFast, window: int):
        self.codec, self.window, self.tokenizer = codec, window, tokenizer
        self.rewrites = codec.format.name != "plain"

    @cached_property
    def plain(self) -> Codec:
        """The same tokenizer without the rewriting, to tell what the rewriting costs."""
        return make_codec(self.tokenizer, get_format("plain")) if self.rewrites else self.codec

    def choices(self, context: str, continuations: Sequence[str]) -> list[tuple[list[Span], Notes]]:
        """Return for each continuation the spans whose log-likelihoods add up to its own.

        Context and continuation are encoded as one text, so the ids are those that training would
        have seen. A number's count comes before its digits, so a number across the boundary must
        be scored whole: the boundary moves back to its start. It does so for every choice and in
        every format, or some would pay for more text than others.
        """
        starts = [number_across(context, continuation) for continuation in continuations]
        across = [start for start in starts if start is not None]
        # As in lm-eval, trailing spaces belong to the continuation.
        given = context[: min(across, default=len(context))].rstrip()
        texts = [context + continuation for continuation in continuations]
        given_ids, *wholes = (
            np.array(ids, np.int32) for ids in self.codec.encode_batch([given, *texts])
        )
        # A token across the boundary is scored, too.
        known = min(shared_length(given_ids, whole) for whole in wholes)
        opening = np.array(self._opening(known), np.int32)
        encoded = []
        for text, whole in zip(texts, wholes, strict=True):
            ids = np.concatenate([opening, whole])
            cut = len(ids) > self.window + 1
            fitted = cut and len(opening) + len(self.plain.encode(text)) <= self.window + 1
            spans = self._spans(ids, len(opening) + known, text)
            encoded.append((spans, Notes(cut, fitted, bool(across))))
        return encoded

    def document(self, text: str) -> list[Span]:
        """Return spans that predict each token of a text once, in lm-eval's rolling windows.

        As in lm-eval, a BOS that the tokenizer adds is among the predicted tokens.
        """
        ids = [*self._opening(0), *self.codec.prefix, *self.codec.encode(text)]
        return self._spans(np.array(ids, np.int32), 1, text)

    def for_generation(self, context: str, new_tokens: int) -> tuple[list[int], Notes]:
        """Return the ids of a prompt, cut so that it leaves room for `new_tokens`."""
        room = self.window - new_tokens
        body = self.codec.encode(context)
        opening = self._opening(len(body))
        ids = opening + body
        if len(ids) <= room:
            return ids, Notes()
        start = self._outside_number(len(ids) - room, len(ids), len(ids), context)
        return ids[start:], Notes(True, len(opening) + len(self.plain.encode(context)) <= room)

    def _opening(self, known: int) -> list[int]:
        """Return the ids that stand before a text of which `known` tokens are given.

        With nothing to go on, lm-eval takes BOS even if the tokenizer never adds it, or else EOS.
        """
        if known:
            return self.codec.prefix
        bos_id = self.tokenizer.bos_token_id
        return [self.codec.eos_id if bos_id is None else bos_id]

    def _spans(self, ids: Ids, known: int, text: str) -> list[Span]:
        """Return one span, unless the scored part alone is longer than the window."""
        spans = []
        for first in range(known, len(ids), self.window):
            end = min(first + self.window, len(ids))
            start = self._outside_number(max(0, end - self.window - 1), first, len(ids), text)
            spans.append(Span(ids[start:end], end - first, cut=ids[:start]))
        return spans

    def _outside_number(self, start: int, stop: int, length: int, text: str) -> int:
        """Move a cut past the rest of a rewritten number, if a token before `stop` then remains.

        A model has never seen digits without their count. Plain text is cut as lm-eval cuts it.
        """
        if not self.rewrites or not 0 < start < stop - 1:
            return start
        labels = self.codec.encode_labelled(text)[1]
        labels = [False] * (length - len(labels)) + labels
        if labels[start - 1]:
            return next((index for index in range(start, stop) if not labels[index]), start)
        return start
