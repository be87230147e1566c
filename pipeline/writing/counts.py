"""Counting what a chunk holds and what was left out of it, and adding up such counts."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from numerologic_core.artifacts.dataset import Arm, Corpus, Hit, SourceCounts
from pipeline.curation import density
from pipeline.curation.curator import CONTAMINATED, FILTERED, is_usable, usable
from pipeline.curation.mixing import Chunk
from pipeline.sources.entries import DAMAGED, Position
from pipeline.sources.ragged import Indices
from pipeline.writing.packing import Packed

LISTED = 1000  # A manifest lists this many damaged places, and this many hits.
MANY_DIGITS = 21  # Numbers of this length or more are counted together.
_Counts = TypeVar("_Counts", Arm, SourceCounts)


def add(kind: type[_Counts], counts: Iterable[_Counts]) -> _Counts:
    """Return the sum of the counts of some pieces of one arm or one source."""
    counts = list(counts)
    return kind(**{name: sum(getattr(each, name) for each in counts) for name in kind.model_fields})


def add_corpora(corpora: Iterable[Corpus]) -> Corpus:
    """Return the statistics of several corpora taken together."""
    corpora = list(corpora)
    digits = sum((Counter(corpus.numbers_by_digits) for corpus in corpora), Counter[int]())
    left_out = sum((Counter(corpus.left_out) for corpus in corpora), Counter[str]())
    by_density = {}
    if all(corpus.by_density for corpus in corpora):  # Shards of version 0.1.0 have none.
        for threshold in density.THRESHOLDS:
            counts = (corpus.by_density[threshold] for corpus in corpora)
            documents, size, numbers = map(sum, zip(*counts, strict=True))
            by_density[threshold] = documents, size, numbers
    return Corpus(
        documents=sum(corpus.documents for corpus in corpora),
        source_bytes=sum(corpus.source_bytes for corpus in corpora),
        numbers_by_digits=dict(sorted(digits.items())),
        left_out=dict(sorted(left_out.items())),
        damaged_count=sum(corpus.damaged_count for corpus in corpora),
        damaged=[message for corpus in corpora for message in corpus.damaged][:LISTED],
        by_density=by_density,
    )


@dataclass(frozen=True)
class ChunkSummary:
    """What a shard's index and record need to know of a chunk, without its text."""

    index: pa.Table  # The file, row, bytes and hash of each document; of a mixture, its source too.
    numbers: Indices  # How many numbers each document holds.
    source_of: Indices  # The source of each document.
    sources: list[SourceCounts]  # Without what is kept, which the matching decides.
    hits: list[Hit]
    corpus: Corpus
    end: Position
    last: bool
    fallback_cause: str | None

    def count_arm(self, packed: Packed) -> Arm:
        """Count what one arm holds of the chunk. A document that is cut counts pro rata."""
        share = packed.kept / packed.ids.lengths
        return Arm(
            rows=len(packed.rows),
            tokens=int(packed.kept.sum()),
            documents=int(np.count_nonzero(share)),
            source_bytes=int(np.rint(share * self.index["bytes"].to_numpy()).sum()),
            numbers=int(np.rint(share * self.numbers).sum()),
            read_tokens=len(packed.ids.values),
        )

    def count_sources(self, first_arm: Packed) -> list[SourceCounts]:
        """Return the counts of each source, with what the first arm holds of it."""
        counts = []
        for number, each in enumerate(self.sources):
            kept = first_arm.kept[self.source_of == number]
            held = {"kept": int(np.count_nonzero(kept)), "tokens": int(kept.sum())}
            counts.append(each.model_copy(update=held))
        return counts


def summarize(chunk: Chunk, sources: int = 1) -> ChunkSummary:
    """Count a chunk's documents, bytes and numbers, in a dataset of so many sources."""
    names = ["file", "row", "bytes", "hash", "source", "numbers", "problem", "hits"]
    entries, encoded = chunk.entries.select(names), chunk.encoded
    documents = usable(entries)
    numbers = np.bincount(encoded.number_document, minlength=len(documents))

    def having(problem: str) -> np.ndarray:
        return np.asarray(pc.equal(entries["problem"], problem).fill_null(False))

    filtered, contaminated = having(FILTERED), having(CONTAMINATED)
    source, sizes = entries["source"].to_numpy(), entries["bytes"].to_numpy()
    counts = [
        SourceCounts(
            read=int(own.sum()),
            read_bytes=int(sizes[own].sum()),
            filtered=int(filtered[own].sum()),
            contaminated=int(contaminated[own].sum()),
        )
        for own in (source == number for number in range(sources))
    ]
    hits = [
        Hit(source=entry["source"], file=entry["file"], row=entry["row"], **hit)
        for entry in entries.filter(contaminated).to_pylist()
        for hit in json.loads(entry["hits"])
    ]
    problems = entries["problem"].drop_null().to_pylist()
    damaged = [text.removeprefix(DAMAGED) for text in problems if text.startswith(DAMAGED)]
    by_digits = np.bincount(np.minimum(encoded.number_digits, MANY_DIGITS))
    corpus = Corpus(
        documents=len(documents),
        source_bytes=int(sizes[is_usable(entries)].sum()),
        numbers_by_digits={digits: int(n) for digits, n in enumerate(by_digits) if n},
        left_out=Counter(text for text in problems if not text.startswith(DAMAGED)),
        damaged_count=len(damaged),
        damaged=damaged,
        by_density=density.distribution(
            np.concatenate([numbers, entries["numbers"].to_numpy()[filtered]]),
            np.concatenate([sizes[is_usable(entries)], sizes[filtered]]),
        ),
    )
    index = pa.Table.from_batches([documents.select(names[: 5 if sources > 1 else 4])])
    source_of = documents["source"].to_numpy()
    return ChunkSummary(
        index,
        numbers,
        source_of,
        counts,
        hits,
        corpus,
        chunk.end,
        chunk.last,
        encoded.fallback_cause,
    )
