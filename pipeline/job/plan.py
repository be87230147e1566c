"""The order in which a source is drawn, and which shards a budget still needs.

The files are shuffled by the seed and grouped into partitions. A partition is read from its start
and cut into shards. The order takes `STRIPE` partitions at a time, a shard from each in turn, so a
small budget draws on several files and opens few.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pipeline.job.worker import Task
from pipeline.settings import BuildSettings
from pipeline.sources.chunks import START
from pipeline.sources.listing import SourceFile, checksum, file_kind
from pipeline.sources.readers import Part
from pipeline.writing.shards import ShardRecord

STRIPE = 16
PART_BYTES = 2**29  # A larger Parquet file is shared out among several partitions.
_SHARDS, _MOST_CHUNKS = 8192, 256  # Shards grow until a build has about this many.
_TOKENS_PER_BYTE = 0.23  # A low guess for web text, until shards have been built.
_OVERSHOOT = 1.03


@dataclass
class Partition:
    """Some files that one task reads in order, and the records of the shards built from them."""

    number: int
    parts: list[Part]
    expected_text: float
    key: str = ""
    records: list[ShardRecord] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return bool(self.records) and self.records[-1].last

    def task(self, first: int, stop: int | None) -> Task:
        """Return the task that builds the shards from `first` up to `stop`, or to the end."""
        after = self.records[first - 1].end if first else START
        return Task(
            partition=self.number,
            parts=self.parts,
            key=self.key,
            first=first,
            stop=stop,
            after=after,
        )


@dataclass(frozen=True)
class Survey:
    """The state of a build: the `tasks` that remain, or else the `built` shards that make it."""

    built: list[tuple[Partition, int]]
    tasks: list[Task]
    missing_shards: int
    missing_text: float


class Schedule:
    """The partitions of a source, and the order in which their shards count towards a budget."""

    def __init__(self, files: Sequence[SourceFile], settings: BuildSettings):
        self.budget = settings.budget
        text = sum(file.expected_text for file in files)
        text = min(text, (self.budget or math.inf) / _TOKENS_PER_BYTE)
        self.chunks_per_shard = min(1 + int(text / _SHARDS / settings.unit_bytes), _MOST_CHUNKS)
        self.shard_bytes = self.chunks_per_shard * settings.unit_bytes

        def draw(part: Part) -> bytes:
            name = f"{settings.seed}:{part.file.name}:{part.piece}"
            return hashlib.sha256(name.encode()).digest()

        self.partitions: list[Partition] = []
        for part in sorted((part for file in files for part in _parts(file)), key=draw):
            if not self.partitions or self.partitions[-1].expected_text >= self.shard_bytes:
                self.partitions.append(Partition(len(self.partitions), [], 0))
            self.partitions[-1].parts.append(part)
            self.partitions[-1].expected_text += part.file.expected_text / part.pieces

    @property
    def parts(self) -> list[list[Part]]:
        """Return the parts of each partition."""
        return [partition.parts for partition in self.partitions]

    def set_keys(self, shared: str) -> None:
        """Tie each partition's shard records to its files and `shared`, so stale ones show."""
        for partition in self.partitions:
            files = checksum(part.file for part in partition.parts)
            pieces = [part.piece for part in partition.parts]
            text = f"{shared}:{self.chunks_per_shard}:{files}:{pieces}"
            partition.key = hashlib.sha256(text.encode()).hexdigest()

    def _length(self, partition: Partition) -> int:
        """Return how many shards a partition has, or until it is finished a guess that is more."""
        built = len(partition.records)
        guess = math.ceil(partition.expected_text / self.shard_bytes)
        if partition.finished:
            return built
        return guess if built < guess else max(1, 2 * built)

    def _order(self) -> Iterator[tuple[Partition, int]]:
        for start in range(0, len(self.partitions), STRIPE):
            stripe = self.partitions[start : start + STRIPE]
            lengths = list(map(self._length, stripe))
            for number in range(max(lengths)):
                for partition, length in zip(stripe, lengths, strict=True):
                    if number < length:
                        yield partition, number

    def survey(self, tokens_per_byte: float = _TOKENS_PER_BYTE) -> Survey:
        """Walk the order until the budget is met, guessing the yield of what is not built."""
        records = [record for partition in self.partitions for record in partition.records]
        if yielded := sum(record.tokens for record in records):
            tokens_per_byte = yielded / sum(record.corpus.source_bytes for record in records)
        built: list[tuple[Partition, int]] = []
        stops: dict[int, int] = {}
        tokens = missing_text = 0.0
        missing = 0
        for partition, number in self._order():
            if number < len(partition.records):
                built.append((partition, number))
                tokens += partition.records[number].tokens
            else:
                left = partition.expected_text - number * self.shard_bytes
                text = min(left, self.shard_bytes) if left > 0 else self.shard_bytes / 2
                stops[partition.number] = number + 1
                missing, missing_text = missing + 1, missing_text + text
                tokens += text * tokens_per_byte / _OVERSHOOT
            if self.budget is not None and tokens >= self.budget:
                break
        tasks = []
        for number, stop in stops.items():
            partition = self.partitions[number]
            # A partition that is wanted to its guessed end gets room to reach its real one.
            room = stop // 4 + 1 if stop == self._length(partition) else 0
            tasks.append(partition.task(len(partition.records), self.budget and stop + room))
        return Survey(built, tasks, missing, missing_text)


def _parts(file: SourceFile) -> list[Part]:
    pieces = max(1, file.size // PART_BYTES) if file_kind(file.name)[0] == "parquet" else 1
    return [Part(file=file, piece=piece, pieces=pieces) for piece in range(pieces)]
