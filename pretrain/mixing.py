"""Shuffling the rows of a chunk so that every stretch of them holds its mixture of sources."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from numerologic_core.artifacts.dataset import Dataset, Shard, index_path

_FILE_GROUPS = 32  # A source's files count as so many kinds of text, by the order of their names.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def is_mixed(dataset: Dataset) -> bool:
    """Say whether a dataset's chunks hold several sources or files side by side."""
    return sum(source.files for source in dataset.manifest.sources) > 1


def row_kinds(dataset: Dataset, shard: Shard, arm: str) -> NDArray[np.int64]:
    """Return some numbers for each row of a shard, which sort rows of like text together.

    Arms that are matched on tokens read their rows in one order, so all of them have a say, but
    for those that were added later.
    """
    index = dataset.read_table(index_path(shard.name))
    arms = dataset.manifest.original_arms if dataset.manifest.match == "tokens" else [arm]
    edges = dataset.manifest.seq_len * np.arange(sum(shard.unit_rows[arm]) + 1)
    by_arm = [_describe_rows(index, each, edges) for each in arms]
    return np.stack([trait for traits in zip(*by_arm, strict=True) for trait in traits], axis=1)


def _describe_rows(index: pa.Table, arm: str, edges: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Return each row's main source, the quarters of the row that it fills, and its file group."""
    starts, tokens = index[f"{arm}_start"].to_numpy(), index[f"{arm}_tokens"].to_numpy()
    held = tokens > 0
    index, starts, tokens = index.filter(pa.array(held)), starts[held], tokens[held]
    source = index["source"].to_numpy() if "source" in index.schema.names else np.zeros_like(starts)
    seq_len = edges[1]
    at_edge = np.searchsorted(starts, edges, side="right") - 1

    def in_each_row(own: NDArray[np.int64]) -> NDArray[np.int64]:
        before = np.cumsum(own) - own
        return np.diff(before[at_edge] + np.minimum(edges - starts[at_edge], own[at_edge]))

    by_source = np.array([in_each_row(tokens * (source == n)) for n in range(source.max() + 1)])
    names, file = np.unique(index["file"].to_numpy(), return_inverse=True)
    at_middle = np.searchsorted(starts, edges[:-1] + seq_len // 2, side="right") - 1
    group = file[at_middle] * _FILE_GROUPS // len(names)
    quarter = np.minimum(4 * by_source.max(0) // seq_len, 3)
    return [by_source.argmax(0), quarter, group]


def spread(kinds: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a random order of the rows in which every kind comes at an even rate.

    The rows are sorted by kind, and then visited in strides of the golden ratio.
    """
    by_kind = np.lexsort((rng.random(len(kinds)), *kinds.T[::-1]))
    points = (rng.random() + _GOLDEN_RATIO * np.arange(len(kinds))) % 1
    return by_kind[np.argsort(np.argsort(points))]
