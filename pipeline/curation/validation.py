"""Choosing the held-out documents, before any training text is built."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice

import pyarrow as pa

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.settings import BuildSettings
from pipeline.sources import readers
from pipeline.sources.chunks import Chunk, damage_error, read_chunks

SCHEMA = pa.schema(
    {"text": pa.large_string(), "file": pa.string(), "row": pa.int64(), "hash": pa.uint64()}
)
_CANDIDATES = 4  # For each document that is wanted.
_ENOUGH_BYTES, _MOST_BYTES = 2**26, 2**28  # The candidates are held in memory.
_HEADERS_CHECKED = 64
Partitions = Sequence[Sequence[readers.Part]]


def _check_headers(partitions: Partitions, settings: BuildSettings, skip_bad: bool) -> None:
    """Open the first local files, so that a missing column is reported before the long work."""
    local = (part for part in chain.from_iterable(partitions) if "://" not in part.file.url)
    for part in islice(local, _HEADERS_CHECKED):
        with closing(readers.read(part, settings.reading)) as items:
            first = next(items)
        if isinstance(first, readers.Unusable) and first.message and not skip_bad:
            raise damage_error(first.message)


def opening_chunks(
    partitions: Partitions, settings: BuildSettings, *, skip_bad: bool
) -> Iterator[Chunk]:
    """Yield the source's chunks from the first partition on, with nothing held out."""
    for parts in partitions:
        yield from read_chunks(parts, settings, skip_bad=skip_bad)


def hold_out(partitions: Partitions, settings: BuildSettings, *, skip_bad: bool) -> pa.Table:
    """Return a seeded draw of distinct documents from the opening of the shuffled source."""
    _check_headers(partitions, settings, skip_bad)
    count = settings.validation_docs
    candidates: dict[int, tuple[Chunk, int]] = {}  # By hash: a chunk, and an index in it.
    left_out: set[str] = set()
    size = 0
    for chunk in opening_chunks(partitions, settings, skip_bad=skip_bad):
        left_out |= chunk.left_out.keys() | ({"damaged"} if chunk.damaged else set())
        known = len(candidates)
        for index, digest in enumerate(chunk.hashes.tolist()):
            candidates.setdefault(digest, (chunk, index))
        if len(candidates) > known:
            size += len(chunk.texts.values)
        if len(candidates) > (_CANDIDATES if size < _ENOUGH_BYTES else 1) * count:
            break
        if size > _MOST_BYTES:
            raise UsageError(
                f"The held-out documents are limited to {_MOST_BYTES >> 20} MiB, which "
                f"{len(candidates):,} of this source's fill. Lower {option('validation_docs')}."
            )
    if not candidates:
        reasons = f": all are {' or '.join(sorted(left_out))}" if left_out else ""
        raise UsageError(f"The source has no usable document{reasons}.")
    if len(candidates) <= count:
        raise UsageError(
            f"The source has {len(candidates):,} distinct documents, and holding out {count:,} "
            f"leaves none to train on. Lower {option('validation_docs')}."
        )

    def draw(digest: int) -> bytes:
        return hashlib.sha256(f"{settings.seed}:{digest}".encode()).digest()

    rows = []
    for digest in sorted(candidates, key=draw)[:count]:
        chunk, index = candidates[digest]
        text, file = chunk.texts[index].tobytes().decode(), chunk.files[index].as_py()
        rows.append({"text": text, "file": file, "row": chunk.rows[index], "hash": digest})
    return pa.Table.from_pylist(rows, SCHEMA)
