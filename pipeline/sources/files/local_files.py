"""Telling local files apart: by their content, and by whether two names lead to one file."""

import os
import stat
from collections.abc import Mapping

import xxhash

from numerologic_core.errors import UsageError

_WHOLE_BYTES, _EDGE_BYTES = 2**25, 2**16


def size_and_version(path: str) -> tuple[int, str]:
    """Return a file's size, and a checksum of it, or of 64 evenly spaced blocks of a large one."""
    digest = xxhash.xxh3_128()
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(f"{path} is a pipe or a device, which cannot be read twice. Save it.")
        with open(path, "rb") as stream:
            if status.st_size <= _WHOLE_BYTES:
                while block := stream.read(2**20):
                    digest.update(block)
            else:
                for step in range(64):
                    stream.seek((status.st_size - _EDGE_BYTES) * step // 63)
                    digest.update(stream.read(_EDGE_BYTES))
    except (FileNotFoundError, PermissionError) as error:
        problem = "it is a link to nothing" if not os.path.exists(path) else error.strerror
        raise UsageError(f"Cannot read {path}: {problem}.") from error
    return status.st_size, digest.hexdigest()


def repeats(versions: Mapping[str, str]) -> set[str]:
    """Return the paths that only lead again to a file among them, given each path's version."""
    if len(versions) < 2:
        return set()
    # Where the source itself lies behind a link, that link is part of every path.
    shared = os.path.commonpath(list(versions))
    real_shared = os.path.realpath(shared)

    def is_link(path: str) -> bool:
        return os.path.realpath(path) != os.path.join(real_shared, os.path.relpath(path, shared))

    seen, repeated = set(), set()
    for path in sorted(versions, key=lambda path: (is_link(path), path)):
        status = os.stat(path)
        # With the version, a network file system that numbers its files alike loses none of them.
        identity = (status.st_dev, status.st_ino, versions[path])
        if identity in seen:
            repeated.add(path)
        seen.add(identity)
    return repeated
