"""Dealing the sources out into partitions, each of which one task reads from its start."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from numerologic_core.artifacts.storage import is_url
from pipeline.curation.sample import Sample
from pipeline.job.worker import Task
from pipeline.settings import BuildSettings
from pipeline.sources.entries import START
from pipeline.sources.files.listing import checksum
from pipeline.sources.strata import (
    FEWEST_STRATA,
    MOST_STRATA,
    Sized,
    Stratum,
    deal,
    shared_out,
    shuffled,
)
from pipeline.writing.shards import ShardRecord

TOKENS_PER_BYTE = 0.23  # A low guess for web text.
_PARTITION_CHUNKS = 64  # A build gets a partition for every so many chunks that it reads.
_SHARDS, _MOST_CHUNKS = 8192, 256  # Shards grow until a build has about this many.
_MOST_REREAD = 8  # Tasks that share a file each read all of it: at most so many times their text.


@dataclass
class Partition:
    """Some strata that one task reads side by side, and the records of the shards built of them."""

    number: int
    strata: list[Stratum]
    expected_text: float  # The bytes that it is expected to keep.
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
            strata=self.strata,
            key=self.key,
            first=first,
            stop=stop,
            after=after,
        )

    def set_key(self, shared: str, *, stratified: bool) -> None:
        """Tie the shard records to the files and to `shared`, so that stale ones show."""
        parts = [part for stratum in self.strata for part in stratum.parts]
        text = f"{shared}:{checksum(part.file for part in parts)}:{[part.piece for part in parts]}"
        if stratified:
            text += repr(
                [(s.source, len(s.parts), s.size, s.stride, s.offset) for s in self.strata]
            )
        self.key = hashlib.sha256(text.encode()).hexdigest()


def chunks_per_shard(text: float, settings: BuildSettings) -> int:
    """Return the chunks of a shard, for sources that would give this much text."""
    text = min(text, (settings.budget or math.inf) / TOKENS_PER_BYTE)
    return min(1 + int(text / _SHARDS / settings.unit_bytes), _MOST_CHUNKS)


def strata_count(
    parts: Sequence[Sized], sources: int, chunks: float = 0, partitions: int = 1
) -> int:
    """Return into how many strata one of the sources is cut, given the chunks that it fills."""
    most = max(MOST_STRATA // sources, FEWEST_STRATA)
    if len(parts) <= most:
        return len(parts)
    count = most // partitions
    if is_url(parts[0][0].file.url):  # Opening a remote file fetches megabytes.
        count = min(count, int(chunks))
    return max(count, FEWEST_STRATA)


def kept_text(sizes: Sequence[float], samples: Sequence[Sample], settings: BuildSettings) -> float:
    """Return the bytes that a build would keep, given so many bytes of each source."""
    kept = [size * sample.kept_share for size, sample in zip(sizes, samples, strict=True)]
    if not settings.shares:
        return sum(kept)
    # The bytes that each source adds to one token of the mixture.
    each = [w / s.first_arm_rate for w, s in zip(settings.shares, samples, strict=True)]
    tokens = min(k * s.source.max_epochs / b for k, s, b in zip(kept, samples, each, strict=True))
    return tokens * sum(each)


def bytes_to_read(samples: Sequence[Sample], settings: BuildSettings, tokens: float) -> list[float]:
    """Return about how much of each source is read for so many tokens of the first arm."""
    total = sum(sample.tokens for sample in samples)
    shares = settings.shares or [sample.tokens / total for sample in samples]
    return [s.size * tokens * share / s.tokens for s, share in zip(samples, shares, strict=True)]


def available_tokens(samples: Sequence[Sample], settings: BuildSettings) -> float:
    """Return about how many tokens the first arm can get at most."""
    if not settings.shares:
        return sum(sample.tokens for sample in samples)
    pairs = zip(samples, settings.shares, strict=True)
    return min(sample.tokens * sample.source.max_epochs / share for sample, share in pairs)


def stratified(
    sources: Sequence[Sequence[Sized]],
    samples: Sequence[Sample],
    settings: BuildSettings,
    *,
    share_lines: bool = True,
) -> list[Partition]:
    """Return partitions that each hold every source, and files from all over it.

    With `share_lines`, a large file of lines is shared among several of them.
    """
    tokens = available_tokens(samples, settings)
    # Budgets near all there is have the same partitions, so one can take over from another.
    if settings.budget and settings.budget < tokens / 2:
        tokens = settings.budget
    chunks = [size / settings.unit_bytes for size in bytes_to_read(samples, settings, tokens)]
    wanted = math.ceil(sum(chunks) / _PARTITION_CHUNKS)
    if share_lines:
        sources = [shared_out(p, s.source, wanted) for p, s in zip(sources, samples, strict=True)]
    most = [_MOST_REREAD * len(s) * sum(chunks) / c for s, c in zip(sources, chunks, strict=True)]
    count = math.ceil(min(wanted, max(map(len, sources)), *most))
    dealt = []
    for number, parts in enumerate(sources):
        cuts = strata_count(parts, len(sources), chunks[number], count)
        dealt.append(deal(number, parts, settings.seed, strata=cuts, partitions=count))
    partitions = []
    for number, by_source in enumerate(zip(*dealt, strict=True)):
        sizes = [sum(stratum.size for stratum in strata) for strata in by_source]
        strata = [
            stratum.model_copy(update={"parts": stratum.parts * sample.source.max_epochs})
            for strata, sample in zip(by_source, samples, strict=True)
            for stratum in strata
        ]
        partitions.append(Partition(number, strata, kept_text(sizes, samples, settings)))
    return partitions


def of_version_0_1(parts: Sequence[Sized], settings: BuildSettings) -> list[Partition]:
    """Return the partitions of version 0.1.0: shuffled files, at least a shard's worth."""
    shard_bytes = chunks_per_shard(sum(size for _, size in parts), settings) * settings.unit_bytes
    groups: list[list[Sized]] = []
    sizes: list[float] = []
    for part, size in shuffled(parts, settings.seed):
        if not groups or sizes[-1] >= shard_bytes:
            groups.append([])
            sizes.append(0.0)
        groups[-1].append((part, size))
        sizes[-1] += size
    return [
        Partition(number, [Stratum(parts=[part for part, _ in group], size=size)], size)
        for number, (group, size) in enumerate(zip(groups, sizes, strict=True))
    ]
