"""What decides a dataset's bytes, and what only decides where and how fast it is built."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, format_name
from numerologic_core.options import option
from numerologic_core.settings import Count, Help, Settings, comma_separated, parse_count

REFINEDWEB = "hf://datasets/tiiuae/falcon-refinedweb"
TRAIN = "train"  # The split that is read where none is named.


def _budget(value: object) -> int | str:
    return "all" if str(value).strip().lower() == "all" else parse_count(value)


def _format_names(formats: object) -> list[str]:
    given = [formats] if isinstance(formats, Format) else comma_separated(formats)
    if not isinstance(given, list) or not all(isinstance(each, str | Format) for each in given):
        raise UsageError("Give a list of formats, each as a name, file.py:Class or an instance.")
    names = [format_name(format) for format in given]
    if not names or len(set(names)) < len(names):
        raise UsageError("Name at least one format, and each only once.")
    return names


Formats = Annotated[
    tuple[str, ...],
    BeforeValidator(_format_names),
    Help("The arms' number formats, each by its name or as file.py:Class.", "A,B"),
]
SkipBad = Annotated[bool, Help("Count and list the source's damaged files and lines, and go on.")]
_Name = Annotated[str, Field(min_length=1)]


def _column_names(names: object) -> object:
    """Return one name as text, which is how plans store it, and several as a tuple."""
    if names is None or isinstance(names, str):
        return names
    if not isinstance(names, list | tuple) or not names:
        raise UsageError("Give the name of a column, or a list of such names.")
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise UsageError("Give each column by its name.")
    if len(set(names)) < len(names):
        raise UsageError("Name each column only once.")
    return names[0] if len(names) == 1 else tuple(names)


TextColumn = Annotated[
    str | tuple[str, ...] | None,
    BeforeValidator(_column_names),
    Help(
        "The column that holds the text, such as doc.text. Several are joined by line breaks.",
        "NAME",
        "content, else text",
        repeatable=True,
    ),
]
# A plan names these two only where they are used, so a folder begun without them still resumes.
WholeFiles = Annotated[
    bool,
    Field(exclude_if=lambda whole: not whole),
    Help("Read each text file as one document, and not each of its lines."),
]
Quoting = Annotated[
    Literal["auto", "standard", "none"],
    Field(exclude_if=lambda quoting: quoting == "auto"),
    Help(
        "Quotation marks in CSV and TSV files enclose cells (standard) or are text (none). "
        "auto is standard, but stops at a TSV row that could be either."
    ),
]


class Reading(Settings):
    """How the files of one source are turned into documents."""

    text_column: TextColumn = None
    whole_files: WholeFiles = False
    quoting: Quoting = "auto"

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the text columns, which are none where the default one is meant."""
        if not self.text_column:
            return ()
        return (self.text_column,) if isinstance(self.text_column, str) else self.text_column


class BuildSettings(Settings):
    """What decides the content of a dataset."""

    tokenizer: Annotated[str, Help("The model whose tokenizer is used.", "NAME|DIR")]
    tokens: Annotated[
        int | Literal["all"],
        BeforeValidator(_budget),
        Help("The budget of each arm, such as 22M.", "N|all"),
    ]
    source: Annotated[
        str, Help("The text: local, or at an hf://, gs:// or s3:// URL.", "PATH|GLOB|URL")
    ] = REFINEDWEB
    config: Annotated[
        _Name | None, Help("The config of a data set on the Hub.", "NAME", "its default one")
    ] = None
    split: Annotated[_Name | None, Help("The split of a data set on the Hub.", "NAME", TRAIN)] = (
        None
    )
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
    def reading(self) -> Reading:
        """How the source's files are turned into documents."""
        return Reading(**{name: getattr(self, name) for name in Reading.model_fields})

    @property
    def budget(self) -> int | None:
        """The tokens that each arm gets, padding aside, or None for the whole source."""
        if self.tokens == "all":
            return None
        return self.tokens - (self.tokens % self.seq_len if self.match == "tokens" else 0)


class Execution(Settings):
    """Where and how a dataset is built. None of this changes the bytes of a sound source."""

    skip_bad: SkipBad = False
    runner: Annotated[Literal["local", "dask", "dataflow"], Help("Where the job runs.")] = "local"
    workers: Annotated[
        Annotated[int, Field(ge=1, le=4096)] | None,
        Help(
            "Local threads, local Dask processes, or the most Dataflow machines.",
            default="locally, every core",
        ),
    ] = None
    beam_options: tuple[str, ...] = ()
