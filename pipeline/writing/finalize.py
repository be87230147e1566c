"""Turning built shards into a finished dataset: the trim, the held-out split and the manifest."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from numerologic_core.artifacts.dataset import (
    VALIDATION_TEXT,
    DatasetManifest,
    FileRecord,
    Source,
    shard_path,
)
from numerologic_core.artifacts.folders import MANIFEST, PLAN, versions
from numerologic_core.artifacts.storage import Folder, partial_of
from numerologic_core.errors import UsageError
from pipeline.curation import validation
from pipeline.job.plan import Survey
from pipeline.job.worker import ENCODERS, WORK, Job, build_shards
from pipeline.ragged import Ragged
from pipeline.settings import REFINEDWEB, BuildSettings
from pipeline.sources.chunks import damage_error
from pipeline.sources.listing import Listing
from pipeline.tokenization.encoder import Encoder
from pipeline.writing import card, packing
from pipeline.writing.shards import Receipt, add_arms, add_corpora, recorded


class Shortfall(UsageError):
    """The source cannot meet this budget."""


def trim(job: Job, survey: Survey) -> list[Receipt]:
    """The receipts that make the dataset, with the last shard rebuilt to end on the budget."""
    settings, budget = job.settings, job.settings.budget
    receipts = [stream.receipts[number] for stream, number in survey.built]
    damaged = [message for receipt in receipts for message in receipt.corpus.damaged]
    if damaged and not job.skip_bad:
        raise damage_error(damaged[0])
    tokens = sum(receipt.tokens for receipt in receipts)
    if tokens < (budget or 1):
        read = min(sum(r.arms[arm].read_tokens for r in receipts) for arm in settings.formats)
        remedy = "Lower --tokens, or use --tokens all." if tokens else "Lower --seq-len."
        raise Shortfall(
            f"The source gives only {tokens:,} tokens in rows of {settings.seq_len:,} "
            f"({read:,} before matching, without the held-out documents)"
            + (f", and {budget:,} were asked for. " if budget else ". ")
            + remedy
        )
    if budget is not None and tokens > budget:
        stream, number = survey.built[-1]
        limit = budget - (tokens - receipts[-1].tokens)
        (receipts[-1],) = build_shards(job, stream.task(number, number + 1), limit)
        if not any(receipt.tokens for receipt in receipts):
            raise Shortfall(f"The first document alone has over {budget:,} tokens. Raise --tokens.")
    return receipts


def text_sha256(receipts: list[Receipt]) -> str:
    return hashlib.sha256("".join(r.text_sha256 for r in receipts).encode()).hexdigest()


def commit(
    job: Job, receipts: list[Receipt], listing: Listing, held_out: pa.Table, prepared: Folder
) -> DatasetManifest:
    """Finish the dataset that a job has built."""
    source = Source(
        location=listing.location,
        revision=listing.revision,
        licence=listing.licence or ("odc-by" if listing.location.startswith(REFINEDWEB) else None),
        files=len(listing.files),
        listing_sha256=listing.sha256,
        text_sha256=text_sha256(receipts),
    )
    folder = Folder(job.folder)
    with ENCODERS.borrow(job) as encoder:
        return finish(folder, job.settings, encoder, prepared, source, receipts, held_out, {})


def finish(
    folder: Folder,
    settings: BuildSettings,
    encoder: Encoder,
    prepared: Folder,
    source: Source,
    receipts: list[Receipt],
    held_out: pa.Table,
    other_files: dict[str, FileRecord],
) -> DatasetManifest:
    """Write everything but the training shards, and the manifest last."""
    used = [receipt for receipt in receipts if receipt.tokens]
    files = other_files | {name: file for receipt in used for name, file in receipt.files.items()}

    def write(name: str, content: bytes | str) -> None:
        with recorded(folder, name, files) as sink:
            sink.write(content.encode() if isinstance(content, str) else content)

    for name in prepared.sizes("tokenizers"):
        write(name, prepared.read(name))
    with recorded(folder, VALIDATION_TEXT, files) as sink:
        pq.write_table(held_out, sink)
    _write_validation(folder, settings, encoder, held_out, files)
    for arm in settings.formats:
        for name, content in _datasets_files(arm, settings, encoder, files, used).items():
            write(name, json.dumps(content, indent=1) + "\n")

    manifest = DatasetManifest(
        versions=versions(
            "apache-beam", "pyarrow", "tokenizers", "transformers", encoder.spec.backend
        ),
        source=source,
        tokenizer=settings.tokenizer,
        tokenizer_sha256=encoder.spec.fingerprint,
        bos_id=encoder.spec.bos_id,
        eos_id=encoder.spec.eos_id,
        seq_len=settings.seq_len,
        match=settings.match,
        seed=settings.seed,
        validation_documents=len(held_out),
        arms={arm: add_arms(receipt.arms[arm] for receipt in receipts) for arm in settings.formats},
        corpus=add_corpora(receipt.corpus for receipt in receipts),
        shards=[receipt.shard for receipt in used],
        files=dict(sorted(files.items())),
    )
    folder.write(card.NAME, card.render(manifest, settings))
    manifest.write(folder)
    return manifest


def _write_validation(
    folder: Folder,
    settings: BuildSettings,
    encoder: Encoder,
    held_out: pa.Table,
    files: dict[str, FileRecord],
) -> None:
    texts = validation.texts_of(held_out)
    units = np.flatnonzero(np.diff(texts.offsets[:-1] // settings.unit_bytes)) + 1
    encoded = [encoder.encode(texts.take(rows)) for rows in np.split(np.arange(len(texts)), units)]
    for arm in settings.formats:
        ids = Ragged.join(*(unit.ids[arm] for unit in encoded))
        packed = packing.Packed(ids, len(ids.values))
        rows = packed.rows(settings.seq_len, encoder.spec.eos_id)
        with (
            recorded(folder, shard_path(arm, "documents", "validation"), files) as sink,
            pa.ipc.new_stream(sink, rows.schema) as writer,
        ):
            writer.write_batch(rows)


def _datasets_files(
    arm: str,
    settings: BuildSettings,
    encoder: Encoder,
    files: dict[str, FileRecord],
    used: list[Receipt],
) -> dict[str, object]:
    """What `datasets.load_from_disk` reads. `save_to_disk` would copy every shard to write it."""
    splits = {"train": [receipt.shard.name for receipt in used], "validation": ["documents"]}
    written: dict[str, object] = {}
    for split, shards in splits.items():
        padded = split == "validation" or settings.match == "documents"
        features = {
            field.name: {
                "feature": {"dtype": str(field.type.value_type), "_type": "Value"},
                "length": settings.seq_len,
                "_type": "List",
            }
            for field in packing.row_schema(encoder.dtype, settings.seq_len, padded=padded)
        }
        checksums = "".join(files[shard_path(arm, shard, split)].sha256 for shard in shards)
        written[f"{arm}/{split}/dataset_info.json"] = {"features": features}
        written[f"{arm}/{split}/state.json"] = {
            "_data_files": [{"filename": f"{shard}.arrow"} for shard in shards],
            "_fingerprint": hashlib.sha256(checksums.encode()).hexdigest()[:16],
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
    return written | {f"{arm}/dataset_dict.json": {"splits": list(splits)}}


def sweep(folder: Folder, settings: BuildSettings, manifest: DatasetManifest | None) -> None:
    """Delete the overshoot and the receipts; without a manifest, all that the build wrote."""
    if manifest and not folder.exists(WORK):
        return
    shards = ("index/shard-", *(f"{arm}/train/shard-" for arm in settings.formats))
    kept = manifest.files if manifest else {}
    folder.remove(
        *(
            name
            for name in folder.sizes()
            if partial_of(name) or (name.startswith(shards) and name not in kept)
        )
    )
    folder.remove(WORK)
    if manifest is None and not folder.exists(MANIFEST):
        folder.remove("index", *settings.formats, PLAN)
