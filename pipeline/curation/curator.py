"""Reading strata, and marking the documents that must not be trained on."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from pipeline.curation import density
from pipeline.curation.decontamination import Decontaminator
from pipeline.source_settings import SourceSettings
from pipeline.sources.entries import START, Entries, Position, merge, read_stratum, with_columns
from pipeline.sources.ragged import Ragged
from pipeline.sources.strata import Stratum

FILTERED, CONTAMINATED, HELD_OUT = "filtered", "contaminated", "held out"


def content_hashes(texts: Ragged) -> NDArray[np.uint64]:
    """Return the XXH3-64 hash of each text."""
    data, bounds = texts.values.data, texts.offsets.tolist()
    digests = map(xxhash.xxh3_64_intdigest, map(data.__getitem__, map(slice, bounds, bounds[1:])))
    return np.fromiter(digests, np.uint64, len(texts))


def is_usable(entries: Entries) -> NDArray[np.bool_]:
    """Say of each entry whether it is still a document to train on."""
    return np.asarray(entries["problem"].is_null().to_numpy(zero_copy_only=False))


def usable(entries: Entries) -> Entries:
    """Return the entries that are still documents to train on."""
    return (
        entries
        if entries["problem"].null_count == len(entries)
        else entries.filter(is_usable(entries))
    )


def _leave_out(entries: Entries, mask: NDArray[np.bool_], problem: str) -> Entries:
    """Give this problem to the entries of `mask` that have none yet."""
    problems = pc.if_else(mask & is_usable(entries), problem, entries["problem"])
    return with_columns(entries, problem=problems)


@dataclass(frozen=True)
class Curator:
    """Decides which documents of the sources go into a dataset. Threads can share it."""

    sources: Sequence[SourceSettings]
    skip_bad: bool
    decontaminator: Decontaminator | None = None
    held_out: Sequence[int] = ()

    def read(self, strata: Mapping[int, Stratum], after: Position = START) -> Iterator[Entries]:
        """Yield the entries of some numbered strata, merged by size and filtered by density."""
        streams = [
            read_stratum(each, number, self.sources[each.source], after, skip_bad=self.skip_bad)
            for number, each in strata.items()
        ]
        for entries in merge(streams, until_one_ends=False):
            yield self._filter(entries)

    def _filter(self, entries: Entries) -> Entries:
        thresholds = np.array([source.min_numbers_per_kb or 0.0 for source in self.sources])
        thresholds = thresholds[entries["source"].to_numpy()]
        if not thresholds.any():
            return entries
        texts = Ragged.from_arrow(entries["text"])
        numbers = density.count_numbers(texts)
        sparse = ~density.reaches(numbers, texts.lengths, thresholds)
        # The text goes now, so that a chunk is filled with what is kept.
        emptied = pc.if_else(sparse, pa.scalar(b"", pa.large_binary()), entries["text"])
        return with_columns(_leave_out(entries, sparse, FILTERED), text=emptied, numbers=numbers)

    def screen(self, entries: Entries) -> Entries:
        """Mark held-out and contaminated entries, and add the columns `hash` and `hits`."""
        hashes = content_hashes(Ragged.from_arrow(entries["text"]))
        entries = _leave_out(entries, np.isin(hashes, np.array(self.held_out, np.uint64)), HELD_OUT)
        hits: list[str | None] = [None] * len(entries)
        if self.decontaminator:
            indices = np.flatnonzero(is_usable(entries))
            hits_by_index = defaultdict(list)
            for document, hit in self.decontaminator.find(
                Ragged.from_arrow(usable(entries)["text"])
            ):
                hits_by_index[indices[document]].append(hit)
            for index, each in hits_by_index.items():
                hits[index] = json.dumps(each)
            entries = _leave_out(entries, np.array(list(map(bool, hits)), bool), CONTAMINATED)
        return with_columns(entries, hash=pa.array(hashes), hits=pa.array(hits, pa.string()))
