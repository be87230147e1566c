"""Choosing the held-out documents, before any training text is built."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice

import pyarrow as pa

from numerologic_core.errors import UsageError
from pipeline.job.plan import Stream
from pipeline.ragged import Ragged
from pipeline.settings import BuildSettings
from pipeline.sources import readers
from pipeline.sources.chunks import Unit, damage_error, read_units

SCHEMA = pa.schema(
    {"text": pa.large_string(), "file": pa.string(), "row": pa.int64(), "hash": pa.uint64()}
)
_CANDIDATES = 4  # For each document that is wanted.
_ENOUGH_BYTES, _MOST_BYTES = 2**26, 2**28  # The candidates are held in memory.
_HEADERS_CHECKED = 64


def check_headers(streams: Sequence[Stream], settings: BuildSettings, *, skip_bad: bool) -> None:
    """Open the first local files, so that a missing column is reported before the long work."""
    parts = (part for stream in streams for part in stream.parts if "://" not in part.file.url)
    for part in islice(parts, _HEADERS_CHECKED):
        with closing(readers.read(part, settings.text_column)) as items:
            first = next(items)
        if isinstance(first, readers.Unusable) and first.message and not skip_bad:
            raise damage_error(first.message)


def opening_units(
    streams: Sequence[Stream], settings: BuildSettings, *, skip_bad: bool
) -> Iterator[Unit]:
    """The source's units from the first stream on, with nothing held out."""
    for stream in streams:
        yield from read_units(
            stream.parts,
            column=settings.text_column,
            unit_bytes=settings.unit_bytes,
            skip_bad=skip_bad,
        )


def choose(streams: Sequence[Stream], settings: BuildSettings, *, skip_bad: bool) -> pa.Table:
    """A seeded draw of distinct documents from the opening of the shuffled source."""
    wanted = settings.validation_docs
    found: dict[int, tuple[Unit, int]] = {}
    left_out: set[str] = set()
    size = 0
    for unit in opening_units(streams, settings, skip_bad=skip_bad):
        left_out |= unit.left_out.keys() | ({"damaged"} if unit.damaged else set())
        known = len(found)
        for place, digest in enumerate(unit.hashes.tolist()):
            found.setdefault(digest, (unit, place))
        size += len(unit.texts.values) * (len(found) > known)
        if len(found) > (_CANDIDATES if size < _ENOUGH_BYTES else 1) * wanted:
            break
        if size > _MOST_BYTES:
            raise UsageError(
                f"The held-out documents are limited to {_MOST_BYTES >> 20} MiB, which "
                f"{len(found):,} of this source's fill. Lower --validation-docs."
            )
    if not found:
        reasons = f": all are {' or '.join(sorted(left_out))}" if left_out else ""
        raise UsageError(f"The source has no usable document{reasons}.")
    if len(found) <= wanted:
        raise UsageError(
            f"The source has {len(found):,} distinct documents, and holding out {wanted:,} leaves "
            "none to train on. Lower --validation-docs."
        )
    drawn = sorted(
        found, key=lambda digest: hashlib.sha256(f"{settings.seed}:{digest}".encode()).digest()
    )
    rows = [
        {
            "text": unit.texts[place].tobytes().decode(),
            "file": unit.files[place].as_py(),
            "row": unit.rows[place],
            "hash": digest,
        }
        for digest in drawn[:wanted]
        for unit, place in [found[digest]]
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def texts_of(held_out: pa.Table) -> Ragged:
    return Ragged.of_bytes([text.encode() for text in held_out["text"].to_pylist()])
