"""Choosing the held-out documents, before any training text is built."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.curation.curator import usable
from pipeline.curation.sample import Sample
from pipeline.settings import BuildSettings
from pipeline.sources.entries import DAMAGED

SCHEMA = pa.schema(
    {"text": pa.large_string(), "file": pa.string(), "row": pa.int64(), "hash": pa.uint64()}
)
_CANDIDATES = 4  # For each document that is wanted.
_ENOUGH_BYTES, _MOST_BYTES = 2**26, 2**28  # The candidates are held in memory.
_MOST_READ = 2**31  # The launcher reads no more of a source in search of them.
Document = dict[str, Any]


def _candidates(sample: Sample, count: int, known: set[int]) -> list[Document]:
    """Return more than `count` documents that are not `known` from a source, if it has them."""
    candidates: list[Document] = []
    left_out: set[str] = set()
    size = 0
    for entries in sample.read_on():
        problems = entries["problem"].drop_null().unique().to_pylist()
        left_out |= {"damaged" if text.startswith(DAMAGED) else text for text in problems}
        documents = usable(entries).select([*SCHEMA.names, "source", "stratum", "bytes"])
        for document in documents.to_pylist():
            if document["hash"] not in known:
                known.add(document["hash"])
                candidates.append(document)
                size += document["bytes"]
        plenty = size < _ENOUGH_BYTES and sample.read_bytes - sample.kept_bytes < _ENOUGH_BYTES
        if len(candidates) > (_CANDIDATES if plenty else 1) * count:
            break
        if size > _MOST_BYTES:
            raise UsageError(
                f"The held-out documents are limited to {_MOST_BYTES >> 20} MiB, which "
                f"{len(candidates):,} of this source's fill. Lower {option('validation_docs')}."
            )
        hopeless = sample.most_documents * _MOST_READ < (count + 1) * sample.read_bytes
        if hopeless and sample.size > _MOST_READ:
            raise UsageError(
                f"{sample.describe()}. That is too few to hold out {count:,} documents from the "
                f"first {_MOST_READ >> 30} GiB. Keep more, or lower {option('validation_docs')}."
            )
    if not sample.kept_documents:
        reasons = f": all are {' or '.join(sorted(left_out))}" if left_out else ""
        raise UsageError(f"The source {sample.source.path} has no usable document{reasons}.")
    return candidates


def _by_turn(candidates: list[Document], size: float, seed: int) -> list[tuple[float, Document]]:
    """Shuffle a source's candidates, and give each a turn so that its strata keep their shares.

    The turn is the source's bytes before the document, as a multiple of `size`.
    """

    def draw(document: Document) -> bytes:
        return hashlib.sha256(f"{seed}:{document['hash']}".encode()).digest()

    totals: dict[int, int] = defaultdict(int)
    for document in candidates:
        totals[document["stratum"]] += document["bytes"]
    whole, taken, turns = sum(totals.values()), Counter[int](), []
    for document in sorted(candidates, key=draw):
        stratum = document["stratum"]
        middle = taken[stratum] + document["bytes"] / 2
        taken[stratum] += document["bytes"]
        turns.append((middle / totals[stratum] * whole / size, document))
    return sorted(turns, key=lambda turn: turn[0])


def hold_out(samples: Sequence[Sample], settings: BuildSettings, names: Sequence[str]) -> pa.Table:
    """Return a seeded draw of distinct documents, with each source's share of their tokens.

    Every source gives at least one, and in a mixture at most half of what it has.
    """
    count, shares = settings.validation_docs, settings.shares
    known: set[int] = set()
    turns: list[tuple[float, Document]] = []
    for number, sample in enumerate(samples):
        size = shares[number] / sample.first_arm_rate if shares else sample.size * sample.kept_share
        own = _by_turn(_candidates(sample, count, known), size, settings.seed)
        if len(samples) > 1:
            own = [(-math.inf, document) for _, document in own[:1]] + own[1:]
            own = own[: len(own) // 2]
        turns += own
    if len(known) <= count or len(turns) < count:
        have = "sources have" if len(samples) > 1 else "source has"
        raise UsageError(
            f"The {have} {len(known):,} distinct documents, and holding out {count:,} leaves "
            f"{'too few' if len(known) > count else 'none'} to train on. "
            f"Lower {option('validation_docs')}."
        )
    documents = [document for _, document in sorted(turns, key=lambda turn: turn[0])[:count]]
    table = pa.Table.from_pylist(documents, SCHEMA)
    if len(samples) == 1:
        return table
    sources = pa.array([names[document["source"]] for document in documents], pa.string())
    return table.append_column("source", sources)
