"""A chunk's documents as ids in every arm: what the codecs give, many times faster.

The text is tokenised once. Only the distinct words that hold a number are rewritten and tokenised
again for each arm, and only distinct numbers pass through Python. A format that looks at more than
the number writes whole documents.
"""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from numerologic_core.artifacts.storage import Folder
from numerologic_core.formats import Plain, stored_format
from numerologic_core.tokenization.codec import Codec
from pipeline.sources.ragged import Indices, Ragged
from pipeline.tokenization import private, scan
from pipeline.tokenization.adaptation import Adapted
from pipeline.tokenization.backends import (
    BACKENDS,
    REFERENCE,
    Disagreement,
    refusal_as_disagreement,
)
from pipeline.tokenization.twin import Tokenise
from pipeline.tokenization.unicode import Characters
from pipeline.tokenization.word_cache import WordCache
from pipeline.tokenization.words import Words
from pipeline.tokenization.writer import Writer

SPEC = "encoder.json"
BACKEND_FILE = "backend.json"
_SAMPLE_DOCUMENTS, _SAMPLE_BYTES = 3, 1000
_SHOWN_CHARACTERS = 60
_CODEC_BATCH = 64
_LARGE_CHUNK = 2**20  # Bytes. In less text than this, most words may be new.


class EncoderSpec(BaseModel):
    """What a worker needs besides the tokenizer files."""

    fingerprint: str
    formats: dict[str, str]  # The fingerprint of each, by name.
    bos_id: int | None
    eos_id: int
    backend: str
    refusals: list[str] = []  # Why the faster back ends are not used.
    private: list[str] = []  # The text of each private token: the markers, and "" for a cut.
    doubtful_ranges: list[tuple[int, int]] = []  # Code points that are left to the codecs.

    @classmethod
    def read(cls, prepared: Folder) -> "EncoderSpec":
        return cls.model_validate_json(prepared.read(SPEC))


def tokenizer_file(format: str) -> str:
    return f"tokenizers/{format}/tokenizer.json"


@dataclass(frozen=True)
class Encoded:
    """Some documents as ids in every arm, with the numbers that they hold."""

    ids: dict[str, Ragged]  # Each document framed by BOS and EOS.
    number_document: Indices  # For each number, its document,
    number_digits: Indices  # and how many digits it has.
    fallback_cause: str | None  # Why the codecs did the work of a faster back end.


@dataclass(frozen=True)
class _Tokenised:
    """Spans of text, and the ids that a back end gave them."""

    texts: Ragged
    openings: Indices  # The spans with which a document begins.
    ids: Ragged
    suspects: Indices  # The spans for which the codec must be asked.


