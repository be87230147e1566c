"""Everything that a build checks and settles before it writes a byte."""

import os
from dataclasses import dataclass, replace
from typing import Any

from numerologic_core import console
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.checksums import DamageError
from numerologic_core.artifacts.dataset import DatasetManifest
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.formats import is_unpackaged
from numerologic_core.options import option
from pipeline.settings import TRAIN, BuildSettings, Execution
from pipeline.sources import listing as sources
from pipeline.tokenization.backends import REFERENCE
from pipeline.tokenization.encoder import EncoderSpec
from pipeline.tokenization.prepared import prepare
from pipeline.writing.finalize import KIND, planned_formats


@dataclass(frozen=True)
class Inputs:
    """What a build reads, and the folder that it writes."""

    settings: BuildSettings  # With local paths made absolute, and a repository's split named.
    listing: sources.Listing
    prepared: Folder
    backend: str
    output: Output


def _plan(
    settings: BuildSettings, tokenizer_sha256: str, revision: str | None, folder: Folder
) -> dict[str, Any]:
    """Return what decides the dataset. A tokenizer is known by its content, wherever it lies."""
    # Shard records hold a checksum of the plan, so one without a config or split must not gain one.
    unset = {key for key in ("config", "split") if getattr(settings, key) is None}
    return settings.model_dump(exclude={"tokenizer", *unset}) | {
        "tokenizer_sha256": tokenizer_sha256,
        "source_revision": revision,
        **planned_formats(settings.formats, folder),
    }


def _normalize(settings: BuildSettings, begun: dict[str, Any]) -> BuildSettings:
    """Spell the settings in one way, so that they compare with `begun`, those of the folder."""
    tokenizer = os.path.expanduser(settings.tokenizer)
    source, split = sources.locate(settings.source), settings.split
    # Version 0.1.0 read every file of a repository, and its plans have no split.
    begun_whole = begun.get("source") == source and "split" not in begun
    if sources.is_repository(source) and not begun_whole:
        split = split or TRAIN
    return settings.model_copy(
        update={
            "source": source,
            "split": split,
            "tokenizer": os.path.abspath(tokenizer) if os.path.exists(tokenizer) else tokenizer,
        }
    )


def finished_manifest(settings: BuildSettings, folder: Folder) -> DatasetManifest | None:
    """Return the manifest if the dataset in `folder` is finished, and refuse one of other work.

    The Hub is not asked again: a source there is pinned to its commit, and a tokenizer there is
    known by the name that the manifest records.
    """
    folder.check_reachable()
    plan = folders.read_record(folder, folders.PLAN)
    if plan is None or plan["kind"] != KIND or not folder.exists(folders.MANIFEST):
        return None
    try:
        manifest = DatasetManifest.read(folder)
    except DamageError:
        return None
    settings = _normalize(settings, plan.get("settings", {}))
    if settings.tokenizer == manifest.tokenizer and not os.path.exists(settings.tokenizer):
        tokenizer_sha256 = manifest.tokenizer_sha256
    else:
        prepared = prepare(settings.tokenizer, settings.formats)
        tokenizer_sha256 = EncoderSpec.read(prepared).fingerprint
    folders.check(folder, KIND, _plan(settings, tokenizer_sha256, manifest.source.revision, folder))
    if not sources.on_hub(settings.source):
        listing = sources.list_source(settings.source, reading=settings.reading)
        check_unchanged(listing, manifest, folder)
    return manifest


def check_unchanged(listing: sources.Listing, manifest: DatasetManifest, folder: Folder) -> None:
    """Refuse a finished dataset that was built from other files than those of `listing`."""
    if manifest.source.listing_sha256 != listing.sha256:
        raise UsageError(
            f"The files of {listing.location} have changed since {folder} was built from "
            f"them. Give {option('out')} a new folder."
        )


def _list(settings: BuildSettings, revision: str | None, folder: Folder) -> sources.Listing:
    """List the source, and say which files of a repository that gives."""
    source = settings.source
    if sources.is_repository(source) and not (settings.config or settings.split):
        console.note(
            f"{folder} was begun on every data file of {source}, and goes on with them all. "
            "A new folder would get only the default config's train split."
        )
        listing = sources.list_source(f"{source}/**", revision, reading=settings.reading)
        return replace(listing, location=source)
    listing = sources.list_source(
        source, revision, config=settings.config, split=settings.split, reading=settings.reading
    )
    if listing.config:
        console.note(
            f"Reading the split {settings.split!r} of the config {listing.config!r} of {source}. "
            f"Files: {len(listing.files):,}, such as {listing.files[0].name}."
        )
    return listing


def resolve(settings: BuildSettings, folder: Folder, execution: Execution) -> Inputs:
    """List the source and prepare the tokenizer. An unfinished build keeps its Hub revision."""
    unpackaged = list(filter(is_unpackaged, settings.formats))
    if unpackaged and execution.runner != "local":
        raise UsageError(
            f"The workers of {option('runner', execution.runner)} cannot load the format "
            f"{unpackaged[0]}, whose code only this process has. Use {option('runner', 'local')}, "
            "or make the format a package, install it on the workers too, and give its name."
        )
    begun = (folders.read_record(folder, folders.PLAN) or {}).get("settings", {})
    settings = _normalize(settings, begun)
    pinned = begun.get("source_revision") if begun.get("source") == settings.source else None
    listing = _list(settings, pinned, folder)
    if any(file.url.startswith(f"{folder}/") for file in listing.files):
        raise UsageError(
            f"{folder} holds files of the source. Give {option('out')} a new or empty folder."
        )
    for note in listing.notes:
        console.note(note)

    prepared = prepare(settings.tokenizer, settings.formats)
    spec = EncoderSpec.read(prepared)
    if spec.backend == REFERENCE:
        console.note(f"Falling back to the slower `tokenizers`: {'; '.join(spec.refusals)}.")
    plan = _plan(settings, spec.fingerprint, listing.revision, folder)
    # A plan loses its budget when the source cannot meet it, and another may then be given.
    changeable = ("tokens",) if begun.get("tokens", 0) is None else ()
    return Inputs(settings, listing, prepared, spec.backend, Output(folder, KIND, plan, changeable))
