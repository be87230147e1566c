"""The order in which a source is drawn, and which shards a budget still needs.

The files are shuffled by the seed and grouped into streams. A stream is read from its start and
cut into shards. The order takes `STRIPE` streams at a time, a shard from each in turn, so a small
budget draws on several files and opens few.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from pipeline.job.worker import Task
from pipeline.settings import BuildSettings
from pipeline.sources.chunks import START
from pipeline.sources.listing import SourceFile, checksum, file_kind
from pipeline.sources.readers import Part
from pipeline.writing.shards import Receipt

STRIPE = 16
PART_BYTES = 2**29  # A larger Parquet file is shared out among several streams.
_SHARDS, _MOST_UNITS = 8192, 256  # Shards grow until a build has about this many.
_TOKENS_PER_BYTE = 0.23  # A low guess for web text, until there are receipts.
_OVERSHOOT = 1.03


@dataclass
class Stream:
    number: int
    parts: list[Part]
    expected_text: float
    key: str = ""
    receipts: list[Receipt] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return bool(self.receipts) and self.receipts[-1].last

    def task(self, first: int, stop: int | None) -> Task:
        after = self.receipts[first - 1].end if first else START
        return Task(
            stream=self.number, parts=self.parts, key=self.key, first=first, stop=stop, after=after
        )


@dataclass(frozen=True)
class Survey:
    """Either `tasks` remain, or `built` is the shortest prefix of the order that will do."""

    built: list[tuple[Stream, int]]
    tasks: list[Task]
    missing_shards: int
    missing_text: float


class Schedule:
    def __init__(self, files: Sequence[SourceFile], settings: BuildSettings):
        self.budget = settings.budget
        text = sum(file.expected_text for file in files)
        text = min(text, (self.budget or math.inf) / _TOKENS_PER_BYTE)
        self.units_per_shard = min(1 + int(text / _SHARDS / settings.unit_bytes), _MOST_UNITS)
        self.shard_bytes = self.units_per_shard * settings.unit_bytes

        def draw(part: Part) -> bytes:
            return hashlib.sha256(
                f"{settings.seed}:{part.file.name}:{part.piece}".encode()
            ).digest()

        self.streams: list[Stream] = []
        for part in sorted((part for file in files for part in _parts(file)), key=draw):
            if not self.streams or self.streams[-1].expected_text >= self.shard_bytes:
                self.streams.append(Stream(len(self.streams), [], 0))
            self.streams[-1].parts.append(part)
            self.streams[-1].expected_text += part.file.expected_text / part.pieces

    def set_keys(self, shared: str) -> None:
        """Tie each stream's receipts to its files and to `shared`, so no stale one is trusted."""
        for stream in self.streams:
            files = checksum(part.file for part in stream.parts)
            pieces = [part.piece for part in stream.parts]
            text = f"{shared}:{self.units_per_shard}:{files}:{pieces}"
            stream.key = hashlib.sha256(text.encode()).hexdigest()

    def _length(self, stream: Stream) -> int:
        """How many shards the stream has; until it is finished, a guess above those built."""
        built = len(stream.receipts)
        guess = math.ceil(stream.expected_text / self.shard_bytes)
        return built if stream.finished else guess if built < guess else max(1, 2 * built)

    def _order(self) -> Iterator[tuple[Stream, int]]:
        for start in range(0, len(self.streams), STRIPE):
            stripe = [
                (stream, self._length(stream)) for stream in self.streams[start : start + STRIPE]
            ]
            for number in count():
                live = [stream for stream, length in stripe if number < length]
                if not live:
                    break
                yield from ((stream, number) for stream in live)

    def survey(self, tokens_per_byte: float = _TOKENS_PER_BYTE) -> Survey:
        """Walk the order until the budget is met, guessing the yield of what is not built."""
        receipts = [receipt for stream in self.streams for receipt in stream.receipts]
        if yielded := sum(receipt.tokens for receipt in receipts):
            tokens_per_byte = yielded / sum(receipt.corpus.source_bytes for receipt in receipts)
        built: list[tuple[Stream, int]] = []
        stops: dict[int, int] = {}
        tokens = missing_text = 0.0
        missing = 0
        for stream, number in self._order():
            if number < len(stream.receipts):
                built.append((stream, number))
                tokens += stream.receipts[number].tokens
            else:
                left = stream.expected_text - number * self.shard_bytes
                text = min(left, self.shard_bytes) if left > 0 else self.shard_bytes / 2
                stops[stream.number] = number + 1
                missing, missing_text = missing + 1, missing_text + text
                tokens += text * tokens_per_byte / _OVERSHOOT
            if self.budget is not None and tokens >= self.budget:
                break
        tasks = []
        for number, stop in stops.items():
            stream = self.streams[number]
            # A stream that is wanted to its guessed end gets room to reach its real one.
            room = stop // 4 + 1 if stop == self._length(stream) else 0
            tasks.append(stream.task(len(stream.receipts), self.budget and stop + room))
        return Survey(built, tasks, missing, missing_text)


def _parts(file: SourceFile) -> list[Part]:
    pieces = max(1, file.size // PART_BYTES) if file_kind(file.name)[0] == "parquet" else 1
    return [Part(file=file, piece=piece, pieces=pieces) for piece in range(pieces)]
