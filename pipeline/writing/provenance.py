"""What a manifest says of the sources of a dataset, and of the benchmarks that it keeps out."""

import hashlib
from collections.abc import Sequence

from numerologic_core.artifacts.dataset import Benchmark, MixedSource, Source, SourceCounts
from pipeline.settings import REFINEDWEB, BuildSettings
from pipeline.sources.files.listing import Listing
from pipeline.sources.names import short_names
from pipeline.writing.counts import add
from pipeline.writing.shards import ShardRecord


def _licence(listing: Listing) -> str | None:
    return listing.licence or ("odc-by" if listing.location.startswith(REFINEDWEB) else None)


def _checksum(checksums: Sequence[str]) -> str:
    return hashlib.sha256("".join(checksums).encode()).hexdigest()


def whole_source(listings: Sequence[Listing], records: Sequence[ShardRecord]) -> Source:
    """Describe all the sources as one. A mixture has no single revision or licence."""
    first, alone = listings[0], len(listings) == 1
    return Source(
        location=", ".join(listing.location for listing in listings),
        revision=first.revision if alone else None,
        licence=_licence(first) if alone else None,
        files=sum(len(listing.files) for listing in listings),
        listing_sha256=first.sha256 if alone else _checksum([each.sha256 for each in listings]),
        text_sha256=_checksum([record.text_sha256 for record in records]),
    )


def sources(
    settings: BuildSettings, listings: Sequence[Listing], records: Sequence[ShardRecord]
) -> list[MixedSource]:
    """Describe each source, with what it gave."""
    names = short_names(listing.location for listing in listings)
    return [
        MixedSource(
            name=names[number],
            location=listing.location,
            revision=listing.revision,
            licence=_licence(listing),
            files=len(listing.files),
            listing_sha256=listing.sha256,
            asked_share=settings.shares[number] if settings.shares else None,
            counts=add(SourceCounts, (record.sources[number] for record in records)),
        )
        for number, listing in enumerate(listings)
    ]


def benchmarks(kept_out: Sequence[Benchmark], records: Sequence[ShardRecord]) -> list[Benchmark]:
    """Return the benchmarks with their numbers of hits."""
    return [
        each.model_copy(
            update={"hits": sum(r.hits_by_benchmark.get(each.name, 0) for r in records)}
        )
        for each in kept_out
    ]