class Encoder:
    """Turns documents into the ids of every arm. Only one thread at a time may use it."""

    # gigatoken remembers every word it meets, so a back end is dropped after this much text.
    bytes_per_backend = 2**29

    def __init__(self, spec: EncoderSpec, codecs: dict[str, Codec], adapted: Adapted):
        self.spec, self.codecs, self._adapted = spec, codecs, adapted
        size = max(codec.vocabulary_size for codec in codecs.values())
        self.dtype = np.uint16 if size <= 2**16 else np.int32
        self._writers = {
            name: Writer(codec, spec.private, adapted) for name, codec in codecs.items()
        }
        backend_size = len(adapted.tokens)
        self._backend_dtype = np.uint16 if backend_size <= 2**16 else np.int32
        self._is_suspect = np.isin(np.arange(backend_size), adapted.suspect_ids)
        self._doubtful = Characters(spec.doubtful_ranges)
        self._backend: Tokenise | None = None
        self._backend_bytes = 0
        self._slow_bytes = 0  # The text of this chunk that `tokenizers` has been given.

    @staticmethod
    def read(folder: Folder) -> tuple[EncoderSpec, dict[str, Codec], Adapted]:
        """Read the arguments of `Encoder` from a prepared folder. Threads can share them."""
        spec = EncoderSpec.read(folder)
        codecs = {
            name: Codec(
                folder.read(tokenizer_file(name)).decode(),
                stored_format(name, fingerprint, folder),  # A worker's copy may differ.
                bos_id=spec.bos_id,
                eos_id=spec.eos_id,
            )
            for name, fingerprint in spec.formats.items()
        }
        return spec, codecs, Adapted.model_validate_json(folder.read(BACKEND_FILE))

    def encode(self, documents: Ragged) -> Encoded:
        """Encode non-empty documents. A sample is checked against the codecs, which win."""
        count = len(documents)
        checked = Ragged.join(documents, sample := _sample(documents))
        words = Words(checked, self._adapted.joined)
        arms, cause, self._slow_bytes = None, None, 0
        if self.spec.backend != REFERENCE and count:
            try:
                ids = self._splice(checked, words)
                self.check(ids, sample)
                arms = {name: ids[name].head(count) for name in ids}
                if self._slow_bytes > max(_LARGE_CHUNK, len(documents.values) // 2):
                    cause = "leaves it most of this text, which has rare characters or few spaces"
            except Disagreement as disagreement:
                cause = str(disagreement)
        arms = arms or self.by_codec(documents)
        real = words.number_document < count  # The others belong to the sample.
        return Encoded(arms, words.number_document[real], words.number_digits[real], cause)

    def check(self, ids: dict[str, Ragged], texts: Ragged) -> None:
        """Raise a `Disagreement` unless the last rows of `ids` are what the codecs give `texts`."""
        for name, expected in self.by_codec(texts).items():
            first = len(ids[name]) - len(texts)
            for row in range(len(texts)):
                if not np.array_equal(ids[name][first + row], expected[row]):
                    opening = texts[row].tobytes().decode()[:_SHOWN_CHARACTERS]
                    raise Disagreement(
                        f"disagrees with `tokenizers` in the {name} format, on the text that "
                        f"begins {opening!r}"
                    )

    def by_backend(self, documents: Ragged) -> dict[str, Ragged]:
        """Encode by the fast path alone, with no check."""
        return self._splice(documents, Words(documents, self._adapted.joined))

    def by_codec(self, documents: Ragged) -> dict[str, Ragged]:
        """Encode with the codecs, which are the reference."""
        return {name: self._by_one_codec(documents, codec) for name, codec in self.codecs.items()}

    def _by_one_codec(self, documents: Ragged, codec: Codec) -> Ragged:
        texts = [text.decode() for text in documents.to_arrow().to_pylist()]
        rows = [
            np.array([*codec.prefix, *ids, codec.eos_id], self.dtype)
            for start in range(0, len(texts), _CODEC_BATCH)
            for ids in codec.encode_batch(texts[start : start + _CODEC_BATCH])
        ]
        return Ragged.of(rows, self.dtype)

    def _splice(self, documents: Ragged, words: Words) -> dict[str, Ragged]:
        shared, arms = None, {}
        for name, codec in self.codecs.items():
            writer = self._writers[name]
            is_plain = type(codec.format) is Plain
            numbers = [] if is_plain else writer.numbers(words.distinct)
            if numbers is None:
                written = writer.documents(words.documents, self._tokenise_documents)
                spans = scan.isolate_words(written, np.empty(0, np.int64), self._adapted.joined)
                ids = self._finish(self._tokenise(spans.rows, spans.bounds[:-1]), writer)
                arms[name] = self._frame([ids], np.arange(len(ids)), spans.bounds, codec)
                continue
            shared = shared or self._tokenise(words.spans, words.bounds[:-1])
            parts, order = [self._finish(shared, writer, marked=False)], np.arange(len(shared.ids))
            if not is_plain:
                own = self._tokenise(words.rewrite(numbers), words.openings)
                parts.append(self._finish(own, writer))
                order[words.indices] = len(order) + words.distinct_row
            arms[name] = self._frame(parts, order, words.bounds, codec)
        if len(rows := np.unique(words.altered_documents)):
            redone = self.by_codec(documents.take(rows))
            arms = {name: ids.replace(rows, redone[name]) for name, ids in arms.items()}
        return arms

    def _tokenise(self, texts: Ragged, openings: Indices) -> _Tokenised:
        if self._backend is None or self._backend_bytes > self.bytes_per_backend:
            with refusal_as_disagreement("this tokenizer"):
                self._backend = BACKENDS[self.spec.backend](self._adapted, self._backend_dtype)
            self._backend_bytes = 0
        self._backend_bytes += len(texts.values)
        given = (
            _with_opening_spaces(texts, openings) if self._adapted.needs_opening_space else texts
        )
        try:
            with refusal_as_disagreement("some text"):
                ids = self._backend(given)
        except BaseException:
            self._backend = None  # It may have been left halfway through changing its cache.
            raise
        if isinstance(self._backend, WordCache):
            self._slow_bytes += self._backend.slow_bytes
        suspects = np.union1d(
            ids.row_of(np.flatnonzero(self._is_suspect.take(ids.values))),
            texts.row_of(self._doubtful.indices(texts.values)),
        )
        return _Tokenised(texts, openings, ids, suspects)

    def _tokenise_documents(self, documents: Ragged) -> tuple[Ragged, Indices]:
        tokenised = self._tokenise(documents, np.arange(len(documents)))
        self._slow_bytes += int(documents.lengths[tokenised.suspects].sum())
        return tokenised.ids, tokenised.suspects

    def _finish(self, spans: _Tokenised, writer: Writer, *, marked: bool = True) -> Ragged:
        """Give the spans an arm's markers, and the suspect ones the ids of its codec."""
        ids = writer.with_markers(spans.ids) if marked else spans.ids
        ids = Ragged(ids.values.astype(self.dtype, copy=False), ids.offsets)
        if not len(spans.suspects):
            return ids
        is_opening = np.isin(spans.suspects, spans.openings)
        texts = spans.texts.take(spans.suspects)
        self._slow_bytes += len(texts.values)
        return ids.replace(spans.suspects, writer.by_codec(texts, is_opening, self.dtype))

    def _frame(self, parts: list[Ragged], order: Indices, bounds: Indices, codec: Codec) -> Ragged:
        """Put the parts' spans in `order`, with BOS before and EOS after each document's."""
        frames = Ragged.of([codec.prefix, [codec.eos_id]], self.dtype)
        count = len(bounds) - 1
        indices = np.column_stack([bounds[:-1], bounds[1:]]).ravel()
        spans = Ragged.join(*parts, frames)
        order = np.insert(order, indices, np.tile([len(spans) - 2, len(spans) - 1], count))
        return spans.take(order).merge(bounds + 2 * np.arange(count + 1))


def _with_opening_spaces(texts: Ragged, openings: Indices) -> Ragged:
    """Put a space before each document, unless it begins with a marker or a cut."""
    starts = np.setdiff1d(texts.offsets[openings], private.starts(texts.values))
    offsets = texts.offsets + np.searchsorted(starts, texts.offsets)
    return Ragged(np.insert(texts.values, starts, ord(" ")), offsets)


def _sample(documents: Ragged) -> Ragged:
    """Return the openings of a few evenly spaced documents."""
    rows = np.unique(
        np.linspace(0, len(documents) - 1, min(_SAMPLE_DOCUMENTS, len(documents)), dtype=int)
    )
    openings = [documents[row][:_SAMPLE_BYTES].tobytes() for row in rows]
    return Ragged.of_texts(text.decode(errors="ignore") for text in openings)
