"""Listing the files of a source, and opening them."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from pydantic import BaseModel

from numerologic_core.artifacts.storage import filesystem, is_url
from numerologic_core.errors import UsageError, first_line
from numerologic_core.options import option
from pipeline.settings import REFINEDWEB
from pipeline.source_settings import TRAIN, Reading
from pipeline.sources.files import finding, folder_records, kinds, local_files
from pipeline.sources.files.kinds import file_kind
from pipeline.sources.files.ranged_file import RangedFile

_HUB = re.compile(r"hf://(?:datasets/)?([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?/?(.*)")
_DEFAULT_READING = Reading()


class SourceFile(BaseModel, frozen=True):
    """One data file of a source, local or remote."""

    name: str  # Below the source's root: this is what the index records.
    url: str
    size: int
    version: str  # Changes with the content. A local file has none: see `sources/changes.py`.

    @property
    def expected_text(self) -> float:
        """Return roughly how many bytes of text it holds, as for web text."""
        kind, compression = file_kind(self.name)
        return self.size * (2.7 if compression else 1.6 if kind == "parquet" else 1.0)

    def open(self) -> IO[bytes]:
        if not is_url(self.url):
            return open(self.url, "rb")
        if match := _HUB.fullmatch(self.url):
            from pipeline.sources.files.hub_files import shared_file

            fetch = shared_file(match[1], match[2], match[3], self.size).fetch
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
    sha256: str  # Of the files' names, sizes and versions.
    revision: str | None = None
    licence: str | None = None
    config: str | None = None  # The config that was chosen from a Hub repository.
    notes: tuple[str, ...] = ()  # What the user should be told about the files.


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
    read_all: bool = False,
) -> Listing:
    """List the data files of a file, a folder, a glob, or one split of a Hub repository.

    `revision` pins a Hub repository. Its default config and its train split are the defaults.
    No local file is read, unless `read_all` asks for the version of each.
    """
    if (config or split) and not is_repository(location):
        raise UsageError(
            f"{option('config')} and {option('split')} choose among the files of "
            f"hf://datasets/OWNER/NAME, but the source {location} names its files itself. "
            "Give only one or the other."
        )
    if on_hub(location):
        listing = _list_hub(location, revision, config, split or TRAIN, reading)
    else:
        listing = _list_files(location, reading, read_all)
    if not listing.files:
        problem = f"The source {location} has no data file. Accepted: {kinds.ACCEPTED}."
        raise UsageError(" ".join([problem, *listing.notes]))
    return listing


def _listing(
    location: str,
    files: list[SourceFile],
    names: Iterable[str],
    reading: Reading,
    repeats: Sequence[str] = (),
) -> Listing:
    """Return the listing of `files`, with notes on the other `names` that the source holds."""
    read = [file.name for file in files]
    known = {*read, *repeats}
    unread = tuple(name for name in names if name not in known and not kinds.is_beside(name))
    notes = tuple(kinds.notes_on(read, unread, repeats, reading))
    return Listing(location, files, checksum(files), notes=notes)


def _list_hub(
    location: str, revision: str | None, config: str | None, split: str, reading: Reading
) -> Listing:
    from pipeline.sources.files.hub_files import list_repository

    match = _HUB.fullmatch(location)
    if not match:
        raise UsageError(
            f"Write a Hub source as hf://datasets/OWNER/NAME[@REVISION][/PATH], not {location}."
        )
    name, pattern = match[1], match[3]
    repository = list_repository(name, revision or match[2])
    paths = sorted(repository.files)
    if pattern:
        paths = finding.among(paths, pattern)
    else:
        from pipeline.sources.files.hub_splits import choose_files

        paths = [p for p in paths if kinds.is_data(p, reading) or kinds.looks_like_data(p)]
        config, paths = choose_files(name, repository.card, paths, config, split)
    files = []
    for path in paths:
        if path not in repository.files:
            raise UsageError(
                f"The card of {name} lists {path}, which is not in the repository. "
                f"Name the files instead, as hf://datasets/{name}/PATH."
            )
        if kinds.is_data(path, reading):
            entry = repository.files[path]
            url = f"hf://datasets/{name}@{repository.commit}/{path}"
            version = entry.lfs.sha256 if entry.lfs else entry.blob_id
            files.append(SourceFile(name=path, url=url, size=entry.size, version=version))
    listing = _listing(location, files, paths, reading)
    return replace(listing, revision=repository.commit, licence=repository.licence, config=config)


def _list_files(location: str, reading: Reading, read_all: bool) -> Listing:
    fs, path = filesystem(location)
    scheme = location.split("://")[0] + "://" if is_url(location) else ""
    try:
        root, all_files = finding.in_bucket(fs, path) if scheme else finding.on_disk(path)
    except UsageError:
        raise
    except Exception as error:  # Each storage library has its own types for a refusal.
        raise UsageError(f"Cannot list the source {location}: {first_line(error)}") from error
    if not all_files and not fs.exists(path):
        raise UsageError(
            f"Nothing matches the source {location}. Check the path; a data set on the Hub is "
            "written hf://datasets/OWNER/NAME."
        )
    output_folders = folder_records.our_outputs(root, all_files, scheme)
    names = {
        file: file[len(root) :].lstrip("/")
        for file in sorted(all_files)
        if not file.startswith(output_folders)
    }
    if path in names:  # A file that is named outright is read, whatever lies beside it.
        data_files = [path] if kinds.is_readable(path, reading) else []
    else:
        data_files = [file for file, name in names.items() if kinds.is_data(name, reading)]
        data_files = folder_records.without_unsaved_arrow(data_files, scheme)
    files, statuses = [], {}
    for file in data_files:
        if file != file.encode(errors="replace").decode():
            raise UsageError(f"The name of {file} is not UTF-8. Rename it.")
        if isinstance(all_files, dict):
            info = all_files[file]
            size = info["size"]
            version = str(info.get("md5Hash") or info.get("crc32c") or info.get("ETag") or "")
        else:
            statuses[file] = local_files.status_of(file)
            size, version = statuses[file].st_size, local_files.version_of(file) if read_all else ""
        files.append(SourceFile(name=names[file], url=scheme + file, size=size, version=version))
    repeats = local_files.repeats(statuses)
    files = [file for file in files if file.url not in repeats]
    return _listing(
        location, files, names.values(), reading, sorted(map(names.__getitem__, repeats))
    )
