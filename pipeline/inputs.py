"""Everything that a build checks and settles before it writes a byte."""

import os
from dataclasses import dataclass
from typing import Any

from numerologic import console, folders
from numerologic.errors import UsageError
from numerologic.storage import Folder
from pipeline import prepared, sources
from pipeline.backends import REFERENCE
from pipeline.encoder import SPEC, EncoderSpec
from pipeline.settings import BuildSettings

KIND = "dataset"


@dataclass(frozen=True)
class Inputs:
    settings: BuildSettings  # With local paths made absolute.
    listing: sources.Listing
    prepared: Folder
    spec: EncoderSpec
    budget_open: bool  # The folder's own budget could not be met, so another may take its place.

    @property
    def plan(self) -> dict[str, Any]:
        """What decides the dataset. A tokenizer is known by its content, wherever it lies."""
        return self.settings.model_dump(exclude={"tokenizer"}) | {
            "tokenizer_sha256": self.spec.fingerprint,
            "source_revision": self.listing.revision,
        }

    @property
    def plan_without_budget(self) -> dict[str, Any]:
        return self.plan | {"tokens": None}

    def check(self, folder: Folder) -> bool:
        """Refuse a folder that holds anything but this build. Says whether it is finished."""
        return folders.check(
            folder, KIND, self.plan_without_budget if self.budget_open else self.plan
        )


def resolve(settings: BuildSettings, folder: Folder) -> Inputs:
    """List the source and prepare the tokenizer. An unfinished build keeps its Hub revision."""
    tokenizer = os.path.expanduser(settings.tokenizer)
    source = sources.locate(settings.source)
    settings = settings.model_copy(
        update={
            "source": source,
            "tokenizer": os.path.abspath(tokenizer) if os.path.exists(tokenizer) else tokenizer,
        }
    )
    begun = (folders.read_record(folder, folders.PLAN) or {}).get("settings", {})
    pinned = begun.get("source_revision") if begun.get("source") == source else None
    listing = sources.list_source(source, pinned)
    if any(file.url.startswith(f"{folder}/") for file in listing.files):
        raise UsageError(f"{folder} holds files of the source. Give --out a new or empty folder.")
    if listing.passed_over:
        count, first = len(listing.passed_over), listing.passed_over[0]
        console.note(f"Files that look like data and are not read: {count:,}, such as {first}.")

    ready = prepared.prepare(settings.tokenizer, settings.formats)
    spec = EncoderSpec.model_validate_json(ready.read(SPEC))
    if spec.backend == REFERENCE:
        console.note(f"Falling back to the slower `tokenizers`: {'; '.join(spec.refusals)}.")
    return Inputs(settings, listing, ready, spec, budget_open=begun.get("tokens", 0) is None)
