"""Listing the files of a source, and opening them."""

import glob
import hashlib
import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import xxhash
from fsspec.utils import glob_translate
from pydantic import BaseModel

from numerologic_core.artifacts.folders import PLAN, read_record
from numerologic_core.artifacts.storage import Folder, filesystem, is_url
from numerologic_core.errors import UsageError, first_line
from numerologic_core.options import option
from pipeline.settings import REFINEDWEB, TRAIN, Reading
from pipeline.sources.ranged_file import RangedFile

_KINDS = {
    "parquet": "parquet", "pq": "parquet",
    "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl",
    "arrow": "arrow", "feather": "arrow", "ipc": "arrow",
    "csv": "csv", "tsv": "csv",
    "txt": "text", "text": "text",
}  # fmt: skip
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_ACCEPTED = ".parquet, .arrow, and .jsonl, .csv or .txt (also as .gz or .zst)"
# What lies beside the data in a folder, and is not data.
_BESIDE = re.compile(
    r"(^|/)(\.|(readme|licen[cs]e|notice)\.txt$|(state|dataset_infos?|dataset_dict)\.json$)", re.I
)
_HUB = re.compile(r"hf://(?:datasets/)?([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?/?(.*)")
_WHOLE_BYTES, _EDGE_BYTES = 2**25, 2**16
_DEFAULT_READING = Reading()


def file_kind(name: str) -> tuple[str | None, str | None]:
    """Return how a file is laid out and how it is compressed, judging by its name."""
    *_, before, last = ["", *os.path.basename(name).lower().split(".")]
    if last in _COMPRESSIONS:
        kind = _KINDS.get(before)
        return (None if kind in ("parquet", "arrow") else kind), _COMPRESSIONS[last]
    return _KINDS.get(last), None


class SourceFile(BaseModel, frozen=True):
    """One data file of a source, local or remote."""

    name: str  # Below the source's root: this is what the index records.
    url: str
    size: int
    version: str  # Changes with the content.

    @property
    def expected_text(self) -> float:
        """Return roughly how many bytes of text it holds, as for web text."""
        kind, compression = file_kind(self.name)
        return self.size * (2.7 if compression else 1.6 if kind == "parquet" else 1.0)

    def open(self) -> IO[bytes]:
        if not is_url(self.url):
            return open(self.url, "rb")
        if match := _HUB.fullmatch(self.url):
            from pipeline.sources.hub_files import HubFile

            fetch = HubFile(match[1], match[2], match[3], self.size).fetch
        else:
            fs, path = filesystem(self.url)
            fetch = partial(fs.cat_file, path)
        # A buffer of one byte: the readers ask for large, exact ranges themselves.
        return io.BufferedReader(RangedFile(self.url, self.size, fetch), 1)


@dataclass(frozen=True)
class Listing:
    """The data files of a source, sorted by name."""

    location: str
    files: list[SourceFile]
    sha256: str  # Changes with the source's content.
    revision: str | None = None
    licence: str | None = None
    passed_over: tuple[str, ...] = ()  # Files that look like data and are not read.
    config: str | None = None  # The config that was chosen from a Hub repository.

    @property
    def notes(self) -> list[str]:
        """What the user should be told about files that are not read."""
        if not self.passed_over:
            return []
        count, first = len(self.passed_over), self.passed_over[0]
        return [f"Files that look like data and are not read: {count:,}, such as {first}."]


def checksum(files: Iterable[SourceFile]) -> str:
    """Return a checksum of the files' names, sizes and versions."""
    return hashlib.sha256(repr([(f.name, f.size, f.version) for f in files]).encode()).hexdigest()


def locate(source: str) -> str:
    """Return one spelling for a source, wherever the command is run."""
    if source == REFINEDWEB.removeprefix("hf://datasets/") and not os.path.exists(source):
        return REFINEDWEB
    if not source.strip():
        raise UsageError(f"{option('source')} is empty. Give a path, a glob or a URL.")
    return source.rstrip("/") if is_url(source) else filesystem(source)[1]


def on_hub(location: str) -> bool:
    return location.startswith("hf://")


def repository_of(location: str) -> str | None:
    """Return the OWNER/NAME of a source on the Hub, and None for any other source."""
    match = _HUB.fullmatch(location)
    return match[1] if match else None


def is_repository(location: str) -> bool:
    """Return whether `location` is a Hub repository with no path after its name."""
    match = _HUB.fullmatch(location)
    return match is not None and not match[3]


def list_source(
    location: str,
    revision: str | None = None,
    *,
    config: str | None = None,
    split: str | None = None,
    reading: Reading = _DEFAULT_READING,
) -> Listing:
    """List the data files of a file, a folder, a glob, or one split of a Hub repository.

    `revision` pins a Hub repository. Its default config and its train split are the defaults.
    """
    if (config or split) and not is_repository(location):
        raise UsageError(
            f"{option('config')} and {option('split')} choose among the files of "
            f"hf://datasets/OWNER/NAME, but the source {location} names its files itself. "
            "Give only one or the other."
        )
    if on_hub(location):
        listing = _list_hub(location, revision, config, split or TRAIN)
    else:
        listing = _list_files(location)
    if not listing.files:
        raise UsageError(f"The source {location} has no data file. Accepted: {_ACCEPTED}.")
    return listing


