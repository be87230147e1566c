"""What decides a dataset's bytes, and what only decides where and how fast it is built."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, format_name
from numerologic_core.settings import Count, Settings, comma_separated, parse_count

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


Formats = Annotated[tuple[str, ...], BeforeValidator(_format_names)]


class BuildSettings(Settings):
    source: str = REFINEDWEB
    config: Annotated[str, Field(min_length=1)] | None = None
    split: Annotated[str, Field(min_length=1)] | None = None
    text_column: str | None = None
    tokenizer: str
    tokens: Annotated[int | Literal["all"], BeforeValidator(_budget)]
    formats: Formats = ("plain", "numerologic")
    seq_len: Annotated[Count, Field(ge=2, le=2**20)] = 2048
    match: Literal["tokens", "documents"] = "tokens"
    validation_docs: Annotated[Count, Field(le=50_000)] = 256
    seed: Annotated[int, Field(ge=0)] = 0
    unit_bytes: Annotated[Count, Field(ge=256, le=2**26)] = 4 * 2**20

    @model_validator(mode="after")
    def _fills_a_row(self) -> Self:
        if self.tokens != "all" and self.tokens < self.seq_len:
            raise UsageError(
                f"A budget of {self.tokens:,} tokens is less than one row of {self.seq_len:,}. "
                "Raise --tokens or lower --seq-len."
            )
        return self

    @property
    def budget(self) -> int | None:
        """The tokens to commit, padding aside; None for the whole source."""
        if self.tokens == "all":
            return None
        return self.tokens - (self.tokens % self.seq_len if self.match == "tokens" else 0)


class Execution(Settings):
    runner: Literal["local", "dask", "dataflow"] = "local"
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    skip_bad: bool = False
    beam_options: tuple[str, ...] = ()
