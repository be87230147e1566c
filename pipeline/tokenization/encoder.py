"""A chunk's documents as ids in every arm: what the codecs give, many times faster.

The text is tokenised once. Only the words that hold a number are rewritten and tokenised again
for each arm, and only distinct numbers pass through Python. A format that looks at more than the
number goes through its codec.
"""

import json
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from numerologic_core.artifacts.storage import Folder
from numerologic_core.formats import Cut, Format, Plain, stored_format
from numerologic_core.tokenization.codec import Codec
from pipeline.sources.ragged import Indices, Ragged
from pipeline.tokenization.backends import (
    BACKENDS,
    PRIVATE,
    REFERENCE,
    Backend,
    Disagreement,
    private_token,
    refusal_as_disagreement,
)
from pipeline.tokenization.unicode import DoubtfulCharacters
from pipeline.tokenization.words import Words

SPEC = "encoder.json"
BACKEND_FILE = "backend.json"
_SAMPLE_DOCUMENTS, _SAMPLE_BYTES = 3, 1000
_SHOWN_CHARACTERS = 60
_CODEC_BATCH = 64
_NUMBERS_KEPT = 2**19


class EncoderSpec(BaseModel):
    """What a worker needs besides the tokenizer files."""

    fingerprint: str
    formats: dict[str, str]  # The fingerprint of each, by name.
    bos_id: int | None
    eos_id: int
    backend: str
    refusals: list[str] = []  # Why the faster back ends are not used.
    private: list[str] = []  # The text of each private token: the markers, and "" for a cut.
    first_private_id: int = 0
    suspect_ids: list[int] = []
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


