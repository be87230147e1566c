"""The order in which shards count towards a budget, and which of them a budget still needs.

A partition is read from its start and cut into shards. The order takes from each partition at a
rate that follows its size.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.job.partitions import Partition, chunks_per_shard
from pipeline.job.worker import Task
from pipeline.settings import BuildSettings
from pipeline.writing.shards import ShardRecord

_STRIPE = 16  # Version 0.1.0 took so many partitions at a time, and a shard from each in turn.
_OVERSHOOT = 1.03
_SAMPLE_ERROR = 1.05  # Another round costs more than a few spare shards.


@dataclass(frozen=True)
class Survey:
    """The state of a build: the `tasks` that remain, or else the `built` shards that make it."""

    built: list[tuple[Partition, int]]
    tasks: list[Task]
    missing_shards: int

    @property
    def records(self) -> list[ShardRecord]:
        """The records of the shards that are built."""
        return [partition.records[number] for partition, number in self.built]


class Schedule:
    """The partitions of a build, and the order in which their shards count towards its budget."""

    def __init__(
        self,
        partitions: list[Partition],
        settings: BuildSettings,
        tokens_per_byte: float,
        *,
        stratified: bool,
    ):
        self.partitions, self.budget = partitions, settings.budget
        self._tokens_per_byte, self._stratified = tokens_per_byte, stratified
        text = sum(partition.expected_text for partition in partitions)
        self.chunks_per_shard = chunks_per_shard(text, settings)
        self.shard_bytes = self.chunks_per_shard * settings.unit_bytes

    def _length(self, partition: Partition) -> int:
        """Return how many shards a partition has, or until it is finished a guess that is more."""
        built = len(partition.records)
        guess = math.ceil(partition.expected_text / self.shard_bytes)
        if partition.finished:
            return built
        return guess if built < guess else max(1, 2 * built)

    def _order(self) -> Iterator[tuple[Partition, int]]:
        def shards(partition: Partition) -> Iterator[tuple[Partition, int]]:
            return ((partition, number) for number in range(self._length(partition)))

        def due(shard: tuple[Partition, int]) -> float:
            return (shard[1] + 0.5) / shard[0].expected_text

        if self._stratified:
            yield from heapq.merge(*map(shards, self.partitions), key=due)
            return
        for start in range(0, len(self.partitions), _STRIPE):
            stripe = self.partitions[start : start + _STRIPE]
            lengths = list(map(self._length, stripe))
            for number in range(max(lengths)):
                for partition, length in zip(stripe, lengths, strict=True):
                    if number < length:
                        yield partition, number

    def survey(self) -> Survey:
        """Walk the order until the budget is met, guessing the yield of what is not built."""
        whole = [r.tokens for partition in self.partitions for r in partition.records if not r.last]
        tokens_per_byte = self._tokens_per_byte / _SAMPLE_ERROR
        if sum(whole):  # This also counts the text that the shards have had to leave out.
            tokens_per_byte = sum(whole) / (len(whole) * self.shard_bytes)
        built: list[tuple[Partition, int]] = []
        stops: dict[int, int] = {}
        tokens = 0.0
        missing = 0
        for partition, number in self._order():
            if number < len(partition.records):
                built.append((partition, number))
                tokens += partition.records[number].tokens
            else:
                left = partition.expected_text - number * self.shard_bytes
                text = min(left, self.shard_bytes) if left > 0 else self.shard_bytes / 2
                stops[partition.number] = number + 1
                missing += 1
                tokens += text * tokens_per_byte / _OVERSHOOT
            if self.budget is not None and tokens >= self.budget:
                break
        tasks = []
        for number, stop in stops.items():
            partition = self.partitions[number]
            # A partition that is wanted to its guessed end gets room to reach its real one.
            room = stop // 4 + 1 if stop == self._length(partition) else 0
            tasks.append(partition.task(len(partition.records), self.budget and stop + room))
        return Survey(built, tasks, missing)
