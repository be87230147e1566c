"""Rows of different lengths in one flat array: documents as bytes, or as ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Indices = NDArray[np.int64]


def offsets_of(lengths: Any) -> Indices:
    """Return where each of some consecutive rows starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]).astype(np.int64)


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`, and the rows cover all of `values`."""

    values: NDArray[Any]
    offsets: Indices

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | NDArray[Any]], dtype: DTypeLike) -> "Ragged":
        """Return the given rows, copied into one array."""
        values = np.concatenate([np.empty(0, dtype), *(np.asarray(row, dtype) for row in rows)])
        return cls(values, offsets_of([len(row) for row in rows]))

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        return cls(np.frombuffer(b"".join(rows), np.uint8), offsets_of(list(map(len, rows))))

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "Ragged":
        """Return the texts as rows of UTF-8."""
        return cls.of_bytes([text.encode() for text in texts])

    @classmethod
    def from_arrow(cls, array: pa.LargeBinaryArray, dtype: DTypeLike = np.uint8) -> "Ragged":
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
        values = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]].view(dtype)
        return cls(values, (bounds - bounds[0]) // values.itemsize)

    @classmethod
    def join(cls, *parts: "Ragged") -> "Ragged":
        """Return the rows of all the parts, one part after another."""
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def to_arrow(self) -> pa.LargeBinaryArray:
        buffers = [
            None,
            pa.py_buffer(self.offsets * self.values.itemsize),
            pa.py_buffer(self.values),
        ]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[Any]:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Indices:
        return np.diff(self.offsets)

    def head(self, count: int) -> "Ragged":
        """Return the first `count` rows."""
        return Ragged(self.values[: self.offsets[count]], self.offsets[: count + 1])

    def row_of(self, indices: Any) -> Indices:
        """Return the row that holds each of these indices in `values`."""
        return np.searchsorted(self.offsets, indices, side="right") - 1

    def take(self, rows: Any) -> "Ragged":
        """Return the rows with these numbers, in this order."""
        # As Arrow bytes, a row is one memcpy and the GIL is released.
        return Ragged.from_arrow(self.to_arrow().take(rows), self.values.dtype)

    def replace(self, rows: Any, others: "Ragged") -> "Ragged":
        """Return a copy with `others` in place of `rows`."""
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(others))
        return Ragged.join(self, others).take(order)

    def split(self, *indices: Indices) -> tuple["Ragged", Indices]:
        """Cut the rows further at `indices`, and also return the bounds that `merge` takes."""
        cuts = np.sort(np.concatenate([self.offsets, *indices]), kind="stable")
        cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
        return Ragged(self.values, cuts), np.searchsorted(cuts, self.offsets)

    def merge(self, bounds: Indices) -> "Ragged":
        """Join rows `bounds[i]` to `bounds[i + 1]` into row `i`."""
        return Ragged(self.values, self.offsets[bounds])
