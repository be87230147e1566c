"""Everything that a build checks and settles before it writes a byte."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numerologic_core import console
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.checksums import DamageError
from numerologic_core.artifacts.dataset import DatasetManifest
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.formats import is_unpackaged
from numerologic_core.mmlu import HUB_MMLU
from numerologic_core.options import option
from pipeline.curation import benchmarks
from pipeline.job.extension import Extension
from pipeline.settings import MMLU, BuildSettings, Execution
from pipeline.source_settings import TRAIN, SourceSettings
from pipeline.sources import changes
from pipeline.sources.files import listing as sources
from pipeline.sources.files.listing import Listing
from pipeline.tokenization.backends import REFERENCE
from pipeline.tokenization.encoder import EncoderSpec
from pipeline.tokenization.prepared import prepare
from pipeline.writing.finalize import EXTENDS, KIND, SAMPLING, planned_formats

# What may change once the sources have fallen short of the budget, as the error advises.
_AFTER_SHORTFALL = ("tokens", "sources", "min_numbers_per_kb")
# A new plan's way of sampling. That of an earlier plan is "stratified", or is not given.
_CURRENT_SAMPLING = "stratified-2"


@dataclass(frozen=True)
class Inputs:
    """What a build reads, and the folder that it writes."""

    settings: BuildSettings  # With local paths made absolute, and a repository's split named.
    listings: list[Listing]  # Of each source.
    prepared: Folder
    backend: str
    output: Output
    extension: Extension | None = None

    @property
    def stratified(self) -> bool:
        """Whether the files are read side by side, and not in the order of version 0.1.0."""
        return SAMPLING in self.output.plan

    @property
    def has_current_sampling(self) -> bool:
        """Whether it samples as a new folder would. An older one keeps its own order."""
        return _sampling(self.output.plan) == _CURRENT_SAMPLING


def _sampling(begun: Mapping[str, Any]) -> str | None:
    """Return the way of sampling of the plan that a folder was begun with, or of a new folder."""
    return begun.get(SAMPLING) if begun else _CURRENT_SAMPLING


def _reads_all(begun: Mapping[str, Any]) -> bool:
    """Say whether a folder's records hold checksums of all its local files, used or not."""
    return _sampling(begun) != _CURRENT_SAMPLING


def _begun(folder: Folder, extension: Extension | None) -> dict[str, Any]:
    """Return the plan that fixes a build's Hub revisions and its order, if there is one yet."""
    if extension:
        return extension.original_plan
    return folders.planned_settings(folder)


def _plan(
    settings: BuildSettings,
    tokenizer_sha256: str,
    revisions: list[str | None],
    folder: Folder,
    extension: Extension | None,
) -> dict[str, Any]:
    """Return what decides the dataset. A tokenizer is known by its content, wherever it lies."""
    # Shard records hold a checksum of the plan, so one that lacks a key must not gain it.
    unset = {key for key in ("config", "split") if getattr(settings, key) is None}
    sampling = _sampling(_begun(folder, extension))
    return settings.model_dump(exclude={"tokenizer", *unset}) | {
        "tokenizer_sha256": tokenizer_sha256,
        "source_revision": revisions if settings.sources else revisions[0],
        **planned_formats(settings.formats, folder),
        **({SAMPLING: sampling} if sampling else {}),
        **({EXTENDS: extension.record.model_dump()} if extension else {}),
    }


def _pinned(settings: BuildSettings, begun: dict[str, Any]) -> list[str | None]:
    """Return the Hub revision of each source with which a folder was begun, if it was."""
    paths = [source.get("path") for source in begun.get("sources", [])] or [begun.get("source")]
    revisions = begun["source_revision"] if "sources" in begun else [begun.get("source_revision")]
    by_path = dict(zip(paths, revisions, strict=True))
    return [by_path.get(source.path) for source in settings.all_sources]


def _absolute(name: str) -> str:
    """Return a local path as an absolute one, and a name on the Hub as it is."""
    path = os.path.expanduser(name)
    return os.path.abspath(path) if os.path.exists(path) else path


def _normalize(settings: BuildSettings, begun: dict[str, Any]) -> BuildSettings:
    """Spell the settings in one way, so that they compare with `begun`, those of the folder."""
    located = []
    for source in settings.all_sources:
        path, split = sources.locate(source.path), source.split
        # Version 0.1.0 read every file of a repository, and its plans have no split.
        begun_whole = begun.get("source") == path and "split" not in begun
        if sources.is_repository(path) and not begun_whole:
            split = split or TRAIN
        located.append(source.model_copy(update={"path": path, "split": split}))
    update: dict[str, Any] = {"sources": tuple(located)}
    if not settings.sources:
        update = {"source": located[0].path, "split": located[0].split}
    update["tokenizer"] = _absolute(settings.tokenizer)
    update["decontaminate"] = tuple(
        name if name == MMLU else _absolute(name) for name in settings.decontaminate
    )
    return settings.model_copy(update=update)


