"""Local paths and `gs://` or `s3://` URLs behind one small class, with atomic writes."""

import errno
import glob
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from numerologic_core.errors import RunError, UsageError, causes, first_line, missing_extra

AnyPath = str | os.PathLike[str]
PARTIAL = ".partial"
_PARTIAL_NAME = re.compile(r"(.*)\.[0-9a-f]{8}\.partial")
_EXTRAS = {"gs": "gcp", "gcs": "gcp", "s3": "s3"}
_NO_ROOM = [*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))]


def is_url(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


def relative_path(path: Path, start: Path) -> str:
    """Return how a command that runs in the folder `start` names `path`."""
    relative = os.path.relpath(path.resolve(), start.resolve())
    return f"./{relative}" if relative.startswith(("-", "~")) else relative


def partial_of(name: str) -> str | None:
    """Return the file that `name` was to become, if it is what a killed `Folder.create` left."""
    match = _PARTIAL_NAME.fullmatch(name)
    return match[1] if match else None


@contextmanager
def explaining_full_disk(place: object) -> Iterator[None]:
    """Turn a failure for want of room, while the block writes to `place`, into a `RunError`."""
    try:
        yield
    except (UsageError, RunError):
        raise
    except Exception as error:
        # Only the system's words are common to all: safetensors has its own type, tokenizers
        # raises a bare Exception, and torch fails anew while it closes the file.
        for cause in causes(error):
            if reason := next((text for text in _NO_ROOM if text in str(cause)), None):
                raise RunError(
                    f"Cannot write to {place}: {reason}. Make room, and the same command goes on "
                    "from what is saved."
                ) from error
        raise


def filesystem(location: str) -> tuple[Any, str]:
    """Return the fsspec file system of a path or URL, and the path within it."""
    import fsspec

    if not is_url(location):
        path = os.path.expanduser(location.removeprefix("file://"))
        return fsspec.filesystem("file"), os.path.abspath(path)
    scheme = location.split("://")[0]
    if scheme not in _EXTRAS:
        raise UsageError(f"Cannot use {location}: give a local path, or a gs:// or s3:// URL.")
    try:
        # Other processes write here, so a remembered listing would be out of date.
        fs = fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError as error:
        extra = _EXTRAS[scheme]
        raise missing_extra(f"{scheme}://", f"the `{extra}` extra", extra) from error
    return fs, location.split("://", 1)[1].rstrip("/")


@dataclass(frozen=True)
class Folder:
    """A local or remote folder. Names inside it are relative, with `/` between their parts."""

    location: str

    @classmethod
    def at(cls, location: AnyPath) -> "Folder":
        """Return the folder at a path, which is made absolute, or at a URL."""
        text = os.fspath(location)
        return cls(text.rstrip("/") if is_url(text) else filesystem(text)[1])

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.location}/{name}")

    @property
    def is_local(self) -> bool:
        return not is_url(self.location)

    @property
    def path(self) -> Path:
        """The folder on this machine's disk, for what cannot work on a URL."""
        if not self.is_local:
            raise UsageError(f"{self} must be a local folder. Copy it to this machine.")
        return Path(self.location)

    def _find(self, name: str) -> tuple[Any, str]:
        return filesystem(f"{self.location}/{name}" if name else self.location)

    def check_reachable(self) -> None:
        """Refuse a bucket that is missing or closed to us."""
        if self.is_local:
            return
        try:
            fs, path = self._find("")
            try:
                fs.ls(path)
            except FileNotFoundError:
                # The folder may only be new. Credentials limited to it may not list the bucket.
                with suppress(PermissionError):
                    fs.ls(path.split("/")[0])
        except UsageError:
            raise
        except Exception as error:  # Each storage library has its own types for a refusal.
            missing = isinstance(error, FileNotFoundError)
            cause = "it does not exist" if missing else first_line(error)
            raise UsageError(
                f"Cannot use the bucket of {self}: {cause}. Check its name and your credentials."
            ) from error

    def _is_listed(self, name: str) -> bool:
        """Say whether a listing shows `name`, for when asking about it directly was refused.

        To credentials that are limited to a prefix, S3 can answer 403 where a key is missing.
        """
        if not name:
            return bool(self.names())
        fs, path = self._find("")
        return any(f"{path}/{name}" in _lineage(file) for file in fs.find(path, prefix=name))

    def exists(self, name: str = "") -> bool:
        """Say whether a file or folder inside exists, or without a name, this folder itself."""
        fs, path = self._find(name)
        try:
            return bool(fs.exists(path))
        except PermissionError:
            return self._is_listed(name)

    def _objects(self, name: str) -> dict[str, int]:
        """Return the sizes at or below `name` by full path, with a bucket's folder markers."""
        fs, path = self._find(name)
        try:
            return {file: info["size"] for file, info in fs.find(path, detail=True).items()}
        except PermissionError:
            if self.is_local or self._is_listed(name):
                raise
            return {}

    def sizes(self, name: str = "") -> dict[str, int]:
        """Return every file at or below `name`, with its size in bytes."""
        start = len(self._find("")[1]) + 1
        return {file[start:]: size for file, size in self._objects(name).items() if file[-1] != "/"}

    def names(self) -> list[str]:
        """List the files and folders directly inside."""
        fs, path = self._find("")
        try:
            entries = fs.ls(path, detail=False)
        except FileNotFoundError:
            return []
        # A cloud console makes a folder as an empty object `name/`, which lists as its own child.
        return sorted(os.path.basename(entry) for entry in entries if entry.rstrip("/") != path)

    def open(self, name: str) -> IO[bytes]:
        """Open a file to read its bytes."""
        fs, path = self._find(name)
        return open(path, "rb") if self.is_local else fs.open(path, "rb")

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return a file's bytes, or those from `start` up to `end`."""
        fs, path = self._find(name)
        try:
            return bytes(fs.cat_file(path, start=start, end=end))
        except PermissionError as error:
            if self.is_local or self._is_listed(name):
                raise
            raise FileNotFoundError(f"{self}/{name}") from error

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """Write a file that appears whole or not at all."""
        fs, path = self._find(name)
        if not self.is_local:
            upload = fs.open(path, "wb")
            try:
                yield upload
            except BaseException:
                with suppress(Exception):
                    upload.discard()
                upload.closed = True  # Or the garbage collector would finish the upload.
                raise
            upload.close()
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        partial = f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL}"
        try:
            with open(partial, "wb") as stream:
                yield stream
            os.replace(partial, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def write(self, name: str, content: bytes | str) -> None:
        """Write a file at once, whole or not at all."""
        with self.create(name) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    def copy(self, name: str, to: "Folder") -> None:
        """Copy a file to the same name in another folder, whole or not at all."""
        with self.open(name) as source, to.create(name) as target:
            shutil.copyfileobj(source, target)

    def move(self, name: str, to: "Folder") -> None:
        """Move a file to the same name in another folder of this disk or bucket."""
        if self.is_local:
            (to.path / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self.path / name, to.path / name)
        else:
            self.copy(name, to)
            self.remove(name)

    def remove(self, *names: str) -> None:
        """Delete files, or folders with all they hold. What is already gone is no error."""
        if self.is_local:
            for name in names:
                fs, path = self._find(name)
                with suppress(FileNotFoundError):
                    fs.rm(path, recursive=True)
        elif names:
            self._remove_objects(names)

    def _remove_objects(self, names: Sequence[str]) -> None:
        """Delete from a bucket in batches, after one listing for all of `names`."""
        fs, _ = self._find("")
        parent = posixpath.commonpath(names)
        targets = {self._find(name)[1] for name in names}
        files = {file for file in self._objects(parent) if _lineage(file) & targets}
        if not files:
            return
        # `rm` would read `[`, `*` and `?` as a pattern, and drop a folder marker's last slash.
        singles = {file for file in files if glob.has_magic(file) or file.endswith("/")}
        for file in singles:
            with suppress(FileNotFoundError):
                fs.rm_file(file)
        if batch := sorted(files - singles):
            with suppress(FileNotFoundError):
                fs.rm(batch)
        # s3fs does not report the keys of a batch that S3 refused to delete.
        if left := files & self._objects(parent).keys():
            raise PermissionError(f"Cannot delete {min(left)}. Check your credentials.")


def _lineage(path: str) -> set[str]:
    """Return `path` and the folders above it: `a/b/c` gives `a`, `a/b` and `a/b/c`."""
    return set(accumulate(path.split("/"), lambda parent, part: f"{parent}/{part}"))
