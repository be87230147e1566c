"""A dataset folder of generated problems: the same problems in the same rows of every arm."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from numerologic_core import console
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import (
    Arm,
    Corpus,
    DatasetManifest,
    FileRecord,
    Shard,
    Source,
    index_path,
    shard_path,
)
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.problems.problem import TESTS, Draw, Problem
from numerologic_core.tokenization.codec import Codec
from pipeline.curation import validation
from pipeline.inputs import KIND
from pipeline.ragged import Indices, Ragged
from pipeline.settings import BuildSettings
from pipeline.sources.chunks import START, content_hashes
from pipeline.tokenization.encoder import Encoder
from pipeline.tokenization.prepared import prepare
from pipeline.writing import card, packing
from pipeline.writing import finalize as commit
from pipeline.writing.shards import Receipt, count_digits, recorded

_UNIT_PROBLEMS = 20_000
_VALIDATION_PROBLEMS = 256


@dataclass(frozen=True)
class Layout:
    """How problems become rows. Each has its own, so that it stands where a test does."""

    tokenizer: str
    formats: tuple[str, ...]
    context: int  # The longest row that the model reads.
    targets_only: bool = False  # Whether the loss leaves out the prompts.


@dataclass(frozen=True)
class _Unit:
    ids: dict[str, Ragged]
    prompt_lengths: dict[str, Indices]
    index: pa.Table
    corpus: Corpus


def _texts(texts: Iterable[str]) -> Ragged:
    return Ragged.of_bytes([text.encode() for text in texts])


def _cut_after_prompts(
    whole: Ragged, prompts: Ragged, problems: Sequence[Problem], codec: Codec
) -> Ragged:
    """Where a token spans a prompt's end, such as GPT-2's `=-`, cut it as a test's prompt does."""
    places = np.repeat(whole.offsets[:-1] - prompts.offsets[:-1], prompts.lengths)
    places += np.arange(len(places))
    differs = whole.values.take(places, mode="clip") != prompts.values
    differs[prompts.offsets[1:] - 1] = False  # The prompt's own EOS.
    rows = np.unique(prompts.row_of(np.flatnonzero(differs)))
    cut = [codec.encode_cut(problems[row].prompt, problems[row].target) for row in rows]
    framed = [[*codec.prefix, *ids, codec.eos_id] for ids in cut]
    return whole.replace(rows, Ragged.of(framed, whole.values.dtype)) if cut else whole


def _encode(problems: Sequence[Problem], first: int, encoder: Encoder) -> _Unit:
    texts = _texts(problem.prompt + problem.target for problem in problems)
    whole = encoder.encode(texts, parallel=True)
    prompts = encoder.encode(_texts(problem.prompt for problem in problems), parallel=True).ids
    index = {
        "file": pa.array([problem.task for problem in problems]).dictionary_encode(),
        "row": np.arange(first, first + len(problems)),
        "bytes": texts.lengths,
        "hash": content_hashes(texts),
    }
    return _Unit(
        {
            arm: _cut_after_prompts(whole.ids[arm], prompts[arm], problems, codec)
            for arm, codec in encoder.codecs.items()
        },
        {arm: ids.lengths - 1 for arm, ids in prompts.items()},
        pa.table(index),
        Corpus(
            documents=len(texts),
            source_bytes=len(texts.values),
            numbers_by_digits=count_digits(whole),
        ),
    )


def _longest_row(unit: _Unit, context: int) -> int:
    longest = {arm: int(ids.lengths.max()) for arm, ids in unit.ids.items()}
    arm = max(longest, key=longest.__getitem__)
    if longest[arm] > context:
        raise UsageError(
            f"A problem takes {longest[arm]:,} tokens in the {arm} format, and the context holds "
            f"{context:,}. Use fewer digits or a longer context."
        )
    return longest[arm]


