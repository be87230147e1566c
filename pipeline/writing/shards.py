"""Building one shard: its units go into an Arrow file for each arm, an index and a receipt."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from numerologic_core.artifacts.dataset import (
    Arm,
    Corpus,
    FileRecord,
    Shard,
    index_path,
    shard_path,
)
from numerologic_core.artifacts.storage import Folder
from pipeline.settings import BuildSettings
from pipeline.sources.chunks import START, Place, Unit
from pipeline.tokenization.encoder import Encoded, Encoder
from pipeline.writing import packing

_DAMAGE_LISTED = 1000
MANY_DIGITS = 21  # Numbers of this length or more are counted together.


class Receipt(BaseModel):
    """What a finished shard holds. Written last, so it vouches for the shard's files."""

    key: str  # Of everything that the shard's bytes depend on.
    shard: Shard
    arms: dict[str, Arm]
    corpus: Corpus
    files: dict[str, FileRecord]
    text_sha256: str
    end: Place
    last: bool
    fell_back: int  # Units on which the fast back end failed its check.

    @property
    def tokens(self) -> int:
        """What the shard gives towards the budget."""
        return next(iter(self.arms.values())).tokens


class _Hashing(io.RawIOBase):
    def __init__(self, stream: IO[bytes]):
        self.stream, self.digest, self.size = stream, hashlib.sha256(), 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        self.digest.update(data)
        self.stream.write(data)
        self.size += len(data)
        return len(data)


@contextmanager
def recorded(folder: Folder, name: str, files: dict[str, FileRecord]) -> Iterator[io.RawIOBase]:
    """Write a file atomically, and enter its size and checksum in `files`."""
    with folder.create(name) as stream:
        hashing = _Hashing(stream)
        yield hashing
    files[name] = FileRecord(bytes=hashing.size, sha256=hashing.digest.hexdigest())


def add_arms(arms: Iterable[Arm]) -> Arm:
    arms = list(arms)
    return Arm(**{field: sum(getattr(arm, field) for arm in arms) for field in Arm.model_fields})


def add_corpora(corpora: Iterable[Corpus]) -> Corpus:
    corpora = list(corpora)
    digits = sum((Counter(corpus.numbers_by_digits) for corpus in corpora), Counter[int]())
    left_out = sum((Counter(corpus.left_out) for corpus in corpora), Counter[str]())
    return Corpus(
        documents=sum(corpus.documents for corpus in corpora),
        source_bytes=sum(corpus.source_bytes for corpus in corpora),
        numbers_by_digits=dict(sorted(digits.items())),
        left_out=dict(sorted(left_out.items())),
        damaged_count=sum(corpus.damaged_count for corpus in corpora),
        damaged=[message for corpus in corpora for message in corpus.damaged][:_DAMAGE_LISTED],
    )


def build_shard(
    units: Iterable[tuple[Unit, Encoded]],
    *,
    folder: Folder,
    name: str,
    key: str,
    settings: BuildSettings,
    encoder: Encoder,
    limit: int | None = None,
) -> Receipt:
    """Match and write some units, stopping at `limit` tokens."""
    seq_len, padded = settings.seq_len, settings.match == "documents"
    schema = packing.row_schema(encoder.dtype, seq_len, padded=padded)
    files: dict[str, FileRecord] = {}
    counts: dict[str, list[Arm]] = {arm: [] for arm in settings.formats}
    corpora, index, text = [], [], hashlib.sha256()
    end, last, fell_back = START, True, 0
    with ExitStack() as stack:
        writers = {}
        for arm in settings.formats:
            sink = stack.enter_context(recorded(folder, shard_path(arm, name), files))
            writers[arm] = stack.enter_context(pa.ipc.new_stream(sink, schema))
        for unit, encoded in units:
            if padded:
                packed = packing.match_documents(encoded.ids, limit)
            else:
                packed = packing.match_tokens(encoded.ids, seq_len, limit)
            numbers = np.bincount(encoded.number_document, minlength=len(unit.texts))
            first = packed[settings.formats[0]]
            if first.tokens:
                starts = {arm: seq_len * sum(c.rows for c in counts[arm]) for arm in packed}
                index.append(_index(unit, packed, starts))
            for arm, content in packed.items():
                rows = content.rows(seq_len, encoder.spec.eos_id if padded else None)
                if len(rows):
                    writers[arm].write_batch(rows)
                counts[arm].append(_count(unit, content, len(rows), numbers))
            corpora.append(_describe(unit, encoded))
            text.update(unit.hashes.tobytes())
            end, last, fell_back = unit.end, unit.last, fell_back + encoded.fell_back
            if limit is not None:
                limit -= first.tokens
                if not limit or (padded and first.tokens < len(first.ids.values)):
                    break
    if index:
        with recorded(folder, index_path(name), files) as sink:
            pq.write_table(pa.concat_tables(index), sink, use_dictionary=["file"])
    unit_rows = {arm: [count.rows for count in counts[arm] if count.rows] for arm in counts}
    return Receipt(
        key=key,
        shard=Shard(name=name, documents=sum(map(len, index)), unit_rows=unit_rows),
        arms={arm: add_arms(counts[arm]) for arm in counts},
        corpus=add_corpora(corpora),
        files=files,
        text_sha256=text.hexdigest(),
        end=end,
        last=last,
        fell_back=fell_back,
    )


def _count(unit: Unit, packed: packing.Packed, rows: int, numbers: Any) -> Arm:
    share = packed.kept / packed.ids.lengths
    return Arm(
        rows=rows,
        tokens=packed.tokens,
        documents=int(np.count_nonzero(share)),
        source_bytes=int(np.rint(share * unit.texts.lengths).sum()),
        numbers=int(np.rint(share * numbers).sum()),
        read_tokens=len(packed.ids.values),
    )


def count_digits(encoded: Encoded) -> dict[int, int]:
    """How many numbers there are of each length."""
    by_digits = np.bincount(np.minimum(encoded.number_digits, MANY_DIGITS))
    return {digits: int(n) for digits, n in enumerate(by_digits) if n}


def _describe(unit: Unit, encoded: Encoded) -> Corpus:
    return Corpus(
        documents=len(unit.texts),
        source_bytes=len(unit.texts.values),
        numbers_by_digits=count_digits(encoded),
        left_out=unit.left_out,
        damaged_count=len(unit.damaged),
        damaged=unit.damaged,
    )


def _index(unit: Unit, packed: dict[str, packing.Packed], starts: dict[str, int]) -> pa.Table:
    """A row for each document that some arm holds. Places count tokens from the shard's start."""
    columns = {
        "file": unit.files,
        "row": unit.rows,
        "bytes": unit.texts.lengths,
        "hash": unit.hashes,
    }
    for arm, content in packed.items():
        columns[f"{arm}_start"] = starts[arm] + np.minimum(content.ids.offsets[:-1], content.tokens)
        columns[f"{arm}_tokens"] = content.kept
    return pa.table(columns)[: max(np.count_nonzero(content.kept) for content in packed.values())]
