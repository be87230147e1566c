"""The dataset folder: its manifest, and reading its rows chunk by chunk."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from numerologic_core.artifacts.folders import Manifest
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError, did_you_mean
from numerologic_core.formats import Format, stored_format

VALIDATION_TEXT = "validation.parquet"


class Shard(BaseModel):
    """One Arrow file in each arm. A chunk is one record batch of it."""

    name: str
    documents: int  # The rows of its index.
    unit_rows: dict[str, list[int]]  # For each arm, the rows of each chunk.


class Arm(BaseModel):
    """The training split of one format. The document that ends a chunk counts pro rata."""

    rows: int = 0
    tokens: int = 0  # Without padding.
    documents: int = 0
    source_bytes: int = 0
    numbers: int = 0
    read_tokens: int = 0  # All documents of the chunks, before the tails were dropped.


class Corpus(BaseModel):
    """Everything that was read for the training split, dropped tails included."""

    documents: int = 0
    source_bytes: int = 0
    numbers_by_digits: dict[int, int] = {}
    left_out: dict[str, int] = {}
    damaged_count: int = 0
    damaged: list[str] = []  # The first thousand.
    # For some number densities: the documents that are at least as dense, their bytes and numbers.
    by_density: dict[int, tuple[int, int, int]] = {}


class Source(BaseModel):
    """Where the text of a dataset came from."""

    location: str
    revision: str | None = None
    licence: str | None = None
    files: int
    listing_sha256: str
    text_sha256: str  # Of the checksums of the text that each shard was built from.


class SourceCounts(BaseModel):
    """What became of the documents that were read from one source for the training split."""

    read: int = 0
    read_bytes: int = 0
    filtered: int = 0
    contaminated: int = 0
    kept: int = 0  # Those that the first arm holds,
    tokens: int = 0  # and its tokens of them.


class MixedSource(BaseModel):
    """One of a dataset's sources, and what it gave."""

    name: str
    location: str
    revision: str | None
    licence: str | None
    files: int
    listing_sha256: str
    asked_share: float | None  # None where the sources are drawn by size.
    counts: SourceCounts


class Benchmark(BaseModel):
    """A set of questions that was kept out of a dataset."""

    name: str
    questions: int
    unsearched: int  # Those that are too short, or made only of stock phrases.
    sha256: str
    hits: int = 0  # The documents that were dropped for it.


class Hit(BaseModel):
    """A document that was dropped, and a question with which it shares some words."""

    source: int
    file: str
    row: int
    benchmark: str
    label: str  # Says where the question is in its benchmark.
    question: str
    words: str


class Extended(BaseModel):
    """The dataset to which another adds arms. Both hold the same rows in the arms they share."""

    identity: str
    arms: list[str]


class DatasetManifest(Manifest):
    """Describes a finished dataset: its source, its tokenizer, its arms and its files."""

    kind: str = "dataset"
    source: Source
    tokenizer: str
    tokenizer_sha256: str  # `tokenizer.fingerprint`, before any marker is added.
    bos_id: int | None
    eos_id: int
    seq_len: int
    match: Literal["tokens", "documents"]
    seed: int
    validation_documents: int
    arms: dict[str, Arm]
    format_fingerprints: dict[str, str] = {}  # Of each arm. Version 0.1.0 did not record them.
    corpus: Corpus
    # Generated problems and datasets that version 0.1.0 began have none of the next three.
    sources: list[MixedSource] = []
    benchmarks: list[Benchmark] = []
    hits: list[Hit] = []  # The first thousand.
    shards: list[Shard]
    extends: Extended | None = Field(default=None, exclude_if=lambda extends: extends is None)

    @property
    def original_arms(self) -> list[str]:
        """The arms that the dataset had before any were added."""
        return self.extends.arms if self.extends else list(self.arms)

    @property
    def each_source(self) -> list[MixedSource] | list[Source]:
        """The record of each source, also in a dataset that has no `sources`."""
        return self.sources if self.sources else [self.source]

    @property
    def identity(self) -> str:
        """A checksum of the rows of every arm, which does not change when the folder moves.

        A dataset that adds arms to another has that one's identity.
        """
        if self.extends:
            return self.extends.identity
        rows = sorted(
            (name, file.sha256) for name, file in self.files.items() if name.endswith(".arrow")
        )
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def shard_path(arm: str, name: str, split: str = "train") -> str:
    return f"{arm}/{split}/{name}.arrow"


