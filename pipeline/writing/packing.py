"""Matching one unit's arms, and cutting them into rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from pipeline.ragged import Indices, Ragged


def row_schema(dtype: DTypeLike, seq_len: int, *, padded: bool) -> pa.Schema:
    fields = {"input_ids": pa.list_(pa.from_numpy_dtype(dtype), seq_len)}
    return pa.schema(fields | {"loss_mask": pa.list_(pa.bool_(), seq_len)} if padded else fields)


def rows_of(values: NDArray[Any], mask: NDArray[np.bool_] | None, seq_len: int) -> pa.RecordBatch:
    """Flat ids, and their loss mask if they have one, cut into rows."""
    columns = [values] if mask is None else [values, mask]
    return pa.record_batch(
        [pa.FixedSizeListArray.from_arrays(pa.array(column), seq_len) for column in columns],
        schema=row_schema(values.dtype, seq_len, padded=mask is not None),
    )


@dataclass(frozen=True)
class Packed:
    """The first `tokens` ids of one arm's documents."""

    ids: Ragged
    tokens: int

    @property
    def kept(self) -> Indices:
        """How many of each document's ids are in the rows."""
        return np.diff(np.minimum(self.ids.offsets, self.tokens))

    def rows(self, seq_len: int, pad_id: int | None) -> pa.RecordBatch:
        """The rows. With a `pad_id`, the last is filled up and every row has a loss mask."""
        values = self.ids.values[: self.tokens]
        if pad_id is None:
            return rows_of(values, None, seq_len)
        values = np.pad(values, (0, -self.tokens % seq_len), constant_values=pad_id)
        return rows_of(values, np.arange(len(values)) < self.tokens, seq_len)


def match_tokens(arms: dict[str, Ragged], seq_len: int, limit: int | None) -> dict[str, Packed]:
    """As many full rows as the shortest arm fills, and at most `limit` tokens."""
    tokens = min(len(ids.values) for ids in arms.values())
    tokens = tokens if limit is None else min(tokens, limit)
    return {name: Packed(ids, tokens - tokens % seq_len) for name, ids in arms.items()}


def match_documents(arms: dict[str, Ragged], limit: int | None) -> dict[str, Packed]:
    """The same whole documents in every arm: as many as the first arm fits in `limit` tokens."""
    first = next(iter(arms.values()))
    count = len(first) if limit is None else int(first.row_of(limit))
    return {name: Packed(ids, int(ids.offsets[count])) for name, ids in arms.items()}
