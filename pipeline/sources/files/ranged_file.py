"""A remote file of known size, read by range."""

import io
from collections.abc import Callable
from typing import Any

from numerologic_core.errors import RunError, UsageError, first_line


class RangedFile(io.RawIOBase):
    """A file whose failures to fetch are `RunError`s, which are never skipped as damage."""

    def __init__(self, url: str, size: int, fetch: Callable[..., bytes]):
        self._url, self._size, self._fetch, self._position = url, size, fetch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        try:
            buffer[:length] = self._fetch(start=self._position, end=self._position + length)
        except (UsageError, RunError):
            raise
        except Exception as error:  # Each storage library has its own types.
            raise RunError(f"Cannot read {self._url}: {first_line(error)}") from error
        self._position += length
        return length
