"""Streams of entries, one for each row of a source: reading, merging and cutting them.

An entry is a row of an Arrow batch. One that is left out stays in the stream with its `problem`,
so that it is counted in the same chunk however often a build is resumed.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, model_validator

from numerologic_core.artifacts.storage import is_url
from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.source_settings import Reading
from pipeline.sources.ragged import Indices, Ragged
from pipeline.sources.reading import readers
from pipeline.sources.reading.readers import MAX_DOCUMENT_BYTES, Unusable
from pipeline.sources.strata import Stratum

NULL, BLANK, NOT_UTF8, OVERSIZED = "null", "blank", "not UTF-8", "over 10 MiB"
DAMAGED = "damaged: "
# Stands in for the text, so that a chunk holds few of them.
_UNUSABLE_WEIGHT = pa.array([bytes(1024)], pa.large_binary())
_GATHERED_FILES, GATHERED_BYTES = 64, 2**18  # The most that a stratum reads ahead in small files.
SCHEMA = pa.schema(
    {
        "text": pa.large_binary(),
        "problem": pa.string(),  # Why it is left out, or null.
        "source": pa.int32(),
        "stratum": pa.int32(),
        "part": pa.int32(),
        "file": pa.string(),
        "row": pa.int64(),
        "bytes": pa.int64(),  # Of the text as it was read.
        "numbers": pa.int64(),  # How many it holds, once a filter has counted them.
        "read": pa.int64(),  # The stratum's bytes up to here, and one for each row.
        "due": pa.float64(),  # What `merge` sorts by.
    }
)
Entries: TypeAlias = pa.RecordBatch
Cursor = tuple[int, int, int]  # The `part`, `row` and `read` of a stratum's last entry.
_BEFORE_ALL: Cursor = (0, -1, 0)


class Position(BaseModel, frozen=True):
    """How far a partition has been read."""

    cursors: dict[int, Cursor] = {}  # By stratum.
    tokens: dict[int, int] = {}  # In a weighted mixture, those that each source has given.
    ran_out: int | None = None  # The source whose end has ended a weighted mixture.

    @model_validator(mode="before")
    @classmethod
    def _of_version_0_1(cls, value: Any) -> Any:
        """Read a part and a row, which is what version 0.1.0 stored of its one stratum."""
        return {"cursors": {0: (*value, 0)}} if isinstance(value, list | tuple) else value

    def after(self, entries: Entries) -> "Position":
        """Return the position once these entries have been read too."""

        def last_by(key: str) -> list[dict[str, int]]:
            _, from_end = np.unique(entries[key].to_numpy()[::-1], return_index=True)
            return list(counters.take(len(entries) - 1 - from_end).to_pylist())

        names = {"source", "stratum", "part", "row", "read", "tokens"}
        counters = entries.select(sorted(names & set(entries.schema.names)))
        cursors = {e["stratum"]: (e["part"], e["row"], e["read"]) for e in last_by("stratum")}
        tokens = {e["source"]: e["tokens"] for e in last_by("source") if "tokens" in e}
        return Position(cursors=self.cursors | cursors, tokens=self.tokens | tokens)


START = Position()


def damage_error(message: str) -> UsageError:
    """Return the error that stops a build at damaged input."""
    skip_bad = option("skip_bad", True)
    return UsageError(f"Damaged input: {message.rstrip('.')}. Fix it, or skip it with {skip_bad}.")


def with_columns(entries: Entries, **columns: Any) -> Entries:
    """Return the entries with these columns added or replaced."""
    return pa.record_batch(dict(zip(entries.schema.names, entries.columns, strict=True)) | columns)


class _Rows(NamedTuple):
    """Consecutive rows of one part of a stratum."""

    part: int
    texts: pa.LargeBinaryArray
    rows: Indices
    problem: str | None = None  # Set for a single row that gives no text.


def read_stratum(
    stratum: Stratum, number: int, reading: Reading, after: Position, *, skip_bad: bool
) -> Iterator[Entries]:
    """Yield a stratum's entries after a position. Each is due at its middle, as a share of all."""
    first, last_row, read = after.cursors.get(number, _BEFORE_ALL)
    for group in _gathered(_read_parts(stratum, reading, first, last_row, skip_bad), stratum):
        texts = group[0].texts if len(group) == 1 else pa.concat_arrays(g.texts for g in group)
        rows = np.concatenate([each.rows for each in group])
        counts = [len(each.rows) for each in group]
        parts = np.repeat(np.array([each.part for each in group], np.int32), counts)
        selected = ((parts > first) | (rows > last_row)) & (rows % stratum.stride == stratum.offset)
        if not selected.any():
            continue
        problems = _screen(texts)
        for each, end in zip(group, accumulate(counts), strict=True):
            if each.problem:
                problems[end - 1] = each.problem
        sizes = Ragged.from_arrow(texts).lengths
        ends = read + np.cumsum(np.where(selected, sizes + 1, 0))
        read = int(ends[-1])
        labels = [np.full(len(rows), label, np.int32) for label in (stratum.source, number)]
        names = pa.array([stratum.parts[each.part].file.name for each in group], pa.string())
        files = names.take(np.repeat(np.arange(len(group)), counts))
        due = (ends - sizes / 2) / max(stratum.size, 1)
        columns = [texts, problems, *labels, parts, files, rows, sizes, 0 * sizes, ends, due]
        entries = pa.record_batch(columns, schema=SCHEMA)
        yield entries if selected.all() else entries.filter(selected)