class Encoder:
    """Turns documents into the ids of every arm. Only one thread at a time may use it."""

    # The back ends remember every word they meet, so one is dropped after this much text.
    bytes_per_backend = 2**29

    def __init__(self, spec: EncoderSpec, codecs: dict[str, Codec], backend_files: list[str]):
        self.spec, self.codecs, self._backend_files = spec, codecs, backend_files
        size = max(codec.vocabulary_size for codec in codecs.values())
        self.dtype = np.uint16 if size <= 2**16 else np.int32
        self._suspect = np.zeros(spec.first_private_id + len(spec.private), bool)
        self._suspect[[*spec.suspect_ids]] = True
        self._doubtful = DoubtfulCharacters(spec.doubtful_ranges)
        self._written: dict[str, dict[bytes, bytes]] = {name: {} for name in codecs}
        self._private = {text: private_token(index) for index, text in enumerate(spec.private)}
        self._backend: Backend | None = None
        self._backend_bytes = 0

    @staticmethod
    def read(folder: Folder) -> tuple[EncoderSpec, dict[str, Codec], list[str]]:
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
        return spec, codecs, json.loads(folder.read(BACKEND_FILE))

    def encode(self, documents: Ragged, *, parallel: bool = False) -> Encoded:
        """Encode non-empty documents. A sample is checked against the codecs, which win."""
        count = len(documents)
        checked = Ragged.join(documents, sample := _sample(documents))
        words = Words(checked)
        arms, cause = None, None
        if self.spec.backend != REFERENCE and count:
            try:
                ids = self._splice(checked, words, parallel)
                self.check(ids, sample)
                arms = {name: ids[name].head(count) for name in ids}
            except Disagreement as disagreement:
                cause = str(disagreement)
        arms = arms or self.by_codec(documents)
        real = words.number_document < count  # The others belong to the sample.
        return Encoded(arms, words.number_document[real], words.numbers.digits[real], cause)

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
        return self._splice(documents, Words(documents), parallel=False)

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

    def _splice(self, documents: Ragged, words: Words, parallel: bool) -> dict[str, Ragged]:
        shared = self._tokenise(words.spans, parallel)
        suspects = [words.span_document[self._suspect_rows(shared)], self._doubtful.rows(documents)]
        suspects.append(documents.row_of(np.flatnonzero(documents.values == ord(PRIVATE))))
        shared = Ragged(shared.values.astype(self.dtype), shared.offsets)
        arms = {}
        for name, codec in self.codecs.items():
            if not codec.format.by_number:
                arms[name] = self._by_one_codec(documents, codec)
                continue
            own = Ragged.of([], self.dtype)
            order = np.arange(len(shared))
            if type(codec.format) is not Plain:
                written = self._write(codec.format, words.distinct)
                own = self._tokenise(words.rewrite(written), parallel)
                suspects.append(words.span_document[words.indices[self._suspect_rows(own)]])
                own = self._with_markers(own, codec)
                order[words.indices] = len(shared) + np.arange(len(own))
            arms[name] = self._frame(Ragged.join(shared, own), order, words.bounds, codec)
        rows = np.unique(np.concatenate(suspects))
        if len(rows):
            redone = self.by_codec(documents.take(rows))
            arms = {name: ids.replace(rows, redone[name]) for name, ids in arms.items()}
        return arms

    def _tokenise(self, texts: Ragged, parallel: bool) -> Ragged:
        if self._backend is None or self._backend_bytes > self.bytes_per_backend:
            with refusal_as_disagreement("this tokenizer"):
                self._backend = BACKENDS[self.spec.backend](*self._backend_files)
            self._backend_bytes = 0
            self._written = {name: {} for name in self.codecs}
        self._backend_bytes += len(texts.values)
        try:
            with refusal_as_disagreement("some text"):
                return self._backend(texts, parallel=parallel)
        except BaseException:
            self._backend = None  # It may have been left halfway through changing its cache.
            raise

    def _suspect_rows(self, ids: Ragged) -> Indices:
        return ids.row_of(np.flatnonzero(self._suspect.take(ids.values)))

    def _write(self, format: Format, numbers: list[bytes]) -> list[bytes]:
        """Return each number as the back end should see it."""
        known = self._written[format.name]
        if len(known) > _NUMBERS_KEPT:
            known.clear()
        for number in set(numbers).difference(known):
            pieces = format.write(number.decode())
            texts = [part if isinstance(part, str) else self._private[part.text] for part in pieces]
            known[number] = "".join(texts).encode()
        return list(map(known.__getitem__, numbers))

    def _with_markers(self, ids: Ragged, codec: Codec) -> Ragged:
        """Turn the private tokens into this arm's markers, and drop the cuts."""
        table = np.arange(len(self._suspect)).astype(self.dtype)
        table[self.spec.first_private_id :] = [
            codec.marker_ids.get(text, 0) for text in self.spec.private
        ]
        cuts = np.flatnonzero(
            ids.values == self.spec.first_private_id + self.spec.private.index(Cut().text)
        )
        return Ragged(
            table.take(np.delete(ids.values, cuts)),
            ids.offsets - np.searchsorted(cuts, ids.offsets),
        )

    def _frame(self, spans: Ragged, order: Indices, bounds: Indices, codec: Codec) -> Ragged:
        """Put the spans in `order`, with BOS before and EOS after each document's."""
        frames = Ragged.of([codec.prefix, [codec.eos_id]], self.dtype)
        count = len(bounds) - 1
        indices = np.column_stack([bounds[:-1], bounds[1:]]).ravel()
        order = np.insert(order, indices, np.tile([len(spans), len(spans) + 1], count))
        return Ragged.join(spans, frames).take(order).merge(bounds + 2 * np.arange(count + 1))


def _sample(documents: Ragged) -> Ragged:
    """Return the openings of a few evenly spaced documents."""
    rows = np.unique(
        np.linspace(0, len(documents) - 1, min(_SAMPLE_DOCUMENTS, len(documents)), dtype=int)
    )
    openings = [documents[row][:_SAMPLE_BYTES].tobytes() for row in rows]
    return Ragged.of_texts(text.decode(errors="ignore") for text in openings)
