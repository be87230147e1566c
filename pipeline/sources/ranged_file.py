"""A remote file of known size, read by range."""

import io
from collections.abc import Callable
from typing import Any

from numerologic_core.errors import RunError, UsageError, first_line


class RangedFile(io.RawIOBase):
    """Every failure to fetch is a `RunError`, so that `--skip-bad` never takes one for damage."""

    def __init__(self, url: str, size: int, fetch: Callable[..., bytes]):
        self._url, self._size, self._fetch, self._place = url, size, fetch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._place)
        if length <= 0:
            return 0
        try:
            buffer[:length] = self._fetch(start=self._place, end=self._place + length)
        except (UsageError, RunError):
            raise
        except Exception as error:  # Each storage library has its own types.
            raise RunError(f"Cannot read {self._url}: {first_line(error)}") from error
        self._place += length
        return length
