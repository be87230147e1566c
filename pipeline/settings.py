"""What decides a dataset's bytes, and what only decides where and how fast it is built."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, format_name, is_name
from numerologic_core.options import option
from numerologic_core.settings import Count, Help, Settings, as_list, comma_separated, parse_count
from pipeline.source_settings import (
    SHARED,
    Config,
    Density,
    MaxEpochs,
    Quoting,
    SourceSettings,
    Split,
    TextColumn,
    WholeFiles,
    gather_sources,
)

REFINEDWEB = "hf://datasets/tiiuae/falcon-refinedweb"
MMLU = "mmlu"  # Stands for MMLU on the Hub, among the benchmarks to decontaminate.


def _budget(value: object) -> int | str:
    return "all" if str(value).strip().lower() == "all" else parse_count(value)


def _format_names(formats: object) -> list[str]:
    given = [formats] if isinstance(formats, Format) else comma_separated(formats)
    if not isinstance(given, list) or not all(isinstance(each, str | Format) for each in given):
        raise UsageError("Give a list of formats, each as a name, file.py:Class or an instance.")
    # A control may be listed before the file that its format comes from.
    names = [format if is_name(format) else format_name(format) for format in given]
    names = list(map(format_name, names))
    if not names or len(set(names)) < len(names):
        raise UsageError("Name at least one format, and each only once.")
    return names


Formats = Annotated[
    tuple[str, ...],
    BeforeValidator(_format_names),
    Help("The arms' number formats, each by its name or as file.py:Class.", "A,B"),
]


class BuildSettings(Settings):
    """What decides the content of a dataset."""

    tokenizer: Annotated[str, Help("The model whose tokenizer is used.", "NAME|DIR")]
    tokens: Annotated[
        int | Literal["all"],
        BeforeValidator(_budget),
        Help("The budget of each arm, such as 22M.", "N|all"),
    ]
    source: Annotated[
        str,
        Help(
            "The text: local, at an hf://, gs:// or s3:// URL, or with settings of its own, as in "
            "'{path: a.jsonl, text_column: body}'.",
            "PATH|GLOB|URL",
            repeatable=True,
        ),
    ] = REFINEDWEB
    # Validation turns several sources and their weights into `sources`.
    weight: Annotated[
        tuple[float, ...],
        Field(exclude=True),
        Help("A source's share of the tokens.", "W", "by size", repeatable=True),
    ] = ()
    sources: Annotated[tuple[SourceSettings, ...], Field(exclude_if=lambda given: not given)] = ()
    max_epochs: MaxEpochs = 1
    min_numbers_per_kb: Density = None
    decontaminate: Annotated[
        tuple[str, ...],
        BeforeValidator(as_list),
        Field(exclude_if=lambda benchmarks: not benchmarks),
        Help(
            "Drop documents that share 13 words in a row with one of these questions.",
            "mmlu|PATH",
            repeatable=True,
        ),
    ] = ()
    config: Config = None
    split: Split = None
    text_column: TextColumn = None
    whole_files: WholeFiles = False
    quoting: Quoting = "auto"
    formats: Formats = ("plain", "numerologic")
    seq_len: Annotated[Count, Field(ge=2, le=2**20), Help("Tokens per row.")] = 2048
    match: Annotated[Literal["tokens", "documents"], Help("What the arms share.")] = "tokens"
    validation_docs: Annotated[Count, Field(le=50_000), Help("Documents to hold out.")] = 256
    seed: Annotated[
        int, Field(ge=0), Help("Orders the files and draws the held-out documents.")
    ] = 0
    unit_bytes: Annotated[Count, Field(ge=256, le=2**26)] = 4 * 2**20  # The size of a chunk.

    @model_validator(mode="before")
    @classmethod
    def _gathered(cls, values: Any) -> Any:
        return gather_sources(values) if isinstance(values, dict) else values

    @model_serializer(mode="wrap")
    def _without_unused_source(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = ("source", *SHARED) if self.sources else ()
        return {name: value for name, value in dump(self).items() if name not in unused}

    @model_validator(mode="after")
    def _weights_agree(self) -> Self:
        unweighted = [source for source in self.all_sources if source.weight is None]
        if 0 < len(unweighted) < len(self.all_sources):
            raise UsageError(
                f"The source {unweighted[0].path} has no weight. Give every source one, or none."
            )
        if any(source.max_epochs > 1 for source in unweighted):
            raise UsageError(
                f"{option('max_epochs')} lets a small source fill its weight, and no source has "
                f"one. To read a whole dataset twice, use {option('epochs', 2, stage='train')}."
            )
        return self

    @model_validator(mode="after")
    def _fills_a_row(self) -> Self:
        if self.tokens != "all" and self.tokens < self.seq_len:
            raise UsageError(
                f"A budget of {self.tokens:,} tokens is less than one row of {self.seq_len:,}. "
                f"Raise {option('tokens', stage='build')} or lower "
                f"{option('seq_len', stage='build')}."
            )
        return self

    @property
    def all_sources(self) -> tuple[SourceSettings, ...]:
        """The sources, however they were given."""
        shared = {name: getattr(self, name) for name in SHARED}
        return self.sources or (SourceSettings(path=self.source, **shared),)

    @property
    def shares(self) -> list[float] | None:
        """Each source's share of the tokens, or None where the sources are drawn by size."""
        weights = [source.weight for source in self.sources if source.weight]
        return [weight / sum(weights) for weight in weights] or None

    @property
    def budget(self) -> int | None:
        """The tokens that each arm gets, padding aside, or None for the whole source."""
        if self.tokens == "all":
            return None
        return self.tokens - (self.tokens % self.seq_len if self.match == "tokens" else 0)


class Execution(Settings):
    """Where and how a dataset is built. None of this changes the bytes of a sound source."""

    skip_bad: Annotated[
        bool, Help("Count and list the source's damaged files and lines, and go on.")
    ] = False
    runner: Annotated[Literal["local", "dask", "dataflow"], Help("Where the job runs.")] = "local"
    workers: Annotated[
        Annotated[int, Field(ge=1, le=4096)] | None,
        Help(
            "Local threads, local Dask processes, or the most Dataflow machines.",
            default="locally, every core",
        ),
    ] = None
    beam_options: tuple[str, ...] = ()
