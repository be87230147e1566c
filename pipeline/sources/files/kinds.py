"""Which files are data, judging by their names, and what the user is told about the others."""

import os
import re
from collections.abc import Iterable, Sequence

from numerologic_core.options import option
from pipeline.source_settings import Reading

# A "document" is prose whose lines mean nothing apart, so it is only ever read whole.
_KINDS = {
    "parquet": "parquet", "pq": "parquet",
    "jsonl": "json", "ndjson": "json", "json": "json",
    "arrow": "arrow", "feather": "arrow", "ipc": "arrow",
    "csv": "csv", "tsv": "csv",
    "txt": "text", "text": "text",
    "md": "document", "markdown": "document", "rst": "document", "tex": "document",
}  # fmt: skip
_COMPRESSIONS = {"gz": "gz", "gzip": "gz", "zst": "zst", "zstd": "zst", "bz2": "bz2", "xz": "xz"}
ACCEPTED = ".parquet, .arrow, and .jsonl, .json, .csv, .tsv or .txt (also as .gz, .zst, .bz2, .xz)"
# What lies beside the data in a folder, and needs no mention: hidden files, markers and records.
_BESIDE = re.compile(
    r"(^|/)(\.|_success$|(readme|licen[cs]e)(\.(txt|md|rst))?$"
    r"|(state|dataset_infos?|dataset_dict)\.json$)",
    re.I,
)
# What is not read either, but might be taken for data. `Dataset.map` leaves the cache files.
_SET_ASIDE = re.compile(r"(^|/)(_|notice\.(txt|md)$|cache-[0-9a-f]{16}[^/]*\.arrow$)", re.I)
_NAMES_SHOWN = 3


def file_kind(name: str) -> tuple[str | None, str | None]:
    """Return how a file is laid out and how it is compressed, judging by its name."""
    *_, before, last = ["", *os.path.basename(name).lower().split(".")]
    if last in _COMPRESSIONS:
        kind = _KINDS.get(before)
        return (None if kind in ("parquet", "arrow") else kind), _COMPRESSIONS[last]
    return _KINDS.get(last), None


def is_readable(name: str, reading: Reading) -> bool:
    """Say whether there is a reader for a file of this name."""
    kind = file_kind(name)[0]
    return kind is not None and (kind != "document" or reading.whole_files)


def is_beside(name: str) -> bool:
    """Say whether a file plainly accompanies the data, as a README does."""
    return _BESIDE.search(name) is not None


def is_data(name: str, reading: Reading) -> bool:
    """Say whether a file that was found in a folder, or by a glob, is read."""
    return is_readable(name, reading) and not is_beside(name) and not _SET_ASIDE.search(name)


def looks_like_data(name: str) -> bool:
    """Say whether a file's name has a data file's ending anywhere, as `a.jsonl.lz4` does."""
    kinds = {_KINDS.get(ending) for ending in name.lower().split(".")[1:]}
    return bool(kinds - {None, "document"}) and not is_beside(name)


def _count_and_name(names: Sequence[str]) -> str:
    return f"{len(names):,}, such as {', '.join(names[:_NAMES_SHOWN])}"


def notes_on(
    read: Iterable[str], unread: Sequence[str], repeats: Sequence[str], reading: Reading
) -> list[str]:
    """Return what the user should know about a source's files, given their names."""
    names, notes = set(read), []
    whole_files = option("whole_files", True)
    documents = [name for name in unread if file_kind(name)[0] == "document"]
    if documents and not reading.whole_files:
        notes.append(
            f"Files that are not read without {whole_files}: {_count_and_name(documents)}."
        )
        unread = [name for name in unread if file_kind(name)[0] != "document"]
    if unread:
        likeliest_first = sorted(unread, key=lambda name: not looks_like_data(name))
        notes.append(f"Files that are not read: {_count_and_name(likeliest_first)}.")
    if repeats:
        notes.append(f"Links to files that are read already: {_count_and_name(repeats)}.")
    compressed = (name for name in sorted(names) if file_kind(name)[1])
    if twins := [name for name in compressed if name.rpartition(".")[0] in names]:
        notes.append(
            f"Files that are read both compressed and not: {_count_and_name(twins)}. "
            "If the two hold the same text, remove one."
        )
    text_files = sum(file_kind(name)[0] == "text" for name in names)
    if text_files > 1 and not reading.whole_files:
        notes.append(
            f"Each line of the {text_files:,} text files is a document. "
            f"To read each file as one, give {whole_files}."
        )
    return notes
