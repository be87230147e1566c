"""The run folder: what was trained, on what, and in which number format."""

from pathlib import Path
from typing import Any

from pydantic import Field

from numerologic_core.artifacts.checksums import missing
from numerologic_core.artifacts.damage import refuse_damage
from numerologic_core.artifacts.folders import MANIFEST, PLAN, Manifest, read_record, unfinished
from numerologic_core.artifacts.provenance import Provenance
from numerologic_core.artifacts.storage import AnyPath, Folder

MILESTONES = "milestones"
CHECKPOINTS = "checkpoints"
METRICS = "metrics.jsonl"
RESUME_STATE = "resume.pt"
# An export repeats its manifest under this key of config.json, which follows it to the Hub.
CONFIG_KEY = "numerologic"


class RunManifest(Manifest):
    """Describes a finished run, and each of its milestones and checkpoints."""

    kind: str = "run"
    base_model: str
    base_revision: str | None = None
    base_identity: str  # `ModelInfo.identity` of the base model.
    context: int
    format: str
    format_fingerprint: str | None = None  # Version 0.1.0 did not record it.
    dataset: str  # `DatasetManifest.identity`.
    seed: int
    training: dict[str, Any]  # The settings that decide the weights, without the seed.
    steps: int
    tokens: int  # Trained on so far, without padding.
    milestone: int | None = None  # The count that names it, in the first arm's tokens.
    final: bool
    weights_sha256: str
    metrics: dict[str, float]  # The last value of each field of the log.
    provenance: Provenance | None = Field(default=None, exclude_if=lambda record: record is None)


def numbered_folders(parent: Path) -> list[Path]:
    """Return the folders in `parent` that are named by a number, in the order of those numbers."""
    folders = (folder for folder in parent.glob("*") if folder.name.isdigit())
    return sorted(folders, key=lambda folder: int(folder.name))


def milestones(run: AnyPath) -> list[Path]:
    """Return the folders of the models kept before the end of a run, earliest first."""
    return numbered_folders(Folder.at(run).path / MILESTONES)


def check_trained(folder: Folder) -> RunManifest | None:
    """Check all that loading a model reads from a folder, if the folder is one of ours.

    Returns the manifest of a run, a milestone or a checkpoint, and None for an export or a folder
    of another origin.
    """
    record = read_record(folder, MANIFEST) or read_record(folder, PLAN)
    if record is None:
        parent = folder.path.parent
        if parent.name in (MILESTONES, CHECKPOINTS) and read_record(Folder.at(parent.parent), PLAN):
            raise missing(folder, MANIFEST)
        return None
    if record["kind"] == "export" and not folder.exists(MANIFEST):
        raise unfinished(folder)
    run = None if record["kind"] == "export" else RunManifest.read(folder)
    refuse_damage(folder, skip=(PLAN, METRICS, RESUME_STATE))
    return run


def milestones_were_deleted(run: Folder) -> bool:
    """Say whether a run has no folder of milestones. Its owner may delete that to make room."""
    return not run.exists(MILESTONES)
