"""One reader for each kind of source file. Each yields the file's texts in order, with their rows.

A row is counted from 0 in Parquet and Arrow files, and is the line number in the others.
"""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from numerologic_core.errors import UsageError, first_line
from numerologic_core.options import option
from pipeline.settings import Reading
from pipeline.sources.listing import SourceFile, file_kind
from pipeline.sources.ragged import Indices

MAX_DOCUMENT_BYTES = 10 * 2**20
_MAX_LINE = 8 * MAX_DOCUMENT_BYTES  # JSON can spend six characters on a byte.
_READ_BYTES = 4 * 2**20
_BATCH_BYTES, _BATCH_ROWS = 2**20, 1024
_DAMAGE = (pa.ArrowException, OSError, EOFError, zlib.error, UnicodeError)


class Part(BaseModel, frozen=True):
    """A file; of a very large Parquet file, the row groups that start in one share of its rows."""

    file: SourceFile
    piece: int = 0
    pieces: int = 1


@dataclass(frozen=True)
class Texts:
    """A batch of a file's texts, with the row of each."""

    texts: pa.LargeBinaryArray  # Not yet screened: null, blank or not UTF-8, as they come.
    rows: Indices


@dataclass(frozen=True)
class Unusable:
    """A row that gives no text: it is damaged where there is a `message`, otherwise oversized."""

    row: int
    message: str | None = None


Record = tuple[int, str | None] | Unusable


def read(part: Part, reading: Reading, after: int = -1) -> Generator[Texts | Unusable, None, None]:
    """Yield a part's texts, perhaps without the rows up to `after`.

    The header has been checked by the time that the first item comes.
    """
    kind, compression = file_kind(part.file.name)
    url, column = part.file.url, next(iter(reading.columns), None)
    with part.file.open() as stream:
        if kind == "parquet":
            yield from _parquet(stream, part, column, after)
        elif kind == "arrow":
            yield from _arrow(stream, url, column)
        else:
            parse = {"jsonl": _jsonl, "csv": _csv, "text": _text}[str(kind)]
            yield from _batches(parse(_lines(stream, compression), url, column), url)


def _is_damage(error: BaseException) -> bool:
    """Say whether the bytes are at fault. A failing disk or network is never skipped."""
    if isinstance(error, OSError):
        return error.errno is None and type(error) in (OSError, gzip.BadGzipFile)
    return not isinstance(error, MemoryError)


def _damaged(error: BaseException, row: int, where: str) -> Unusable:
    if not _is_damage(error):
        raise error
    return Unusable(row, f"{where}: {first_line(error)}")


def _match_column(names: Sequence[str], wanted: str | None) -> str | None:
    for choice in [wanted] if wanted else ["content", "text"]:
        alike = [name for name in names if name.strip().lower() == choice.strip().lower()]
        if alike:
            return choice if choice in alike else alike[0]
    return None


def _find_column(names: Sequence[str], wanted: str | None, url: str) -> str:
    name = _match_column(names, wanted)
    if name is None:
        sought = repr(wanted) if wanted else "'content' or 'text'"
        raise UsageError(
            f"{url} has no column {sought}. Its header has: {', '.join(names)[:300]}. "
            f"Name the one with the text in {option('text_column')}."
        )
    if list(names).count(name) > 1:
        raise UsageError(f"{url} has two columns called {name!r}. Rename one.")
    return name


def _text_field(schema: pa.Schema, wanted: str | None, url: str) -> str:
    field = schema.field(_find_column(schema.names, wanted, url))
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if not str(kind).removeprefix("large_").startswith(("string", "binary", "null")):
        raise UsageError(
            f"The column {field.name!r} of {url} holds {kind}, not text. "
            f"Name another in {option('text_column')}."
        )
    return str(field.name)


def _texts(array: pa.Array, first_row: int) -> Texts:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return Texts(array.cast(pa.large_binary()), np.arange(first_row, first_row + len(array)))


