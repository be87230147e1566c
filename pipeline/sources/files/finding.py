"""Finding the files at a path or a glob: on a disk, in a bucket, or among a repository's paths."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fsspec.utils import glob_translate

from numerologic_core.errors import UsageError, first_line


def _split_glob(path: str, is_folder: Callable[[str], bool]) -> tuple[str, str]:
    """Split a path into the folder that it names outright, and the pattern below that, if any.

    The name of a folder that exists, such as `v[1]`, is no pattern.
    """
    parts = path.split("/")
    for count, part in enumerate(parts):
        if glob.has_magic(part) and not is_folder("/".join(parts[: count + 1])):
            root = "/" if parts[:count] == [""] else "/".join(parts[:count])
            return root, "/".join(parts[count:])
    return path, ""


def _matcher(root: str, pattern: str) -> Callable[[str], object]:
    """Return a test for paths that match `pattern` below `root`, or whose folder does."""
    whole = os.path.join(glob.escape(root), pattern).rstrip("/")
    try:
        return re.compile(f"{glob_translate(whole)}|{glob_translate(f'{whole}/**')}").match
    except ValueError as error:
        raise UsageError(f"Cannot use the pattern {pattern}: {first_line(error)}.") from error


def among(paths: Iterable[str], path: str) -> list[str]:
    """Return those of a repository's `paths` that a file's path, a folder's or a glob names."""
    paths = list(paths)
    if path in paths:
        return [path]
    root, pattern = _split_glob(path, lambda name: any(p.startswith(f"{name}/") for p in paths))
    return list(filter(_matcher(root, pattern), paths))


def in_bucket(fs: Any, path: str) -> tuple[str, dict[str, Any]]:
    """Return the folder that names are relative to, and what the bucket knows of each file."""
    if fs.isfile(path):
        return os.path.dirname(path), {path: fs.info(path)}
    root, pattern = _split_glob(path, fs.isdir)
    if not pattern:
        objects = fs.find(root, detail=True)
    else:
        objects = fs.glob(f"{glob.escape(root)}/{pattern}", detail=True)
        searched: tuple[str, ...] = ()
        for folder in sorted(name for name, info in objects.items() if info["type"] != "file"):
            if not folder.startswith(searched):
                objects |= fs.find(folder, detail=True)
                searched += (f"{folder}/",)
    return root, {file: info for file, info in objects.items() if info["type"] == "file"}


def on_disk(path: str) -> tuple[str, list[str]]:
    """Return the folder that names are relative to, and the files at `path`, links followed.

    A folder that cannot be opened is among them, with a `/` at its end.
    """
    if os.path.lexists(path) and not os.path.isdir(path):
        return os.path.dirname(path), [path]
    root, pattern = _split_glob(path, os.path.isdir)
    # `glob` would follow a loop of links under `**`, so it gets only what comes before that.
    parts = pattern.split("/")
    shallow = parts[: parts.index("**")] if "**" in parts else parts
    starts = glob.glob(os.path.join(glob.escape(root), *shallow).rstrip("/") or "/")
    files = [file for start in starts for file in _walk(start)]
    if shallow != parts:
        # To `glob`, a `**` that is only part of a name is a `*`.
        parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in parts]
        matches = _matcher(root, "/".join(parts))
        files = [file for file in files if file.endswith("/") or matches(file)]
    return root, files


def _walk(path: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the file at `path`, or those in the folder there. `above` led to it, links resolved."""
    if not os.path.isdir(path):
        yield path
        return
    real = os.path.join(os.path.realpath(path), "")
    if any(folder.startswith(real) for folder in above):  # A link back up would never end.
        return
    try:
        names = os.listdir(path)
    except PermissionError:
        yield f"{path}/"
        return
    for name in names:
        if not name.startswith("."):
            yield from _walk(os.path.join(path, name), (*above, real))
