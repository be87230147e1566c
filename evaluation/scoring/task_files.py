"""Finding and reading the local files of a task's split: JSON Lines, Parquet or CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from numerologic_core.errors import UsageError, first_line
from numerologic_core.text_files import csv_layout, read_text

_JSON, _CSV, _PARQUET = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv"), (".parquet",)
_HUB_FOLDERS = ("data", "default", "plain_text")  # Of a data set that has only one subset.
_SHARD = re.compile(r"-[0-9]+-of-([0-9]+)(?:-[0-9a-f]+)?$")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_OPENING = 2**16  # This many characters are enough to show a delimiter.

_Row = dict[str, Any]


def is_named_after(file: Path, split: str) -> bool:
    """Say whether a split's name is a word of a file's, as in `gsm8k_test.jsonl`."""
    return bool(re.search(rf"(?i)(?<![a-z0-9]){re.escape(split)}(?![a-z0-9])", file.stem))


def _data_files(folder: Path) -> list[Path]:
    """List a folder's data files, without hidden ones and the twins that Excel leaves."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [
        file
        for file in files
        if file.suffix.lower() in (*_JSON, *_CSV, *_PARQUET)
        and not file.name.startswith((".", "~$"))
    ]


def find_split(folder: Path, subset: str | None, split: str) -> list[Path]:
    """Return the file of a split, or its shards in order, or nothing if the folder has none."""
    if subset and (folder / subset).is_dir():
        folder = folder / subset
    for parent in (folder, *(folder / name for name in _HUB_FOLDERS)):
        if files := _data_files(parent / split):
            return _one_copy(files, split, {re.sub("[0-9]", "", file.name) for file in files})
        files = [file for file in _data_files(parent) if is_named_after(file, split)]
        exact = [file for file in files if _SHARD.sub("", file.stem).lower() == split.lower()]
        if files := exact or files:
            return _one_copy(files, split, {_SHARD.sub("-", f.stem) + f.suffix for f in files})
    return []


def _one_copy(files: list[Path], split: str, unnumbered_names: set[str]) -> list[Path]:
    """Return `files` if they are all the shards of one copy of a split."""
    if len(unnumbered_names) > 1:
        names = ", ".join(file.name for file in files[:4])
        raise UsageError(
            f"{files[0].parent} has several files for the split {split!r}: {names}. Keep one."
        )
    if (shard := _SHARD.search(files[0].stem)) and int(shard[1]) != len(files):
        raise UsageError(
            f"{files[0].parent} has {len(files)} files of the split {split!r}, and their names say "
            f"that it has {int(shard[1])}. Fetch it again."
        )
    return files


def read_rows(files: list[Path]) -> pa.Table:
    """Read the files of a split as one table. A value that a row lacks is null."""
    tables = []
    try:
        for file in files:
            tables.append(_table(file))
        table = pa.concat_tables(tables, promote_options="default")
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise UsageError(
            f"Cannot read {file} as a table: {first_line(error)}. Check that it is whole, and that "
            "each column has one type. A Git clone needs `git lfs pull`."
        ) from error
    if not table.num_rows:
        raise UsageError(f"{files[0]} holds no rows. Check that it is the right file.")
    return table


def _table(file: Path) -> pa.Table:
    suffix = file.suffix.lower()
    if suffix in _PARQUET:
        return pq.ParquetFile(file).read()
    if suffix not in (*_JSON, *_CSV):
        raise UsageError(f"{file} must be a .jsonl, .json, .parquet, .csv or .tsv file.")
    text = re.sub(r"\r+\n|\r", "\n", read_text(file).lstrip("\ufeff"))
    rows = list(_json_rows(text, file)) if suffix in _JSON else _csv_rows(text, file)
    columns = dict.fromkeys(column for row in rows for column in row)
    return pa.table({column: [row.get(column) for row in rows] for column in columns})


def _json_rows(text: str, file: Path) -> Iterator[_Row]:
    """Yield the objects of JSON Lines, or of one JSON list."""
    is_list = text.lstrip().startswith("[")
    for number, part in enumerate([text] if is_list else text.split("\n")):
        if not part.strip():
            continue
        try:
            value = json.loads(part)
        except json.JSONDecodeError as error:
            line = number + error.lineno
            raise UsageError(f"{file}, line {line} is not valid JSON: {error.msg}.") from error
        for row in value if is_list else [value]:
            if not isinstance(row, dict):
                raise UsageError(f"{file}, line {number + 1}: each row must be a JSON object.")
            yield row


def _csv_rows(text: str, file: Path) -> list[_Row]:
    """Return the rows under a header. Cells stay text, but for a column of integers alone."""
    text = re.sub(r"\Asep=.[,;\t]*(?=\n)", "", text)  # Excel's hint. Its line still counts.
    layout = csv_layout(text.lstrip()[:_OPENING].partition("\n")[0])
    # Strict, or a quote left open would swallow the next row without a word.
    reader = csv.reader(io.StringIO(text), strict=True, **layout)
    try:
        lines = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise UsageError(f"{file}, line {reader.line_num}: {error}. Check the quotes.") from error
    header = [name.strip() for name in lines[0][1]] if lines else []
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UsageError(f"{file} has two columns named {repeated[0]!r}. Rename one.")
    rows: list[_Row] = []
    for line, cells in lines[1:]:
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise UsageError(
                f"{file}, line {line} has {len(cells)} cells, and the header on line {lines[0][0]} "
                f"has {len(header)}. Begin with the header, and quote cells that hold a delimiter."
            )
        rows.append({name: cell or None for name, cell in zip(header, cells, strict=False) if name})
    for name in filter(None, header):
        filled = [row for row in rows if row[name] is not None]
        if all(_INTEGER.fullmatch(row[name]) for row in filled):
            for row in filled:
                row[name] = int(row[name])
    return rows
