"""Sampling the sources, and making from that the job, its schedule and its held-out documents."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from numerologic_core.artifacts.storage import is_url
from numerologic_core.options import current_naming
from pipeline.curation.benchmarks import read_benchmarks
from pipeline.curation.curator import Curator
from pipeline.curation.decontamination import Decontaminator
from pipeline.curation.sample import Sample, check_supply
from pipeline.curation.validation import hold_out
from pipeline.job import partitions
from pipeline.job.inputs import Inputs
from pipeline.job.plan import Schedule
from pipeline.job.worker import STAGED, Job
from pipeline.source_settings import SourceSettings
from pipeline.sources.entries import damage_error
from pipeline.sources.names import short_names
from pipeline.sources.reading import readers
from pipeline.sources.sizes import text_sizes
from pipeline.sources.strata import Sized, deal, shuffled, sized_parts

_HEADERS_CHECKED = 64
_SAMPLED_FILES = 2048


@dataclass(frozen=True)
class Preparation:
    """All that the launcher works out before the job runs."""

    job: Job
    schedule: Schedule
    samples: list[Sample]
    held_out: pa.Table
    decontaminator: Decontaminator | None


def _check_headers(parts: Sequence[Sized], source: SourceSettings, skip_bad: bool) -> None:
    """Open the first local files, so that a missing column is reported before the long work."""
    local = (part for part, _ in parts if not is_url(part.file.url))
    for part in islice(local, _HEADERS_CHECKED):
        with closing(readers.read(part, source)) as items:
            first = next(items)
        if isinstance(first, readers.Unusable) and first.message and not skip_bad:
            raise damage_error(first.message)


def _sample_bytes(parts: Sequence[Sized], inputs: Inputs) -> int:
    """Return how much of a source is sampled at a time: a chunk, or less of many tiny files."""
    chunk_bytes = inputs.settings.unit_bytes
    if not inputs.has_current_sampling or len(parts) <= _SAMPLED_FILES:
        return chunk_bytes
    return min(chunk_bytes, int(_SAMPLED_FILES * sum(size for _, size in parts) / len(parts)))


def prepare_job(inputs: Inputs, *, skip_bad: bool) -> Preparation:
    """Sample each source, refuse a budget that is out of reach, and plan the job."""
    settings, sources = inputs.settings, inputs.settings.all_sources
    decontaminator = None
    if settings.decontaminate:
        decontaminator = Decontaminator.of(read_benchmarks(settings.decontaminate))
    parts = []
    for source, listing in zip(sources, inputs.listings, strict=True):
        sizes = [file.expected_text for file in listing.files]
        if inputs.stratified:
            sizes = text_sizes(listing.files, source)
        parts.append(sized_parts(listing.files, sizes))
        _check_headers(shuffled(parts[-1], settings.seed), source, skip_bad)

    if inputs.stratified:
        openings = [
            deal(number, each, settings.seed, strata=partitions.strata_count(each, len(parts)))
            for number, each in enumerate(parts)
        ]
    else:
        planned = partitions.of_version_0_1(parts[0], settings)
        openings = [[partition.strata for partition in planned]]
    curator = Curator(sources, skip_bad, decontaminator)
    with STAGED.encoder(inputs.prepared.path.name, inputs.prepared) as encoder:
        samples = [
            Sample(opening, curator, encoder.encode, _sample_bytes(each, inputs))
            for opening, each in zip(openings, parts, strict=True)
        ]
    check_supply(samples, settings.shares, settings.budget or 0)
    held_out = hold_out(samples, settings, short_names(source.path for source in sources))
    if inputs.stratified:
        planned = partitions.stratified(
            parts, samples, settings, share_lines=inputs.has_current_sampling
        )

    tokens = partitions.available_tokens(samples, settings)
    rate = tokens / partitions.kept_text([sample.size for sample in samples], samples, settings)
    schedule = Schedule(planned, settings, rate, stratified=inputs.stratified)
    job = Job(
        folder=inputs.output.folder.location,
        settings=settings,
        prepared=inputs.prepared.path.name,
        questions=decontaminator.sha256 if decontaminator else None,
        held_out=held_out["hash"].to_pylist(),
        chunks_per_shard=schedule.chunks_per_shard,
        skip_bad=skip_bad,
        naming=current_naming(),
    )
    shared = [{**inputs.output.plan, "tokens": None}, job.held_out]
    if job.questions:
        shared.append(job.questions)
    digest = hashlib.sha256(json.dumps(shared).encode()).hexdigest()
    for partition in planned:
        partition.set_key(f"{digest}:{job.chunks_per_shard}", stratified=inputs.stratified)
    if decontaminator:
        STAGED.keep(decontaminator)
    return Preparation(job, schedule, samples, held_out, decontaminator)
