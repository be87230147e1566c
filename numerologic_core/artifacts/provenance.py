"""How a model was made, as a run hands it on to its scores, for a report's methods.

The record describes work and never decides it, so it is in no plan, identity or report's checksum.
It holds no absolute path and no host name. Folders of version 0.1.0 lack it.
"""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel

from numerologic_core.artifacts.dataset import Dataset, MixedSource, Source, SourceCounts
from numerologic_core.artifacts.folders import planned_settings
from numerologic_core.formats import Format

Stage = Literal["build", "train", "evaluate"]
EXAMPLE_NUMBER = "1234"
_HUB = "hf://datasets/"


class Hardware(BaseModel):
    """The kind of device that one job computed on."""

    name: str
    count: int = 1


class SourceRecord(BaseModel):
    """One source of the training text, and how it was read."""

    name: str  # Its name on the Hub, or else the end of its path.
    revision: str | None = None
    config: str | None = None
    split: str | None = None
    min_numbers_per_kb: float | None = None
    max_epochs: int = 1
    counts: SourceCounts | None = None  # Datasets of version 0.1.0 have none.

    @classmethod
    def of(cls, source: MixedSource | Source, settings: dict[str, Any]) -> Self:
        """Describe a source from a dataset's manifest, and from its settings in the plan."""
        name, counts = source.location.rstrip("/").rpartition("/")[2], None
        if isinstance(source, MixedSource):
            name, counts = source.name.lstrip("/"), source.counts
        if source.location.startswith(_HUB):
            name = source.location.removeprefix(_HUB)
        keys = settings.keys() & {"config", "split", "min_numbers_per_kb", "max_epochs"}
        reading = {key: settings[key] for key in keys}
        return cls(name=name, revision=source.revision, counts=counts, **reading)


class BenchmarkRecord(BaseModel):
    """A set of questions that was kept out of the training text."""

    name: str
    questions: int
    unsearched: int  # Those that are too short to be looked for.
    hits: int  # The documents that were dropped for it.


class DataRecord(BaseModel):
    """The dataset that an arm was trained on."""

    sources: list[SourceRecord]
    benchmarks: list[BenchmarkRecord]
    shared_words: int = 13  # So many words in a row of a question make a document a hit.
    damaged: int  # The files and lines that were passed over.
    seq_len: int
    match: Literal["tokens", "documents"]
    seed: int
    validation_documents: int
    tokens: int  # Of one epoch of this arm.

    @classmethod
    def of(cls, dataset: Dataset, arm: str) -> Self:
        """Describe one arm of a finished dataset."""
        manifest = dataset.manifest
        plan = planned_settings(dataset.folder)
        sources: Sequence[MixedSource | Source] = manifest.each_source
        settings = plan.get("sources") or [plan]
        return cls(
            sources=list(map(SourceRecord.of, sources, settings)),
            benchmarks=[BenchmarkRecord(**each.model_dump()) for each in manifest.benchmarks],
            damaged=manifest.corpus.damaged_count,
            tokens=manifest.arms[arm].tokens,
            **manifest.model_dump(include={"seq_len", "match", "seed", "validation_documents"}),
        )


class FormatRecord(BaseModel):
    """What a number format does, for a reader who lacks its code."""

    summary: str
    example: str  # How it writes `EXAMPLE_NUMBER`.
    markers: int

    @classmethod
    def of(cls, format: Format) -> Self:
        """Describe a format."""
        example = format.encode(EXAMPLE_NUMBER)
        return cls(summary=format.summary, example=example, markers=len(format.markers))


class OptimizerRecord(BaseModel):
    """What decided a run's updates, beside the settings that a user chooses."""

    name: str
    betas: tuple[float, float]
    weight_decay: float
    max_grad_norm: float
    warmup_steps: int  # The rate rises linearly over these, and then falls along a cosine,
    final_rate: float  # towards this share of its peak.
    trained_parameters: int
    loss_weight: float | None = None  # Of the number loss, also where that is its default.


class Provenance(BaseModel):
    """All that is known of the making of a model and its scores, beyond their settings."""

    data: DataRecord | None = None
    format: FormatRecord | None = None
    optimizer: OptimizerRecord | None = None
    versions: dict[Stage, dict[str, str]] = {}  # Of the stages before the folder's own.
    hardware: dict[Stage, list[Hardware]] = {}  # A run that was continued may have several.

    def on(self, stage: Stage, hardware: Hardware) -> Self:
        """Return the record with some hardware added to that of a stage."""
        used = self.hardware.get(stage, [])
        if hardware in used:
            return self
        return self.model_copy(update={"hardware": self.hardware | {stage: [*used, hardware]}})