def _is_data(name: str) -> bool:
    return file_kind(name)[0] is not None and not _BESIDE.search(name) and "/_" not in f"/{name}"


def _passed_over(names: Iterable[str]) -> tuple[str, ...]:
    alike = (name for name in names if _KINDS.keys() & name.lower().split(".")[1:])
    return tuple(name for name in alike if not _is_data(name) and not _BESIDE.search(name))


def _list_hub(location: str, revision: str | None, config: str | None, split: str) -> Listing:
    from pipeline.sources.hub_files import list_repository

    match = _HUB.fullmatch(location)
    if not match:
        raise UsageError(
            f"Write a Hub source as hf://datasets/OWNER/NAME[@REVISION][/PATH], not {location}."
        )
    name, pattern = match[1], match[3]
    repository = list_repository(name, revision or match[2])
    unread = _passed_over(sorted(repository.files))
    candidates = sorted([*filter(_is_data, repository.files), *unread])
    if pattern:
        paths = _under_pattern(pattern, candidates)
    else:
        from pipeline.sources.hub_splits import choose_files

        config, paths = choose_files(name, repository.card, candidates, config, split)
    files = []
    for path in paths:
        if path not in repository.files:
            raise UsageError(
                f"The card of {name} lists {path}, which is not in the repository. "
                f"Name the files instead, as hf://datasets/{name}/PATH."
            )
        if _is_data(path):
            entry = repository.files[path]
            url = f"hf://datasets/{name}@{repository.commit}/{path}"
            version = entry.lfs.sha256 if entry.lfs else entry.blob_id
            files.append(SourceFile(name=path, url=url, size=entry.size, version=version))
    commit, licence = repository.commit, repository.licence
    return Listing(location, files, checksum(files), commit, licence, _passed_over(paths), config)


def _under_pattern(pattern: str, paths: Iterable[str]) -> list[str]:
    """Return the paths that match a glob, or that lie in the folder of that name."""
    try:
        wanted = re.compile(f"{glob_translate(pattern)}|{re.escape(pattern)}/")
    except ValueError as error:
        raise UsageError(f"Cannot use the pattern {pattern}: {first_line(error)}.") from error
    return list(filter(wanted.match, paths))


def _list_files(location: str) -> Listing:
    fs, path = filesystem(location)
    try:
        root, found = _find(fs, path, local=not is_url(location))
    except UsageError:
        raise
    except Exception as error:  # Each storage library has its own types for a refusal.
        raise UsageError(f"Cannot list the source {location}: {first_line(error)}") from error
    if not found and not fs.exists(path):
        raise UsageError(
            f"Nothing matches the source {location}. Check the path; a data set on the Hub is "
            "written hf://datasets/OWNER/NAME."
        )
    scheme = location.split("://")[0] + "://" if is_url(location) else ""
    # Our own outputs may lie inside the source's folder, and are no part of the source.
    planned = [os.path.dirname(file) for file in found if os.path.basename(file) == PLAN]
    ours = tuple(f"{home}/" for home in planned if read_record(Folder(scheme + home), PLAN))
    names = {
        file: file[len(root) :].lstrip("/") for file in sorted(found) if not file.startswith(ours)
    }
    files = []
    for file, name in names.items():
        info = found[file]
        if _is_data(name) or (file == path and file_kind(name)[0]):
            if file != file.encode(errors="replace").decode():
                raise UsageError(f"The name of {file} is not UTF-8. Rename it.")
            size = info["size"] if scheme else os.path.getsize(file)
            tag = info.get("md5Hash") or info.get("crc32c") or info.get("ETag") or ""
            version = str(tag) if scheme else _local_version(file, size)
            files.append(SourceFile(name=name, url=scheme + file, size=size, version=version))
    passed_over = () if path in found else _passed_over(names.values())
    return Listing(location, files, checksum(files), passed_over=passed_over)


def _find(fs: Any, path: str, *, local: bool) -> tuple[str, dict[str, Any]]:
    """Return the folder that names are relative to, and the files at `path`."""
    if fs.isfile(path):
        return os.path.dirname(path), {path: fs.info(path)}
    if glob.has_magic(path) and not fs.isdir(path):
        root, pattern = os.path.dirname(re.split(r"[*?\[]", path)[0]), path
    else:
        root, pattern = path, None
    if local:  # fsspec does not follow links, of which download caches are full.
        matches = glob.glob(pattern or f"{glob.escape(path)}/**", recursive=True)
        return root, {
            file: {} for file in matches if os.path.lexists(file) and not os.path.isdir(file)
        }
    found = fs.glob(pattern, detail=True) if pattern else fs.find(path, detail=True)
    return root, {file: info for file, info in found.items() if info["type"] == "file"}


def _local_version(path: str, size: int) -> str:
    """Return a checksum of a small file, or of 64 evenly spaced blocks of a large one."""
    digest = xxhash.xxh3_128()
    with open(path, "rb") as stream:
        if size <= _WHOLE_BYTES:
            while block := stream.read(2**20):
                digest.update(block)
        else:
            for step in range(64):
                stream.seek((size - _EDGE_BYTES) * step // 63)
                digest.update(stream.read(_EDGE_BYTES))
    return digest.hexdigest()
