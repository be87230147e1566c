"""Turning shards into a finished dataset: the held-out split, the card and the manifest."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from numerologic_core import console
from numerologic_core.artifacts import dataset
from numerologic_core.artifacts.checksums import FileRecord
from numerologic_core.artifacts.dataset import Arm, Benchmark, DatasetManifest, shard_path
from numerologic_core.artifacts.folders import CARD, MANIFEST, PLAN, read_record, versions
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder, partial_of
from numerologic_core.formats import stored_format
from pipeline.settings import BuildSettings
from pipeline.sources.files.listing import Listing
from pipeline.sources.ragged import Ragged
from pipeline.tokenization.encoder import Encoder
from pipeline.tokenization.prepared import fingerprints
from pipeline.writing import card, packing, provenance
from pipeline.writing.counts import LISTED, add, add_corpora
from pipeline.writing.datasets_files import VALIDATION_SHARD, datasets_files
from pipeline.writing.shards import ShardRecord, recorded

KIND = "dataset"
SAMPLING = "sampling"  # A plan without this key is built in the order of version 0.1.0.
EXTENDS = "extends"  # Only the plan of a dataset that adds arms to another has this key.
WORK = "work"  # The subfolder for what only an unfinished dataset needs.


def planned_formats(formats: Sequence[str], folder: Folder) -> dict[str, Any]:
    """Return the entry of a folder's plan that holds its formats' fingerprints.

    A format that has been edited since the folder was begun is refused. A plan of version 0.1.0
    has no such entry, and must not gain one, since its shard records hold a checksum of it.
    """
    plan = read_record(folder, PLAN)
    if plan is None:
        return {"format_fingerprints": fingerprints(formats)}
    stored = plan.get("settings", {}).get("format_fingerprints", {})
    for name in formats:
        stored_format(name, stored.get(name), folder)
    return {"format_fingerprints": stored} if stored else {}


def finalize(
    output: Output,
    settings: BuildSettings,
    encoder: Encoder,
    prepared: Folder,
    listings: Sequence[Listing],
    records: list[ShardRecord],
    held_out: pa.Table,
    other_tables: Mapping[str, pa.Table] = {},
    benchmarks: Sequence[Benchmark] = (),
) -> DatasetManifest:
    """Write everything but the training shards, and the manifest last."""
    folder, used = output.folder, [record for record in records if record.tokens]
    files = {name: file for record in used for name, file in record.files.items()}

    _note_fallbacks(records, encoder.spec.backend)

    def write(name: str, content: bytes | str) -> None:
        with recorded(folder, name, files) as sink:
            sink.write(content.encode() if isinstance(content, str) else content)

    for name in prepared.sizes("tokenizers"):
        write(name, prepared.read(name))
    for name, table in {dataset.VALIDATION_TEXT: held_out, **other_tables}.items():
        with recorded(folder, name, files) as sink:
            pq.write_table(table, sink)
    validation_rows = _write_validation(folder, settings, encoder, held_out, files)
    shards = [record.shard.name for record in used]
    for name, content in datasets_files(settings, encoder.dtype, shards, validation_rows, files):
        write(name, json.dumps(content, indent=1) + "\n")

    manifest = DatasetManifest(
        versions=versions("apache-beam", "pyarrow", "tokenizers", "transformers", "gigatoken"),
        source=provenance.whole_source(listings, records),
        tokenizer=settings.tokenizer,
        tokenizer_sha256=encoder.spec.fingerprint,
        bos_id=encoder.spec.bos_id,
        eos_id=encoder.spec.eos_id,
        seq_len=settings.seq_len,
        match=settings.match,
        seed=settings.seed,
        validation_documents=len(held_out),
        arms={arm: add(Arm, (record.arms[arm] for record in records)) for arm in settings.formats},
        format_fingerprints=encoder.spec.formats,
        corpus=add_corpora(record.corpus for record in records),
        sources=provenance.sources(settings, listings, records) if SAMPLING in output.plan else [],
        benchmarks=provenance.benchmarks(benchmarks, records),
        hits=[hit for record in records for hit in record.hits][:LISTED],
        shards=[record.shard for record in used],
        extends=output.plan.get(EXTENDS),
        files=dict(sorted(files.items())),
    )
    output.finish(manifest, {CARD: card.render(manifest, settings)})
    for remark in card.unmatched_controls(manifest):
        console.note(remark)
    return manifest


def _note_fallbacks(records: list[ShardRecord], backend: str) -> None:
    if chunks := sum(record.fell_back for record in records):
        causes = [record.fallback_cause for record in records if record.fallback_cause]
        cause = causes[0] if causes else "failed its check"
        console.note(f"Chunks that fell back to `tokenizers`: {chunks:,}. {backend} {cause}.")


def _write_validation(
    folder: Folder,
    settings: BuildSettings,
    encoder: Encoder,
    held_out: pa.Table,
    files: dict[str, FileRecord],
) -> dict[str, int]:
    """Write each arm's validation split, and return how many rows each has."""
    counts = {}
    texts = Ragged.of_texts(held_out["text"].to_pylist())
    cuts = np.flatnonzero(np.diff(texts.offsets[:-1] // settings.unit_bytes)) + 1
    encoded = [encoder.encode(texts.take(rows)) for rows in np.split(np.arange(len(texts)), cuts)]
    for arm in settings.formats:
        ids = Ragged.join(*(chunk.ids[arm] for chunk in encoded))
        # `load_dataset` needs the columns of the training rows, which may have no loss mask.
        padded = settings.match == "documents"
        tokens = len(ids.values) - (0 if padded else len(ids.values) % settings.seq_len)
        pad_id = encoder.spec.eos_id if padded else None
        rows = packing.end_to_end(ids, tokens, settings.seq_len, pad_id).rows
        counts[arm] = len(rows)
        with (
            recorded(folder, shard_path(arm, VALIDATION_SHARD, "validation"), files) as sink,
            pa.ipc.new_stream(sink, rows.schema) as writer,
        ):
            writer.write_batch(rows)
    return counts


def clean_up(folder: Folder, settings: BuildSettings, manifest: DatasetManifest | None) -> None:
    """Delete surplus shards and the shard records, or without a manifest all that was built."""
    if manifest and not folder.exists(WORK):
        return
    shards = ("index/shard-", *(f"{arm}/train/shard-" for arm in settings.formats))
    kept = manifest.files if manifest else {}
    unlisted = [name for name in folder.sizes() if name not in kept]
    folder.remove(*(name for name in unlisted if partial_of(name) or name.startswith(shards)))
    folder.remove(WORK)
    if manifest is None and not folder.exists(MANIFEST):
        folder.remove("index", *settings.formats, PLAN)