def index_path(name: str) -> str:
    return f"index/{name}.parquet"


@dataclass(frozen=True)
class Rows:
    """Rows of ids, shaped (rows, seq_len). `loss_mask` is None where every token counts."""

    input_ids: NDArray[np.integer]
    loss_mask: NDArray[np.bool_] | None

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each row's tokens before its padding. A prompt is masked too, but never ends a row."""
        rows, seq_len = self.input_ids.shape
        if self.loss_mask is None:
            return np.full(rows, seq_len)
        return np.asarray(seq_len - self.loss_mask[:, ::-1].argmax(1))

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Rows":
        """Read the rows of an Arrow record batch."""

        def grid(name: str) -> NDArray[Any]:
            values = batch[name].flatten().to_numpy(zero_copy_only=False)
            return values.reshape(batch.num_rows, batch[name].type.list_size)

        masked = "loss_mask" in batch.schema.names
        return cls(grid("input_ids"), grid("loss_mask") if masked else None)


class Dataset:
    """A finished dataset folder, local or remote."""

    def __init__(self, location: AnyPath):
        self.folder = Folder.at(location)
        self.manifest = DatasetManifest.read(self.folder)

    def check_arm(self, arm: str) -> None:
        """Refuse an arm that the dataset lacks."""
        if arm not in self.manifest.arms:
            raise UsageError(
                f"{self.folder} has no arm {arm!r}.{did_you_mean(arm, self.manifest.arms)} "
                f"It has: {', '.join(self.manifest.arms)}."
            )

    def format(self, arm: str) -> Format:
        """Return the arm's number format, refused if it has been edited since the build."""
        self.check_arm(arm)
        return stored_format(arm, self.manifest.format_fingerprints.get(arm), self.folder)

    def chunk_rows(self, arm: str) -> list[int]:
        """Return how many rows each chunk has, in the order that all arms share."""
        return [rows for shard in self.manifest.shards for rows in shard.unit_rows[arm]]

    def chunks(self, arm: str, start: int = 0) -> Iterator[Rows]:
        """Yield the training rows from chunk `start` on. Shards before it are not read."""
        for shard in self.manifest.shards:
            count = len(shard.unit_rows[arm])
            if start < count:
                yield from self.read_shard(shard_path(arm, shard.name))[start:]
            start = max(0, start - count)

    def read_shard(self, name: str) -> list[Rows]:
        """Read and check the chunks of one Arrow file. A local file is memory-mapped."""
        return [Rows.of(batch) for batch in pa.ipc.open_stream(self.read_checked(name))]

    def read_checked(self, name: str) -> pa.Buffer:
        """Read one file of the dataset, and refuse it unless it is as the manifest recorded it."""
        return self.manifest.read_file(self.folder, name)

    def read_table(self, name: str) -> pa.Table:
        """Read and check one of the dataset's Parquet files."""
        return self.manifest.read_table(self.folder, name)

    def validation_sources(self) -> list[str]:
        """Return the name of each held-out document's source, or none if there is one source."""
        table = self.read_table(VALIDATION_TEXT)
        return list(table["source"].to_pylist()) if "source" in table.schema.names else []

    def validation_texts(self) -> list[str]:
        """Return the held-out documents, as source text."""
        return list(self.read_table(VALIDATION_TEXT)["text"].to_pylist())

    def copy_tokenizer(self, arm: str, to: Path) -> None:
        """Put the arm's tokenizer files in a local folder, where `AutoTokenizer` can open them."""
        prefix = f"tokenizers/{arm}/"
        for name in self.manifest.files:
            if name.startswith(prefix):
                Folder.at(to).write(name.removeprefix(prefix), self.read_checked(name).to_pybytes())