def _write_unit(
    unit: _Unit, name: str, folder: Folder, layout: Layout, seq_len: int, pad_id: int
) -> Receipt:
    files: dict[str, FileRecord] = {}
    arms, index = {}, unit.index
    for arm, ids in unit.ids.items():
        lengths = ids.lengths
        real = np.arange(seq_len) < lengths[:, None]
        grid, mask = np.full(real.shape, pad_id, ids.values.dtype), real.copy()
        grid[real] = ids.values
        if layout.targets_only:
            begins = ids.offsets[:-1] + unit.prompt_lengths[arm]
            mask[real] = np.arange(len(ids.values)) >= np.repeat(begins, ids.lengths)
        batch = packing.rows_of(grid.ravel(), mask.ravel(), seq_len)
        with (
            recorded(folder, shard_path(arm, name), files) as sink,
            pa.ipc.new_stream(sink, batch.schema) as writer,
        ):
            writer.write_batch(batch)
        starts = seq_len * np.arange(len(ids))
        index = index.append_column(f"{arm}_start", [starts])
        index = index.append_column(f"{arm}_tokens", [ids.lengths])
        arms[arm] = Arm(
            rows=len(lengths),
            tokens=len(ids.values),
            documents=len(ids),
            source_bytes=unit.corpus.source_bytes,
            numbers=sum(unit.corpus.numbers_by_digits.values()),
            read_tokens=len(ids.values),
        )
    with recorded(folder, index_path(name), files) as sink:
        pq.write_table(index.set_column(0, "file", index["file"].cast(pa.string())), sink)
    return Receipt(
        key="",
        shard=Shard(name=name, documents=len(index), unit_rows={a: [arms[a].rows] for a in arms}),
        arms=arms,
        corpus=unit.corpus,
        files=files,
        text_sha256=hashlib.sha256(index["hash"].to_numpy().tobytes()).hexdigest(),
        end=START,
        last=True,
        fell_back=0,
    )


def _held_out(tests: Sequence[Problem]) -> pa.Table:
    """Some unseen tests, spread over the tasks, as the dataset's held-out documents."""
    unseen = [row for row, problem in enumerate(tests) if not problem.seen]
    rows = unseen[:: max(1, len(unseen) // _VALIDATION_PROBLEMS)][:_VALIDATION_PROBLEMS]
    texts = [tests[row].prompt + tests[row].target for row in rows]
    columns = [texts, [tests[row].task for row in rows], rows, content_hashes(_texts(texts))]
    return pa.table(columns, schema=validation.SCHEMA)


def build_problems(
    draw: Draw,
    settings: Mapping[str, Any],
    layout: Layout,
    out: str | Path,
) -> DatasetManifest:
    """Write the dataset of `draw`'s training problems and tests, unless `out` already has it.

    `settings` must hold all that decides what `draw` gives, with a `seed`.
    """
    folder, prepared = Folder.at(out), prepare(layout.tokenizer, layout.formats)
    spec, codecs, backend_files = Encoder.read(prepared)
    plan = {
        "problems": settings,
        "tokenizer": spec.fingerprint,
        "formats": layout.formats,
        "targets_only": layout.targets_only,
    }
    if folders.check(folder, KIND, plan):
        return DatasetManifest.read(folder)
    encoder = Encoder(spec, codecs, backend_files)
    encoder.bytes_per_backend = 2**24  # Nearly every number here is a new word.

    # All is encoded before anything is written, since the rows are as long as the longest.
    training, tests = draw()
    _longest_row(_encode(tests, 0, encoder), layout.context)
    units: list[_Unit] = []
    problems, seq_len = iter(training), 0
    while part := list(islice(problems, _UNIT_PROBLEMS)):
        units.append(_encode(part, _UNIT_PROBLEMS * len(units), encoder))
        seq_len = max(seq_len, _longest_row(units[-1], layout.context))

    with folders.claim(folder, KIND, plan) as finished:
        if finished:
            return DatasetManifest.read(folder)
        receipts = [
            _write_unit(unit, f"shard-{number:06}", folder, layout, seq_len, spec.eos_id)
            for number, unit in enumerate(units)
        ]
        files: dict[str, FileRecord] = {}
        with recorded(folder, TESTS, files) as sink:
            pq.write_table(pa.Table.from_pylist([test._asdict() for test in tests]), sink)
        described = BuildSettings.model_construct(
            source="generated problems",
            tokenizer=layout.tokenizer,
            tokens="all",
            formats=layout.formats,
            seq_len=seq_len,
            match="documents",
            seed=settings["seed"],
            validation_docs=len(held_out := _held_out(tests)),
        )
        source = Source(
            location=described.source,
            files=0,
            listing_sha256=hashlib.sha256(json.dumps(settings).encode()).hexdigest(),
            text_sha256=commit.text_sha256(receipts),
        )
        manifest = commit.finish(
            folder, described, encoder, prepared, source, receipts, held_out, files
        )
    for remark in card.twin_arms(manifest):
        console.note(remark)
    return manifest
