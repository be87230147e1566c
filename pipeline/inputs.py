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


@dataclass(frozen=True)
class Inputs:
    settings: BuildSettings  # With local paths made absolute.
    listing: sources.Listing
    prepared: Folder
    spec: EncoderSpec

    @property
    def plan(self) -> dict[str, Any]:
        """What decides the dataset. A tokenizer is known by its content, wherever it lies."""
        return self.settings.model_dump(exclude={"tokenizer"}) | {
            "tokenizer_sha256": self.spec.fingerprint,
            "source_revision": self.listing.revision,
        }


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
    # The dataset may lie inside the source's folder, and is no part of the source.
    files = [file for file in listing.files if not file.url.startswith(f"{folder}/")]
    if not files:
        raise UsageError(f"The source lies inside {folder}. Give --out another folder.")
    listing = sources.Listing(source, files, listing.revision, listing.licence)

    ready = prepared.prepare(settings.tokenizer, settings.formats)
    spec = EncoderSpec.model_validate_json(ready.read(SPEC))
    if spec.backend == REFERENCE:
        console.note(f"Falling back to the slower `tokenizers`: {'; '.join(spec.refusals)}.")
    return Inputs(settings, listing, ready, spec)
