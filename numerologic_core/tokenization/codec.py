"""Text ⇄ ids in one number format. Data, evaluation and generation all go through here.

This module needs `tokenizers` alone, so a Beam worker can use it without transformers.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import count, groupby

from tokenizers import AddedToken, Tokenizer

from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, Marker, Piece
from numerologic_core.formats.base import Span
from numerologic_core.formats.control import Control

# Markers and cuts reach the tokenizer as this one private token, and the markers' own spellings
# are never matched. So a document that spells `<sn>` or `</s>` stays ordinary text.
BREAK = "\ufdd0\ufdd1\ufdd2"


def _id_of(tokenizer: Tokenizer, token: str) -> int:
    if (id := tokenizer.token_to_id(token)) is None:
        raise UsageError(f"The tokenizer lacks {token}, which its number format needs.")
    return int(id)


@lru_cache(maxsize=8)
def _text_only_tokenizer(
    tokenizer_json: str, frames: tuple[int, ...], markers: tuple[str, ...]
) -> Tokenizer:
    """Read a tokenizer that matches `BREAK`, and no marker, special token or id of `frames`.

    Reading takes most of the time that making a codec does, so codecs share the result, and none
    may change it.
    """
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.post_processor = None
    reserved = {*frames, *(_id_of(tokenizer, marker) for marker in markers)}
    tokenizer.add_special_tokens(list(map(tokenizer.id_to_token, sorted(reserved))))
    tokenizer.encode_special_tokens = True
    tokenizer.add_tokens([AddedToken(BREAK, normalized=False)])
    return tokenizer


class Codec:
    """Turns text into ids and back, for one tokenizer and one format.

    `tokenizer_json` must be what `AutoTokenizer` saves, with the format's markers added: the file
    that a model ships with can tokenise differently. `bos_id` is None where no BOS is added.
    """

    def __init__(self, tokenizer_json: str, format: Format, *, bos_id: int | None, eos_id: int):
        self.bos_id, self.eos_id = bos_id, eos_id
        markers = tuple(marker.text for marker in format.markers)
        frames = (*self.prefix, eos_id)
        self._tokenizer = tokenizer = _text_only_tokenizer(tokenizer_json, frames, markers)
        self.marker_ids = {marker: _id_of(tokenizer, marker) for marker in markers}
        # Source text must never give these ids.
        self.reserved_ids = {*frames, *self.marker_ids.values()}
        added = tokenizer.get_added_tokens_decoder()
        # A vocabulary without byte fallback has nothing but its unknown token for some text.
        unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
        self.reserved_ids |= {id for id, token in added.items() if token.special} - {unknown}
        self.vocabulary_size = self.break_id = _id_of(tokenizer, BREAK)
        self.format = format.for_tokenizer(lru_cache(2**14)(self._split))
        if isinstance(self.format, Control):
            self.format = self.format.counting_with(self._count_ids)

    @property
    def prefix(self) -> list[int]:
        """The ids that stand before a document or a prompt: BOS, where the tokenizer adds one."""
        return [] if self.bos_id is None else [self.bos_id]

    @property
    def rows_needed(self) -> int:
        """The rows that a model's tables must have for the markers; 0 for a format with none."""
        return max(self.marker_ids.values(), default=-1) + 1

    def encode(self, text: str) -> list[int]:
        """Return the ids of a source text, without BOS or EOS."""
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode many texts, on all cores."""
        return self._encode([self._render(text) for text in texts])

    def encode_written(self, texts: Sequence[Sequence[Piece]]) -> list[list[int]]:
        """Encode texts that the format has already written, each given as its pieces."""
        return self._encode([self._render_spans([(pieces, False)]) for pieces in texts])

    def _encode(self, rendered: Sequence["_Rendered"]) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast([item.text for item in rendered])
        return [
            encoding.ids
            if not item.breaks and self.reserved_ids.isdisjoint(encoding.ids)
            else [token for _, token in self._resolve(encoding.ids, item.breaks)]
            for encoding, item in zip(encodings, rendered, strict=True)
        ]

    def encode_document(self, text: str) -> list[int]:
        """Return the ids of a whole document: BOS where the tokenizer adds one, the text, EOS."""
        return [*self.prefix, *self.encode(text), self.eos_id]

    def encode_cut(self, prompt: str, target: str) -> list[int]:
        """Encode `prompt + target`, with no token across the end of the prompt."""
        if isinstance(self.format, Control) and not self.format.by_number:
            item = self._render_spans(self.format.spans_with_cut(prompt, target))
            ids = self._tokenizer.encode(item.text).ids
            return [token for _, token in self._resolve(ids, item.breaks)]
        head, whole = self._render(prompt), self._render(prompt + target)
        ids = self._tokenizer.encode(head.text + BREAK + whole.text[len(head.text) :]).ids
        breaks = [*head.breaks, None, *whole.breaks[len(head.breaks) :]]
        return [token for _, token in self._resolve(ids, breaks)]

    def encode_labelled(self, text: str, *, space: bool = False) -> tuple[list[int], list[bool]]:
        """Return the ids of a text, and for each whether it is of a number, a count or a marker.

        With `space`, the space before a number is part of it.
        """
        item = self._render(text)
        if space:
            for match in re.finditer(" ", item.text[:-1]):
                item.in_number[match.start()] |= item.in_number[match.end()]
        encoding = self._tokenizer.encode(item.text)
        offsets = encoding.offsets
        tokens = self._resolve(encoding.ids, item.breaks)
        labels = [any(item.in_number[slice(*offsets[index])]) for index, _ in tokens]
        return [token for _, token in tokens], labels

    def text_form(self, ids: Sequence[int]) -> str:
        """Return the text that ids spell, with counts, markers and special tokens left in."""
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def continued(self, ids: Sequence[int]) -> str:
        """Return the text form of ids that follow others, and so keep an opening space.

        Some tokenizers drop that space from a text that they decode alone.
        """
        letter, size = self._letter
        return self.text_form([*letter, *ids])[size:]

    def spellings(self) -> list[str]:
        """Return what `continued` gives for each token of the vocabulary alone."""
        letter, size = self._letter
        rows = [[*letter, token] for token in range(self.vocabulary_size)]
        texts = self._tokenizer.decode_batch(rows, skip_special_tokens=False)
        return [text[size:] for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the source text of some ids, without BOS, EOS and padding."""
        markers = set(self.marker_ids.values())
        dropped = self.reserved_ids - markers
        kept = [token for token in ids if token not in dropped]
        text = self.text_form(kept)
        spelt = [mark for mark, id in self.marker_ids.items() if text.count(mark) > kept.count(id)]
        if not spelt:
            return self.format.decode(text)
        # Where the source itself spells a marker, an unused character hides it from the format.
        unused = (chr(point) for point in count(0xF0000) if chr(point) not in text)
        hidden = dict(zip(spelt, unused, strict=False))
        parts: list[str] = []
        for is_marker, run in groupby(kept, lambda token: token in markers):
            part = (self.continued if parts else self.text_form)(list(run))
            if not is_marker:
                for mark, character in hidden.items():
                    part = part.replace(mark, character)
            parts.append(part)
        shown = {ord(character): mark for mark, character in hidden.items()}
        return self.format.decode("".join(parts)).translate(shown)

    @cached_property
    def _letter(self) -> tuple[list[int], int]:
        ids = self.encode("a")
        return ids, len(self.text_form(ids))

    def _split(self, text: str) -> list[str]:
        """Cut some digits into the tokens that they become after a marker."""
        encoding = self._tokenizer.encode(BREAK + text)
        ends = sorted({end - len(BREAK) for _, end in encoding.offsets[1:]} - {0})
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def _count_ids(self, runs: Sequence[Sequence[Piece]]) -> list[int]:
        """Encode runs of any format's pieces as one text, and count the ids that begin in each."""
        markers = {piece.text: 0 for run in runs for piece in run if isinstance(piece, Marker)}
        rendered, starts = _Rendered(markers), []
        for run in runs:
            starts.append(len(rendered.in_number))
            for piece in run:
                rendered.add(piece, is_number=False)
        encoding = self._tokenizer.encode(rendered.text)
        offsets, counts = encoding.offsets, [0] * len(runs)
        for index, _ in self._resolve(encoding.ids, rendered.breaks):
            counts[bisect_right(starts, offsets[index][0]) - 1] += 1
        return counts

    def _render(self, text: str) -> "_Rendered":
        return self._render_spans(self.format.spans(text))

    def _render_spans(self, spans: Iterable[Span]) -> "_Rendered":
        rendered = _Rendered(self.marker_ids)
        for pieces, is_number in spans:
            for piece in pieces:
                rendered.add(piece, is_number)
        return rendered

    def _resolve(self, ids: list[int], breaks: list[int | None]) -> list[tuple[int, int]]:
        """Replace each break by its marker or drop it, and return (index in `ids`, id) pairs."""
        markers = iter(breaks)
        tokens = []
        for index, token in enumerate(ids):
            if token == self.break_id:
                marker = next(markers)
                if marker is not None:
                    tokens.append((index, marker))
            elif token in self.reserved_ids:
                tokens += [(index, part) for part in self._spell_out(token)]
            else:
                tokens.append((index, token))
        return tokens

    def _spell_out(self, token: int) -> list[int]:
        """Write a special token letter by letter, where ordinary text has been merged into it."""
        letters = "".join(BREAK + letter for letter in self._tokenizer.id_to_token(token) or "")
        return [part for part in self._tokenizer.encode(letters).ids if part != self.break_id]


class _Rendered:
    """The string that the tokenizer sees, and what each break in it stands for."""

    def __init__(self, marker_ids: dict[str, int]):
        self._marker_ids = marker_ids
        self._parts: list[str] = []
        self.breaks: list[int | None] = []
        self.in_number = bytearray()

    def add(self, piece: Piece, is_number: bool) -> None:
        if isinstance(piece, str):
            # A source that spells the break itself is cut inside that spelling.
            self.breaks += [None] * piece.count(BREAK)
            text = piece.replace(BREAK, BREAK[0] + BREAK + BREAK[1:])
        else:
            self.breaks.append(self._marker_ids[piece.text] if isinstance(piece, Marker) else None)
            text = BREAK
        self._parts.append(text)
        self.in_number += bytes([is_number]) * len(text)

    @property
    def text(self) -> str:
        return "".join(self._parts)
