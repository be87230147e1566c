"""Screening a partition's documents, and cutting them into chunks by their sizes alone."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.settings import BuildSettings, Reading
from pipeline.sources import readers
from pipeline.sources.ragged import Indices, Ragged
from pipeline.sources.readers import MAX_DOCUMENT_BYTES, Part, Texts, Unusable

Position = tuple[int, int]  # A part of the partition, and a row in it.
START: Position = (0, -1)
NULL, BLANK, NOT_UTF8, OVERSIZED, HELD_OUT = "null", "blank", "not UTF-8", "over 10 MiB", "held out"
_DAMAGED = "damaged: "
_UNUSABLE_WEIGHT = bytes(1024)  # Stands in for the text, so that a chunk holds few of them.


@dataclass(frozen=True)
class Chunk:
    """Consecutive usable documents, and what was left out between them."""

    texts: Ragged
    files: pa.Array
    rows: Indices
    hashes: NDArray[np.uint64]
    left_out: Counter[str] = field(default_factory=Counter)
    damaged: list[str] = field(default_factory=list)
    end: Position = START
    last: bool = True  # Whether it ends its partition.


def content_hashes(texts: Ragged) -> NDArray[np.uint64]:
    """Return the XXH3-64 hash of each text."""
    data, bounds = texts.values.data, texts.offsets.tolist()
    digests = map(xxhash.xxh3_64_intdigest, map(data.__getitem__, map(slice, bounds, bounds[1:])))
    return np.fromiter(digests, np.uint64, len(texts))


def read_chunks(
    parts: Sequence[Part],
    settings: BuildSettings,
    *,
    skip_bad: bool,
    held_out: Sequence[int] = (),
    after: Position = START,
) -> Generator[Chunk, None, None]:
    """Yield the chunks after `after`, which is `START` or a chunk's end. The last may be empty."""
    pending: list[pa.RecordBatch] = []
    size = 0
    for batch in _entries(parts, settings.reading, after, skip_bad):
        # What is left out weighs a little, so that a file of nulls cannot fill the memory.
        weights = np.cumsum(Ragged.from_arrow(batch["text"]).lengths + 1)
        start = 0
        while (stop := int(np.searchsorted(weights, settings.unit_bytes - size)) + 1) <= len(batch):
            yield _chunk([*pending, batch[start:stop]], parts, held_out, last=False)
            pending, start, size = [], stop, -int(weights[stop - 1])
        pending.append(batch[start:])
        size += int(weights[-1])
    yield _chunk(pending, parts, held_out, last=True)


_SCHEMA = pa.schema(
    {"text": pa.large_binary(), "part": pa.int32(), "row": pa.int64(), "problem": pa.string()}
)


def _entries(
    parts: Sequence[Part], reading: Reading, after: Position, skip_bad: bool
) -> Iterator[pa.RecordBatch]:
    for number in range(after[0], len(parts)):
        seen = after[1] if number == after[0] else -1
        for item in readers.read(parts[number], reading, seen):
            if isinstance(item, Unusable):
                if item.message and not skip_bad:
                    raise damage_error(item.message)
                problem = _DAMAGED + item.message if item.message else OVERSIZED
                texts, rows = pa.array([_UNUSABLE_WEIGHT], pa.large_binary()), np.array([item.row])
                problems: list[str | None] = [problem.encode(errors="replace").decode()]
            else:
                texts, rows, problems = item.texts, item.rows, _screen(item)
            columns = [texts, np.full(len(rows), number, np.int32), rows, problems]
            batch = pa.record_batch(columns, schema=_SCHEMA)[int(np.searchsorted(rows, seen + 1)) :]
            if len(batch):
                yield batch


def _screen(item: Texts) -> list[str | None]:
    """Return why each text cannot be used, or None where it can."""
    problems: list[str | None] = [None] * len(item.texts)
    if not problems:
        return problems
    texts = Ragged.from_arrow(item.texts)
    doubtful = (texts.lengths == 0) | (texts.lengths > MAX_DOCUMENT_BYTES)
    doubtful |= item.texts.is_null().to_numpy(zero_copy_only=False)
    doubtful[~doubtful] = (
        texts.values[texts.offsets[:-1][~doubtful]] - np.uint8(0x21) >= 0x7F - 0x21
    )
    try:
        item.texts.cast(pa.large_string())
    except pa.ArrowInvalid:
        doubtful[:] = True
    for row in np.flatnonzero(doubtful).tolist():
        if not item.texts[row].is_valid:
            problems[row] = NULL
        elif len(texts[row]) > MAX_DOCUMENT_BYTES:
            problems[row] = OVERSIZED
        else:
            try:
                problems[row] = None if texts[row].tobytes().decode().strip() else BLANK
            except UnicodeDecodeError:
                problems[row] = NOT_UTF8
    return problems


def _chunk(
    batches: list[pa.RecordBatch], parts: Sequence[Part], held_out: Sequence[int], *, last: bool
) -> Chunk:
    entries = pa.concat_batches(batches) if batches else pa.RecordBatch.from_pylist([], _SCHEMA)
    problems = entries["problem"].drop_null().to_pylist()
    damaged = [text.removeprefix(_DAMAGED) for text in problems if text.startswith(_DAMAGED)]
    left_out = Counter(text for text in problems if not text.startswith(_DAMAGED))
    end = (entries["part"][-1].as_py(), entries["row"][-1].as_py()) if len(entries) else START
    if problems:
        entries = entries.filter(entries["problem"].is_null())
    hashes = content_hashes(Ragged.from_arrow(entries["text"]))
    leaks = np.isin(hashes, np.array(held_out, np.uint64))
    if leaks.any():
        left_out[HELD_OUT] = int(leaks.sum())
        entries, hashes = entries.filter(~leaks), hashes[~leaks]
    files = pa.array([part.file.name for part in parts]).take(entries["part"])
    texts = Ragged.from_arrow(entries["text"])
    return Chunk(texts, files, entries["row"].to_numpy(), hashes, left_out, damaged, end, last)


def damage_error(message: str) -> UsageError:
    """Return the error that stops a build at damaged input."""
    skip_bad = option("skip_bad", True)
    return UsageError(f"Damaged input: {message.rstrip('.')}. Fix it, or skip it with {skip_bad}.")
