"""The readers of Parquet and Arrow files, whose rows are counted from 0."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.source_settings import Reading
from pipeline.sources.reading.columns import Path, join_cells, text_paths
from pipeline.sources.reading.rows import BATCH_BYTES, READ_BYTES, Texts, Unusable, damaged

_BATCH_ROWS = 1024
_DAMAGE = (pa.ArrowException, OSError, EOFError, UnicodeError)
# Yielded as soon as the header is known to be right.
_NO_TEXTS = Texts(pa.array([], pa.large_binary()), np.arange(0))


def _fields_of(kind: pa.DataType) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}


def _text_paths(schema: pa.Schema, reading: Reading, url: str) -> list[Path]:
    paths = text_paths([(field.name, field.type) for field in schema], reading, url, _fields_of)
    for path in paths:
        kind = schema.field(path[0]).type
        for name in path[1:]:
            kind = kind.field(name).type
        if pa.types.is_dictionary(kind):
            kind = kind.value_type
        if not str(kind).removeprefix("large_").startswith(("string", "binary", "null")):
            raise UsageError(
                f"The column {'.'.join(path)!r} of {url} holds {kind}, not text. "
                f"Name another in {option('text_column')}."
            )
    return paths


def _column(batch: pa.RecordBatch, path: Path) -> pa.LargeBinaryArray:
    array = batch[path[0]]
    for name in path[1:]:  # Unlike `field`, `flatten` keeps the nulls of the struct itself.
        array = array.flatten()[array.type.get_field_index(name)]
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(pa.large_binary())


def _texts(batch: pa.RecordBatch, paths: list[Path], first_row: int) -> Texts:
    arrays = [_column(batch, path) for path in paths]
    texts = arrays[0]
    if len(arrays) > 1:
        rows = zip(*(array.to_pylist() for array in arrays), strict=True)
        texts = pa.array(map(join_cells, rows), pa.large_binary())
    return Texts(texts, np.arange(first_row, first_row + len(batch)))


def parquet_text_bytes(stream: IO[bytes], url: str, reading: Reading) -> int:
    """Return the uncompressed size of a Parquet file's text columns, or 0 if it is damaged."""
    try:
        file = pq.ParquetFile(stream)
    except _DAMAGE as error:
        damaged(error, 0, url)
        return 0
    names = {".".join(path) for path in _text_paths(file.schema_arrow, reading, url)}
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    columns = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(each.total_uncompressed_size for each in columns if each.path_in_schema in names)


def read_parquet(
    stream: IO[bytes], url: str, reading: Reading, piece: int, pieces: int, after: int
) -> Iterator[Texts | Unusable]:
    """Yield the row groups that start in one of `pieces` shares of the rows, and pass `after`."""
    try:
        # Without these settings a whole row group is held in memory.
        file = pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=READ_BYTES, page_checksum_verification=True
        )
    except _DAMAGE as error:
        yield damaged(error, 0, url)
        return
    paths = _text_paths(file.schema_arrow, reading, url)
    names = [".".join(path) for path in paths]
    yield _NO_TEXTS
    total, end = file.metadata.num_rows, 0
    for group in range(file.num_row_groups):
        info = file.metadata.row_group(group)
        row, end = end, end + info.num_rows
        if end <= after + 1 or row == end or row * pieces // total != piece:
            continue
        size = int(
            np.clip(info.num_rows * BATCH_BYTES // (info.total_byte_size + 1), 1, _BATCH_ROWS)
        )
        try:
            for batch in file.iter_batches(size, [group], names, use_threads=False):
                yield _texts(batch, paths, row)
                row += len(batch)
        except _DAMAGE as error:
            yield damaged(error, row, f"{url}, rows {row} to {end - 1}")


def read_arrow(stream: IO[bytes], url: str, reading: Reading) -> Iterator[Texts | Unusable]:
    """Yield the texts of an Arrow file or stream."""
    row = 0
    try:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        paths = _text_paths(reader.schema, reading, url)
        yield _NO_TEXTS
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            for path in paths:
                batch[path[0]].validate()
            for start in range(0, len(batch), _BATCH_ROWS):
                yield _texts(batch[start : start + _BATCH_ROWS], paths, row + start)
            row += len(batch)
    except _DAMAGE as error:
        yield damaged(error, row, f"{url}, from row {row}")
