"""Writing one shard: its chunks go into an Arrow file for each arm, and an index."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from numerologic_core.artifacts import dataset
from numerologic_core.artifacts.checksums import DamageError, FileRecord, read_sealed, sealed
from numerologic_core.artifacts.dataset import Arm, Corpus, Shard
from numerologic_core.artifacts.storage import Folder
from pipeline.sources.chunks import Chunk, Position
from pipeline.sources.ragged import Indices
from pipeline.tokenization.encoder import Encoded
from pipeline.writing.packing import Packed

_DAMAGE_LISTED = 1000
MANY_DIGITS = 21  # Numbers of this length or more are counted together.


class ShardRecord(BaseModel):
    """What a finished shard holds. It is written last, so it vouches for the shard's files."""

    key: str  # Of everything that the shard's bytes depend on.
    shard: Shard
    arms: dict[str, Arm]
    corpus: Corpus
    files: dict[str, FileRecord]
    text_sha256: str
    end: Position
    last: bool
    fell_back: int  # Chunks on which the fast back end failed its check,
    fallback_cause: str | None = None  # and how it failed on the first. Version 1 did not say.

    @property
    def tokens(self) -> int:
        """Return the tokens that the shard gives towards the budget."""
        return next(iter(self.arms.values())).tokens

    @classmethod
    def read(cls, folder: Folder, name: str) -> "ShardRecord | None":
        """Read a record, or return None if it is missing or damaged."""
        try:
            return cls.model_validate(read_sealed(folder, name))
        except (DamageError, ValidationError, FileNotFoundError):
            return None

    def write(self, folder: Folder, name: str) -> None:
        """Write the record with its own checksum."""
        folder.write(name, sealed(self.model_dump(mode="json")))


class _Hashing(io.RawIOBase):
    def __init__(self, stream: IO[bytes]):
        self.stream, self.digest, self.size = stream, hashlib.sha256(), 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        self.digest.update(data)
        self.stream.write(data)
        self.size += len(data)
        return len(data)


@contextmanager
def recorded(folder: Folder, name: str, files: dict[str, FileRecord]) -> Iterator[io.RawIOBase]:
    """Write a file atomically, and enter its size and checksum in `files`."""
    with folder.create(name) as stream:
        hashing = _Hashing(stream)
        yield hashing
    files[name] = FileRecord(bytes=hashing.size, sha256=hashing.digest.hexdigest())


def add_arms(arms: Iterable[Arm]) -> Arm:
    """Return the sum of the counts of some pieces of one arm."""
    arms = list(arms)
    return Arm(**{field: sum(getattr(arm, field) for arm in arms) for field in Arm.model_fields})


def add_corpora(corpora: Iterable[Corpus]) -> Corpus:
    """Return the statistics of several corpora taken together."""
    corpora = list(corpora)
    digits = sum((Counter(corpus.numbers_by_digits) for corpus in corpora), Counter[int]())
    left_out = sum((Counter(corpus.left_out) for corpus in corpora), Counter[str]())
    return Corpus(
        documents=sum(corpus.documents for corpus in corpora),
        source_bytes=sum(corpus.source_bytes for corpus in corpora),
        numbers_by_digits=dict(sorted(digits.items())),
        left_out=dict(sorted(left_out.items())),
        damaged_count=sum(corpus.damaged_count for corpus in corpora),
        damaged=[message for corpus in corpora for message in corpus.damaged][:_DAMAGE_LISTED],
    )


@dataclass(frozen=True)
class ChunkSummary:
    """What a shard's index and record need to know of a chunk, without its text."""

    index: pa.Table  # The file, row, bytes and hash of each document.
    numbers: Indices  # How many numbers each document holds.
    corpus: Corpus
    end: Position
    last: bool
    fallback_cause: str | None


def summarize(chunk: Chunk, encoded: Encoded) -> ChunkSummary:
    """Count a chunk's documents, bytes and numbers."""
    by_digits = np.bincount(np.minimum(encoded.number_digits, MANY_DIGITS))
    corpus = Corpus(
        documents=len(chunk.texts),
        source_bytes=len(chunk.texts.values),
        numbers_by_digits={digits: int(n) for digits, n in enumerate(by_digits) if n},
        left_out=chunk.left_out,
        damaged_count=len(chunk.damaged),
        damaged=chunk.damaged,
    )
    columns = [chunk.files, chunk.rows, chunk.texts.lengths, chunk.hashes]
    index = pa.table(columns, names=["file", "row", "bytes", "hash"])
    numbers = np.bincount(encoded.number_document, minlength=len(chunk.texts))
    return ChunkSummary(index, numbers, corpus, chunk.end, chunk.last, encoded.fallback_cause)


PackedChunk = tuple[ChunkSummary, dict[str, Packed]]


def write_shard(
    folder: Folder, name: str, chunks: Iterable[PackedChunk], seq_len: int, key: str = ""
) -> ShardRecord:
    """Write one or more chunks as a shard, each as it comes, and return the shard's record."""
    files: dict[str, FileRecord] = {}
    writers: dict[str, pa.RecordBatchStreamWriter] = {}
    counts: dict[str, list[Arm]] = {}
    corpora, index, text, causes = [], [], hashlib.sha256(), []
    with ExitStack() as stack:
        for summary, arms in chunks:
            entries = summary.index
            for arm, packed in arms.items():
                if arm not in writers:
                    path = dataset.shard_path(arm, name)
                    sink = stack.enter_context(recorded(folder, path, files))
                    writers[arm] = stack.enter_context(pa.ipc.new_stream(sink, packed.rows.schema))
                    counts[arm] = []
                if len(packed.rows):
                    writers[arm].write_batch(packed.rows)
                earlier_tokens = seq_len * sum(count.rows for count in counts[arm])
                entries = entries.append_column(f"{arm}_start", [earlier_tokens + packed.starts])
                entries = entries.append_column(f"{arm}_tokens", [packed.kept])
                counts[arm].append(_count(summary, packed))
            # The index lists the documents that at least one arm holds.
            if documents := max(counts[arm][-1].documents for arm in arms):
                index.append(entries[:documents])
            corpora.append(summary.corpus)
            text.update(summary.index["hash"].to_numpy().tobytes())
            if summary.fallback_cause:
                causes.append(summary.fallback_cause)
    if index:
        with recorded(folder, dataset.index_path(name), files) as sink:
            pq.write_table(pa.concat_tables(index), sink, use_dictionary=["file"])
    chunk_rows = {arm: [count.rows for count in counts[arm] if count.rows] for arm in counts}
    return ShardRecord(
        key=key,
        shard=Shard(name=name, documents=sum(map(len, index)), unit_rows=chunk_rows),
        arms={arm: add_arms(counts[arm]) for arm in counts},
        corpus=add_corpora(corpora),
        files=files,
        text_sha256=text.hexdigest(),
        end=summary.end,
        last=summary.last,
        fell_back=len(causes),
        fallback_cause=causes[0] if causes else None,
    )


def _count(summary: ChunkSummary, packed: Packed) -> Arm:
    """Count what one arm holds of a chunk. A document that is cut counts pro rata."""
    share = packed.kept / packed.ids.lengths
    return Arm(
        rows=len(packed.rows),
        tokens=int(packed.kept.sum()),
        documents=int(np.count_nonzero(share)),
        source_bytes=int(np.rint(share * summary.index["bytes"].to_numpy()).sum()),
        numbers=int(np.rint(share * summary.numbers).sum()),
        read_tokens=len(packed.ids.values),
    )
