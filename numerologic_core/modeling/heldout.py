"""Bits per source byte on held-out text: the one loss that compares across number formats.

Loss per token does not, since markers are easy tokens that thin it out. Here every arm reads the
same windows of source text and pays for each of its tokens, markers and counts included. For a
rewritten arm that is an upper bound, because the model also spends probability on malformed text.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numerologic_core.formats import NUMBER
from numerologic_core.modeling.models import context_of
from numerologic_core.tokenization.codec import Codec

if TYPE_CHECKING:
    import torch
    from peft import PeftModel
    from transformers import PreTrainedModel

WINDOW_BYTES = 2048
_LONGEST_INPUT = 2048  # Tokens. Bounds the logits' memory where a window is nearly all numbers.
# GPT-2 writes ` 42` as one token, so a number must own the space before it in every arm.
_SPACED_NUMBER = re.compile(f" ?{NUMBER.pattern}")
_WORD_END = re.compile(r"(?s).*\S(?=\s)")


@dataclass(frozen=True)
class DocumentScore:
    """What one document costs a model, split into its numbers and its other text."""

    document: int  # Its index among the texts that were scored.
    number_bytes: int  # Source bytes, the same in every arm.
    other_bytes: int
    number_bits: float  # Digits, counts and markers.
    other_bits: float
    tokens: int
    marker_tokens: int
    marker_bits: float  # The markers' part of `number_bits`.


def windows(text: str, size: int = WINDOW_BYTES) -> Iterator[str]:
    """Cut a text into pieces of at most `size` bytes, at the end of a word where there is one.

    A number is never cut, so one that is longer than `size` makes a longer window.
    """
    start = 0
    while start < len(text):
        fits = text[start : start + size].encode()[:size].decode(errors="ignore")
        end = start + max(1, len(fits))
        if end < len(text):
            word = _WORD_END.match(text, start, end + 1)
            end = word.end() if word else _outside_number(text, start, end)
        yield text[start:end]
        start = end


def _outside_number(text: str, start: int, end: int) -> int:
    for number in NUMBER.finditer(text, start):
        if number.start() >= end:
            break
        if number.end() > end:
            return number.start() if number.start() > start else number.end()
    return end


def token_bits(
    model: "PreTrainedModel | PeftModel", ids: Sequence[int], context: int
) -> "torch.Tensor":
    """Return the cost of each id but the first. Past the context, the inputs overlap by half."""
    import torch

    row = torch.tensor(ids, device=model.device)
    costs = []
    paid = 1
    while paid < len(ids):
        start = 0 if paid == 1 else paid - max(1, context // 2)
        end = min(start + context + 1, len(ids))
        with torch.no_grad():
            logits = model(input_ids=row[None, start : end - 1], use_cache=False).logits[0]
        logits = logits[paid - start - 1 :].float()
        costs.append(torch.nn.functional.cross_entropy(logits, row[paid:end], reduction="none"))
        paid = end
    return torch.cat(costs).cpu().double() / math.log(2)


def score_documents(
    model: "PreTrainedModel | PeftModel",
    codec: Codec,
    texts: Sequence[str],
    *,
    on_progress: Callable[[int], None] | None = None,
) -> list[DocumentScore]:
    """Score whole documents with a model in eval mode. `on_progress` gets the bytes done so far.

    Each window is scored alone, after BOS (or EOS, which parts documents where there is no BOS),
    so a document's score does not depend on the others.
    """
    context = min(context_of(model.config), _LONGEST_INPUT)
    opening = codec.prefix or [codec.eos_id]
    markers = set(codec.marker_ids.values())
    scores = []
    done = 0
    for index, text in enumerate(texts):
        paid: list[tuple[int, bool, float]] = []
        for window in windows(text):
            ids, in_number = codec.encode_labelled(window, space=True)
            if ids:
                bits = token_bits(model, opening + ids, context).tolist()
                paid += zip(ids, in_number, bits, strict=True)
            done += len(window.encode())
            if on_progress:
                on_progress(done)
        number_bytes = sum(map(len, _SPACED_NUMBER.findall(text)))
        marker_bits = [cost for token, _, cost in paid if token in markers]
        scores.append(
            DocumentScore(
                document=index,
                number_bytes=number_bytes,
                other_bytes=len(text.encode()) - number_bytes,
                number_bits=math.fsum(cost for _, number, cost in paid if number),
                other_bits=math.fsum(cost for _, number, cost in paid if not number),
                tokens=len(paid),
                marker_tokens=len(marker_bits),
                marker_bits=math.fsum(marker_bits),
            )
        )
    return scores


def summarise(scores: Sequence[DocumentScore]) -> dict[str, float]:
    """Return the documents' bits per source byte and, with markers, their mean loss in nats."""
    size = sum(score.number_bytes + score.other_bytes for score in scores)
    markers = sum(score.marker_tokens for score in scores)
    means = {}
    if size:
        means["bits_per_byte"] = sum(s.number_bits + s.other_bits for s in scores) / size
    if markers:
        means["marker_loss"] = sum(score.marker_bits for score in scores) * math.log(2) / markers
    return means
