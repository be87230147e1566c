"""Matching the arms of one chunk, and laying their ids out in rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from pipeline.settings import BuildSettings
from pipeline.sources.ragged import Indices, Ragged


def row_schema(dtype: DTypeLike, seq_len: int, *, padded: bool) -> pa.Schema:
    """Return the schema of a shard's rows. Padded rows have a loss mask."""
    fields = {"input_ids": pa.list_(pa.from_numpy_dtype(dtype), seq_len)}
    return pa.schema(fields | {"loss_mask": pa.list_(pa.bool_(), seq_len)} if padded else fields)


def _rows(values: NDArray[Any], mask: NDArray[np.bool_] | None, seq_len: int) -> pa.RecordBatch:
    columns = [values] if mask is None else [values, mask]
    return pa.record_batch(
        [pa.FixedSizeListArray.from_arrays(pa.array(column), seq_len) for column in columns],
        schema=row_schema(values.dtype, seq_len, padded=mask is not None),
    )


@dataclass(frozen=True)
class Packed:
    """One arm's documents, laid out in rows."""

    ids: Ragged
    rows: pa.RecordBatch
    starts: Indices  # Where each document starts, in tokens from the start of the rows.
    kept: Indices  # How many of each document's ids are in the rows.


def end_to_end(ids: Ragged, tokens: int, seq_len: int, pad_id: int | None) -> Packed:
    """Cut the first `tokens` ids into rows. With a `pad_id`, the last row is filled up."""
    values, mask = ids.values[:tokens], None
    if pad_id is not None:
        values = np.pad(values, (0, -tokens % seq_len), constant_values=pad_id)
        mask = np.arange(len(values)) < tokens
    bounds = np.minimum(ids.offsets, tokens)
    return Packed(ids, _rows(values, mask, seq_len), bounds[:-1], np.diff(bounds))


def one_per_row(ids: Ragged, loss_from: Indices, seq_len: int, pad_id: int) -> Packed:
    """Give each document a padded row, in which the loss counts from the index `loss_from` on."""
    real = np.arange(seq_len) < ids.lengths[:, None]
    grid = np.full(real.shape, pad_id, ids.values.dtype)
    grid[real] = ids.values
    mask = real & (np.arange(seq_len) >= loss_from[:, None])
    rows = _rows(grid.ravel(), mask.ravel(), seq_len)
    return Packed(ids, rows, seq_len * np.arange(len(ids)), ids.lengths)


def match(
    arms: dict[str, Ragged], settings: BuildSettings, pad_id: int, limit: int | None
) -> dict[str, Packed]:
    """Pack the arms of a chunk, with at most `limit` tokens in the first.

    Matched on tokens, each arm gets as many full rows as the shortest one fills: of 250 and 300
    ids, two rows of 100 each. Matched on documents, each gets the same whole documents.
    """
    seq_len = settings.seq_len
    if settings.match == "documents":
        first = arms[settings.formats[0]]
        count = len(first) if limit is None else int(first.row_of(limit))
        return {
            arm: end_to_end(ids, int(ids.offsets[count]), seq_len, pad_id)
            for arm, ids in arms.items()
        }
    tokens = min(len(ids.values) for ids in arms.values())
    tokens = tokens if limit is None else min(tokens, limit)
    tokens -= tokens % seq_len
    return {arm: end_to_end(ids, tokens, seq_len, None) for arm, ids in arms.items()}