def finished_manifest(
    settings: BuildSettings, folder: Folder, extension: Extension | None = None
) -> DatasetManifest | None:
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
    revisions = [source.revision for source in manifest.each_source]
    folders.check(folder, KIND, _plan(settings, tokenizer_sha256, revisions, folder, extension))
    list_source = partial(sources.list_source, read_all=_reads_all(plan.get("settings", {})))
    listings = [
        None if sources.on_hub(source.path) else list_source(source.path, reading=source)
        for source in settings.all_sources
    ]
    if location := changes.changed_source(listings, manifest, folder):
        raise _changed_error(location, folder)
    _check_questions_unchanged(settings, manifest, folder)
    return manifest


def _check_questions_unchanged(
    settings: BuildSettings, manifest: DatasetManifest, folder: Folder
) -> None:
    """Refuse a finished dataset that kept out other questions than local files hold now."""
    local = tuple(name for name in settings.decontaminate if os.path.isabs(name))
    recorded = {benchmark.sha256 for benchmark in manifest.benchmarks}
    for name, questions in benchmarks.read_benchmarks(local).items():
        if name == MMLU and {MMLU, HUB_MMLU} & set(settings.decontaminate):
            continue  # The record covers the Hub's copy too.
        if benchmarks.checksum(questions) not in recorded:
            raise UsageError(
                f"The questions of {name} have changed since {folder} was built without them. "
                f"Give {option('out')} a new folder."
            )


def _changed_error(location: str, folder: Folder) -> UsageError:
    return UsageError(
        f"The files of {location} have changed since {folder} was built from them. "
        f"Give {option('out')} a new folder."
    )


def check_unchanged(listings: Sequence[Listing], manifest: DatasetManifest, folder: Folder) -> None:
    """Refuse a finished dataset that was built from other files than its sources list now."""
    if location := changes.changed_listing(listings, manifest):
        raise _changed_error(location, folder)


def _list(source: SourceSettings, revision: str | None, folder: Folder, read_all: bool) -> Listing:
    """List a source, and say which files of a repository that gives."""
    path = source.path
    if sources.is_repository(path) and not (source.config or source.split):
        console.note(
            f"{folder} was begun on every data file of {path}, and goes on with them all. "
            "A new folder would get only the default config's train split."
        )
        return replace(sources.list_source(f"{path}/**", revision, reading=source), location=path)
    listing = sources.list_source(
        path, revision, config=source.config, split=source.split, reading=source, read_all=read_all
    )
    if listing.config:
        console.note(
            f"Reading the split {source.split!r} of the config {listing.config!r} of {path}. "
            f"Files: {len(listing.files):,}, such as {listing.files[0].name}."
        )
    return listing


def _check_files(listings: Sequence[Listing], folder: Folder) -> None:
    """Refuse an output that holds source files, and pass on what the user should know of them."""
    urls = Counter(file.url for listing in listings for file in listing.files)
    if any(url.startswith(f"{folder}/") for url in urls):
        raise UsageError(
            f"{folder} holds files of the source. Give {option('out')} a new or empty folder."
        )
    for note in (note for listing in listings for note in listing.notes):
        console.note(note)
    if shared := [url for url, count in urls.items() if count > 1]:
        console.note(
            f"Files that are in several sources, and are read for each: {len(shared):,}, such as "
            f"{shared[0]}."
        )


def resolve(
    settings: BuildSettings,
    folder: Folder,
    execution: Execution,
    extension: Extension | None = None,
) -> Inputs:
    """List the source and prepare the tokenizer. An unfinished build keeps its Hub revision."""
    unpackaged = list(filter(is_unpackaged, settings.formats))
    if unpackaged and execution.runner != "local":
        raise UsageError(
            f"The workers of {option('runner', execution.runner)} cannot load the format "
            f"{unpackaged[0]}, whose code only this process has. Use {option('runner', 'local')}, "
            "or make the format a package, install it on the workers too, and give its name."
        )
    begun = _begun(folder, extension)
    settings = _normalize(settings, begun)
    pairs = zip(settings.all_sources, _pinned(settings, begun), strict=True)
    listings = [_list(source, revision, folder, _reads_all(begun)) for source, revision in pairs]
    _check_files(listings, folder)

    prepared = prepare(settings.tokenizer, settings.formats)
    spec = EncoderSpec.read(prepared)
    if spec.backend == REFERENCE:
        console.note(f"Falling back to the slower `tokenizers`: {'; '.join(spec.refusals)}.")
    revisions = [listing.revision for listing in listings]
    plan = _plan(settings, spec.fingerprint, revisions, folder, extension)
    if extension:
        extension.check_plan(plan)
    # A plan loses its budget when the source cannot meet it, and another may then be given.
    changeable = _AFTER_SHORTFALL if begun.get("tokens", 0) is None else ()
    output = Output(folder, KIND, plan, changeable)
    return Inputs(settings, listings, prepared, spec.backend, output, extension)
