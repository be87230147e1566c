"""Bits per source byte on held-out text: the one loss that compares across number formats.

Loss per token does not, since markers are easy tokens that thin it out. Here every arm reads the
same windows of source text and pays for each of its tokens, markers and counts included. For a
rewritten arm that is an upper bound, because the model also spends probability on malformed text.
The normalised bits are a closer one: they count only the tokens that the format's grammar allows.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from numerologic_core.formats import NUMBER
from numerologic_core.modeling.models import context_of
from numerologic_core.modeling.number_parts import NumberReader, Part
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
    # Older scores lack the rest. Normalised is under the grammar, or raw where there is none.
    number_bits_normalized: float | None = None
    other_bits_normalized: float | None = None
    marker_bits_normalized: float | None = None
    count_bits: float | None = None  # The part of `number_bits` that `Part.COUNT` describes.
    count_bits_normalized: float | None = None
    numbers: int | None = None  # In the source, so the same in every arm.
    malformed_numbers: float | None = None  # How many of them the model is expected to break.


class _Paid(NamedTuple):
    """What one token of a document is, and what it costs."""

    part: Part
    ends_number: bool
    bits: float
    normalized: float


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
    model: "PreTrainedModel | PeftModel",
    ids: Sequence[int],
    context: int,
    codec: Codec | None = None,
) -> "torch.Tensor":
    """Return the cost of each id but the first. Past the context, the inputs overlap by half.

    With a `codec` there are two rows: these raw bits, and the bits under its grammar.
    """
    import torch

    from numerologic_core.modeling.grammar import allowed_tokens, has_grammar, normalized_logprobs

    row = torch.tensor(ids, device=model.device)
    costs = []
    paid = 1
    while paid < len(ids):
        start = 0 if paid == 1 else paid - max(1, context // 2)
        end = min(start + context + 1, len(ids))
        with torch.no_grad():
            logits = model(input_ids=row[None, start : end - 1], use_cache=False).logits[0]
        logits, labels = logits[paid - start - 1 :].float(), row[paid:end]
        raw = normalized = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        if codec and has_grammar(codec):
            width = logits.shape[1]
            allowed = allowed_tokens(codec, ids[:end], width, start=paid, device=logits.device)
            logprobs = normalized_logprobs(logits, allowed).gather(1, labels[:, None])[:, 0]
            normalized = torch.minimum(-logprobs, raw)  # Only rounding could make it the greater.
        costs.append(torch.stack([raw, normalized]))
        paid = end
    bits = torch.cat(costs, dim=1).cpu().double() / math.log(2)
    return bits if codec else bits[0]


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
    reader = NumberReader(codec)
    scores = []
    done = 0
    for index, text in enumerate(texts):
        paid: list[_Paid] = []
        for window in windows(text):
            ids, in_number = codec.encode_labelled(window, space=True)
            if ids:
                raw, normalized = token_bits(model, opening + ids, context, codec).tolist()
                paid += map(_Paid, *reader.read(ids, in_number), raw, normalized)
            done += len(window.encode())
            if on_progress:
                on_progress(done)
        scores.append(_document_score(index, text, paid))
    return scores


def _document_score(index: int, text: str, paid: Sequence[_Paid]) -> DocumentScore:
    """Add up a document's tokens."""
    numbers = _SPACED_NUMBER.findall(text)
    number_bytes = sum(map(len, numbers))
    tokens = {
        "number": [token for token in paid if token.part is not Part.OTHER],
        "other": [token for token in paid if token.part is Part.OTHER],
        "marker": [token for token in paid if token.part is Part.MARKER],
        "count": [token for token in paid if token.part is Part.COUNT],
    }
    bits = {}
    for name, some in tokens.items():
        bits[f"{name}_bits"] = math.fsum(token.bits for token in some)
        bits[f"{name}_bits_normalized"] = math.fsum(token.normalized for token in some)
    return DocumentScore(
        document=index,
        number_bytes=number_bytes,
        other_bytes=len(text.encode()) - number_bytes,
        tokens=len(paid),
        marker_tokens=len(tokens["marker"]),
        numbers=len(numbers),
        malformed_numbers=min(float(len(numbers)), _expected_malformed(paid)),
        **bits,
    )


def _expected_malformed(paid: Sequence[_Paid]) -> float:
    """Add up each number's probability that the model draws a forbidden token for it.

    A model breaks a number inside it, or by beginning one without its markers. So each number
    answers for the text before it too, and the last one also for the text after it. The bits that
    normalising saves on a stretch are minus the log of the probability that nothing is broken.
    """
    saved, stretch = [], 0.0
    for token in paid:
        stretch += token.bits - token.normalized
        if token.ends_number:
            saved.append(stretch)
            stretch = 0.0
    if saved:
        saved[-1] += stretch
    return math.fsum(1 - 2**-bits for bits in saved)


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


def summarise_normalized(scores: Sequence[DocumentScore]) -> dict[str, float]:
    """Return the bits per source byte under the grammar, and the share of malformed numbers."""
    size = sum(score.number_bytes + score.other_bytes for score in scores)
    bits = sum((s.number_bits_normalized or 0) + (s.other_bits_normalized or 0) for s in scores)
    numbers = sum(score.numbers or 0 for score in scores)
    means = {}
    if size:
        means["bits_per_byte_normalized"] = bits / size
    if numbers:
        means["malformed_rate"] = sum(score.malformed_numbers or 0 for score in scores) / numbers
    return means