def _read_parts(
    stratum: Stratum, reading: Reading, first: int, last_row: int, skip_bad: bool
) -> Iterator[_Rows]:
    """Yield the rows of the parts from `first` on, perhaps without its rows up to `last_row`."""
    for index in range(first, len(stratum.parts)):
        for item in readers.read(stratum.parts[index], reading, last_row if index == first else -1):
            if isinstance(item, Unusable):
                if item.message and not skip_bad:
                    raise damage_error(item.message)
                problem = DAMAGED + item.message if item.message else OVERSIZED
                problem = problem.encode(errors="replace").decode()
                yield _Rows(index, _UNUSABLE_WEIGHT, np.array([item.row]), problem)
            elif len(item.rows):
                yield _Rows(index, item.texts, item.rows)


def _gathered(batches: Iterator[_Rows], stratum: Stratum) -> Iterator[list[_Rows]]:
    """Gather the rows of small local files, since a batch of entries costs more than such a file.

    An error is raised only once the rows before it are used up, as a budget may end in those.
    """
    group: list[_Rows] = []
    size = 0
    try:
        for batch in batches:
            group.append(batch)
            file = stratum.parts[batch.part].file
            following = stratum.parts[min(batch.part + 1, len(stratum.parts) - 1)].file
            size += file.size
            is_full = len(group) == _GATHERED_FILES or size + following.size > GATHERED_BYTES
            if is_full or is_url(file.url):
                yield group
                group, size = [], 0
    except Exception:
        if group:
            yield group
        raise
    if group:
        yield group


def _screen(array: pa.LargeBinaryArray) -> list[str | None]:
    """Return why each text cannot be used, or None where it can."""
    problems: list[str | None] = [None] * len(array)
    texts = Ragged.from_arrow(array)
    doubtful = (texts.lengths == 0) | (texts.lengths > MAX_DOCUMENT_BYTES)
    doubtful |= array.is_null().to_numpy(zero_copy_only=False)
    doubtful[~doubtful] = (
        texts.values[texts.offsets[:-1][~doubtful]] - np.uint8(0x21) >= 0x7F - 0x21
    )
    try:
        array.cast(pa.large_string())
    except pa.ArrowInvalid:
        doubtful[:] = True
    for row in np.flatnonzero(doubtful).tolist():
        if not array[row].is_valid:
            problems[row] = NULL
        elif len(texts[row]) > MAX_DOCUMENT_BYTES:
            problems[row] = OVERSIZED
        else:
            try:
                problems[row] = None if texts[row].tobytes().decode().strip() else BLANK
            except UnicodeDecodeError:
                problems[row] = NOT_UTF8
    return problems


def merge(streams: Sequence[Iterator[Entries]], *, until_one_ends: bool) -> Iterator[Entries]:
    """Merge streams in the order in which their entries are due, and then in their own order.

    The result does not depend on how the streams are batched. No batch may be empty.
    """
    held: dict[int, Entries] = {}
    to_refill = list(range(len(streams)))
    while True:
        for number in to_refill:
            if (entries := next(streams[number], None)) is not None:
                held[number] = entries
            elif until_one_ends:
                return
        if not held:
            return
        # Nothing that is still unread can be due before the batch that ends first has ended.
        horizon, first = min((entries["due"][-1].as_py(), n) for n, entries in held.items())
        ready = []
        for number in sorted(held):
            due = held[number]["due"].to_numpy()
            count = int(np.searchsorted(due, horizon, "right" if number <= first else "left"))
            if count:
                ready.append(held[number][:count])
                held[number] = held[number][count:]
        del held[first]
        to_refill = [first]
        if len(ready) == 1:
            yield ready[0]
        else:
            merged = pa.concat_batches(ready)
            yield merged.take(np.argsort(merged["due"].to_numpy(), kind="stable"))


def cut(
    stream: Iterable[Entries], size: int, *, as_read: bool = False
) -> Iterator[tuple[Entries, bool]]:
    """Cut a stream after every `size` bytes, and say of each piece whether it is the last.

    The bytes are those of the texts, or with `as_read` also those that a filter has dropped.
    The last piece may be empty.
    """
    pending: list[Entries] = []
    held = 0
    nothing = pa.RecordBatch.from_pylist([], SCHEMA)
    for entries in stream:
        sizes = (
            entries["bytes"].to_numpy() if as_read else Ragged.from_arrow(entries["text"]).lengths
        )
        # What is left out weighs a little, so that a file of nulls cannot fill the memory.
        weights = np.cumsum(sizes + 1)
        start = 0
        while (stop := int(np.searchsorted(weights, size - held)) + 1) <= len(entries):
            yield pa.concat_batches([*pending, entries[start:stop]]), False
            pending, start, held = [], stop, -int(weights[stop - 1])
        pending.append(entries[start:])
        held += int(weights[-1])
    yield pa.concat_batches(pending or [nothing]), True
