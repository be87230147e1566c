"""Writing one shard: its chunks go into an Arrow file for each arm, and an index."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from numerologic_core.artifacts import dataset
from numerologic_core.artifacts.checksums import DamageError, FileRecord, read_sealed, sealed
from numerologic_core.artifacts.dataset import Arm, Corpus, Hit, Shard, SourceCounts
from numerologic_core.artifacts.storage import Folder
from pipeline.sources.changes import Version
from pipeline.sources.entries import Position
from pipeline.writing.counts import LISTED, ChunkSummary, add, add_corpora
from pipeline.writing.packing import Packed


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
    fallback_cause: str | None = None  # and how it failed on the first. Version 0.1.0 did not say.
    sources: list[SourceCounts] = []
    hits: list[Hit] = []  # The first thousand,
    hits_by_benchmark: dict[str, int] = {}  # and how many there are.
    source_files: list[Version] = []  # The local files that its partition first reached in it.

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


PackedChunk = tuple[ChunkSummary, dict[str, Packed]]


def write_shard(
    folder: Folder, name: str, chunks: Iterable[PackedChunk], seq_len: int, key: str = ""
) -> ShardRecord:
    """Write one or more chunks as a shard, each as it comes, and return the shard's record."""
    files: dict[str, FileRecord] = {}
    writers: dict[str, pa.RecordBatchStreamWriter] = {}
    counts: dict[str, list[Arm]] = {}
    corpora, index, text, causes = [], [], hashlib.sha256(), []
    sources, hits = [], []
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
                counts[arm].append(summary.count_arm(packed))
            # The index lists the documents that at least one arm holds.
            if documents := max(counts[arm][-1].documents for arm in arms):
                index.append(entries[:documents])
            corpora.append(summary.corpus)
            text.update(summary.index["hash"].to_numpy().tobytes())
            sources.append(summary.count_sources(next(iter(arms.values()))))
            hits += summary.hits
            if summary.fallback_cause:
                causes.append(summary.fallback_cause)
    if index:
        with recorded(folder, dataset.index_path(name), files) as sink:
            pq.write_table(pa.concat_tables(index), sink, use_dictionary=["file"])
    chunk_rows = {arm: [count.rows for count in counts[arm] if count.rows] for arm in counts}
    return ShardRecord(
        key=key,
        shard=Shard(name=name, documents=sum(map(len, index)), unit_rows=chunk_rows),
        arms={arm: add(Arm, counts[arm]) for arm in counts},
        corpus=add_corpora(corpora),
        files=files,
        text_sha256=text.hexdigest(),
        end=summary.end,
        last=summary.last,
        fell_back=len(causes),
        fallback_cause=causes[0] if causes else None,
        sources=[add(SourceCounts, each) for each in zip(*sources, strict=True)],
        hits=hits[:LISTED],
        hits_by_benchmark=Counter(hit.benchmark for hit in hits),
    )
