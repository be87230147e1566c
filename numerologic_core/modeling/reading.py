"""Reading generated ids as text, whole or piece by piece."""

from collections.abc import Iterable, Iterator, Sequence

from numerologic_core.formats import Format
from numerologic_core.tokenization.codec import Codec

_HALF_A_CHARACTER = "\ufffd"


def _shown(codec: Codec, ids: Sequence[int], *, special: bool = False) -> list[int]:
    """Leave out the rows that only pad a model's table, and special tokens unless `special`."""
    dropped = set() if special else codec.reserved_ids.difference(codec.marker_ids.values())
    return [token for token in ids if token not in dropped and token < codec.vocabulary_size]


def written_text(codec: Codec, ids: Sequence[int]) -> str:
    """Return the text form of ids that continue a prompt, without EOS or other special tokens."""
    return codec.continued(_shown(codec, ids))


def ordinary_text(codec: Codec, ids: Sequence[int]) -> str:
    """Return generated ids as text without markers or counts, even if cut off or malformed."""
    return codec.format.readable(written_text(codec, ids))


def answer_text(codec: Codec, ids: Sequence[int], *, special: bool = False) -> str:
    """Return `ordinary_text` as lm-eval decodes it: some tokenizers drop the opening space.

    With `special`, tokens such as `<|im_end|>` are spelt out.
    """
    return codec.format.readable(codec.text_form(_shown(codec, ids, special=special)))


def written_pieces(codec: Codec, tokens: Iterable[int]) -> Iterator[str]:
    """Yield the text form of generated ids as they come, in whole characters."""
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
    """Yield pieces of a text form as ordinary text, holding back what may yet be a count."""
    held = ""
    for piece in written:
        held += piece
        settled = format.settled(held)
        held = held[len(settled) :]
        if text := format.readable(settled):
            yield text
    if rest := format.readable(held):
        yield rest