def _parquet(
    stream: IO[bytes], part: Part, column: str | None, after: int
) -> Iterator[Texts | Unusable]:
    url = part.file.url
    try:
        # Without these settings a whole row group is held in memory.
        file = pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=_READ_BYTES, page_checksum_verification=True
        )
    except _DAMAGE as error:
        yield _damaged(error, 0, url)
        return
    name = _text_field(file.schema_arrow, column, url)
    yield _texts(pa.nulls(0), 0)
    total, end = file.metadata.num_rows, 0
    for group in range(file.num_row_groups):
        info = file.metadata.row_group(group)
        row, end = end, end + info.num_rows
        if end <= after + 1 or row == end or row * part.pieces // total != part.piece:
            continue
        size = int(
            np.clip(info.num_rows * _BATCH_BYTES // (info.total_byte_size + 1), 1, _BATCH_ROWS)
        )
        try:
            for batch in file.iter_batches(size, [group], [name], use_threads=False):
                yield _texts(batch.column(0), row)
                row += len(batch)
        except _DAMAGE as error:
            yield _damaged(error, row, f"{url}, rows {row} to {end - 1}")


def _arrow(stream: IO[bytes], url: str, column: str | None) -> Iterator[Texts | Unusable]:
    row = 0
    try:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        name = _text_field(reader.schema, column, url)
        yield _texts(pa.nulls(0), 0)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch[name].validate()
            for start in range(0, len(batch), _BATCH_ROWS):
                yield _texts(batch[name][start : start + _BATCH_ROWS], row + start)
            row += len(batch)
    except _DAMAGE as error:
        yield _damaged(error, row, f"{url}, from row {row}")


def _lines(stream: IO[bytes], compression: str | None) -> Iterator[str | None]:
    """Yield a file's lines with `\\n` endings, however it was saved, and None for one too long."""
    data: Any = io.BufferedReader(stream, _READ_BYTES)
    if compression == "gzip":
        data = io.BufferedReader(gzip.GzipFile(fileobj=data))
    elif compression == "zstd":
        data = io.BufferedReader(pa.CompressedInputStream(data, "zstd"))
    utf16 = data.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
    encoding, errors = ("utf-16", "surrogatepass") if utf16 else ("utf-8-sig", "surrogateescape")
    text = io.TextIOWrapper(data, encoding, errors)
    if "\0" in (line := text.readline(_MAX_LINE))[:2]:
        raise UnicodeError("this is not UTF-8 text; save it as UTF-8")
    while line:
        too_long = len(line) == _MAX_LINE
        while too_long and line and not line.endswith("\n"):
            line = text.readline(_READ_BYTES)
        yield None if too_long else line
        line = text.readline(_MAX_LINE)


def _batches(records: Iterable[Record], url: str) -> Iterator[Texts | Unusable]:
    rows: list[int] = []
    texts: list[bytes | None] = []
    size = row = 0

    def flush() -> Texts:
        batch = Texts(pa.array(texts, pa.large_binary()), np.array(rows, np.int64))
        rows.clear()
        texts.clear()
        return batch

    try:
        for record in records:
            if isinstance(record, Unusable):
                row = record.row
                yield from (flush(), record)
                continue
            row, text = record
            rows.append(row)
            # Bytes that were not UTF-8 stay invalid, to be counted later.
            texts.append(text if text is None else text.encode(errors="surrogatepass"))
            size += len(text or "") + 1
            if size > _BATCH_BYTES:
                size = 0
                yield flush()
    except _DAMAGE as error:
        yield from (flush(), _damaged(error, row + 1, f"{url}, from line {row + 1}"))
    yield flush()


def _text(lines: Iterator[str | None], url: str, column: str | None) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line is None:
            yield Unusable(number)
        elif line.strip():
            yield number, line.removesuffix("\n")


def _jsonl(lines: Iterator[str | None], url: str, column: str | None) -> Iterator[Record]:
    name = None
    for record in _text(lines, url, column):
        if isinstance(record, Unusable):
            yield record
            continue
        number, line = record[0], str(record[1]).lstrip("\ufeff")  # Joined files keep their BOMs.
        if name is None and (line.lstrip().startswith("[") or line.strip() == "{"):
            raise UsageError(f"{url} is one JSON value, not JSON Lines. Save one object a line.")
        try:
            value = json.loads(line, parse_int=float)  # Python refuses very long integers.
        except (ValueError, RecursionError) as error:
            yield Unusable(
                number, f"{url}, line {number}: not JSON ({getattr(error, 'msg', error)})"
            )
            continue
        if not isinstance(value, dict):
            yield Unusable(number, f"{url}, line {number}: not a JSON object")
            continue
        name = name or _find_column(list(value), column, url)
        key = name if name in value else _match_column(list(value), column)
        if key is None or not isinstance(value[key], str | None):
            yield Unusable(number, f"{url}, line {number}: no text under {name!r}")
        else:
            yield number, value[key]


def _csv(lines: Iterator[str | None], url: str, column: str | None) -> Iterator[Record]:
    csv.field_size_limit(_MAX_LINE)
    first, skipped = "", 0
    for line in lines:
        first, skipped = line or "", skipped + 1
        if first.strip(" \t\n,;") and not first.lower().startswith("sep="):
            break
    else:
        return
    headers = {
        mark: next(csv.reader([first], delimiter=mark, skipinitialspace=True)) for mark in ",;\t|"
    }
    if ".tsv" in url.lower().rsplit("/", 1)[-1]:
        headers = {"\t": headers.pop("\t"), **headers}
    delimiter = max(
        headers, key=lambda mark: (bool(_match_column(headers[mark], column)), len(headers[mark]))
    )
    header = headers[delimiter]
    index = header.index(_find_column(header, column, url))

    def bounded() -> Iterator[str]:
        for line in lines:
            if line is None:
                raise EOFError(f"a line is longer than {_MAX_LINE:,} characters")
            yield line

    # A header typed as `id, text` shows that the space after a comma is no part of a cell.
    spaced = f"{delimiter} " in first
    reader = csv.reader(bounded(), delimiter=delimiter, strict=True, skipinitialspace=spaced)
    while True:
        number = skipped + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            span = f"lines {number} to {skipped + reader.line_num}"
            yield Unusable(number, f"{url}, {span}: bad quoting ({error})")
            continue
        if not "".join(cells).strip():
            continue
        if len(cells) <= index or any(cells[len(header) :]):
            problem = f"{len(cells)} cells under a header of {len(header)}"
            yield Unusable(
                number, f"{url}, line {number}: {problem}; quote cells that hold {delimiter!r}"
            )
        else:
            yield number, cells[index]
