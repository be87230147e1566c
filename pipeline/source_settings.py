"""One source of a dataset: where it is, how its files are read, and its part in a mixture."""

import re
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field

from numerologic_core.errors import UsageError, first_line
from numerologic_core.options import option
from numerologic_core.settings import Help, Settings

TRAIN = "train"  # The split that is read where none is named.
MOST_SOURCES = 32
_Name = Annotated[str, Field(min_length=1)]
_MAPPING = re.compile(r"\s*\{\s*[\w\"']+\s*:")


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
# A plan names the next four only where they are used, so a folder begun without them still resumes.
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
Density = Annotated[
    Annotated[float, Field(ge=0, le=1000)] | None,
    Field(exclude_if=lambda density: density is None),
    Help("Keep only documents with at least this many numbers per 1,000 bytes.", "X"),
]
MaxEpochs = Annotated[
    int,
    Field(ge=1, le=100, exclude_if=lambda epochs: epochs == 1),
    Help("The times that a source may be read, if it is too small for its weight."),
]
Config = Annotated[
    _Name | None, Help("The config of a data set on the Hub.", "NAME", "its default one")
]
Split = Annotated[_Name | None, Help("The split of a data set on the Hub.", "NAME", TRAIN)]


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


class SourceSettings(Reading):
    """One source of a dataset."""

    path: str
    weight: Annotated[float, Field(gt=0)] | None = None
    config: Config = None
    split: Split = None
    min_numbers_per_kb: Density = None
    max_epochs: MaxEpochs = 1


# A value that is given beside the sources holds for each one that has none of its own.
SHARED = tuple(name for name in SourceSettings.model_fields if name not in ("path", "weight"))


def _as_mapping(source: Any) -> dict[str, Any]:
    """Read a source that is given by its path, as a mapping, or as a mapping in YAML."""
    if isinstance(source, str) and _MAPPING.match(source):
        try:
            source = yaml.load(source, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise UsageError(f"Cannot read the source {source}: {first_line(error)}") from error
    if isinstance(source, SourceSettings):
        return source.model_dump(exclude_unset=True)
    return dict(source) if isinstance(source, dict) else {"path": source}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def gather_sources(values: dict[str, Any]) -> dict[str, Any]:
    """Return a build's values with either one path in `source`, or whole entries in `sources`."""
    values = dict(values)
    if "source" in values and "sources" in values:
        raise UsageError(f"Give {option('source')} or {option('sources')}, and not both.")
    weights = _as_list(values.pop("weight", []))
    if not values.keys() & {"source", "sources"} and not weights:
        return values
    listed = "sources" in values
    entries = list(map(_as_mapping, _as_list(values.pop("sources" if listed else "source", []))))
    if weights and len(weights) != len(entries):
        raise UsageError(
            f"Give one {option('weight')} for each {option('source')}, in the same order. "
            f"Sources: {len(entries)}. Weights: {len(weights)}."
        )
    if not 1 <= len(entries) <= MOST_SOURCES:
        raise UsageError(f"Give 1 to {MOST_SOURCES} sources, and not {len(entries)}.")
    if not (listed or weights) and [list(entry) for entry in entries] == [["path"]]:
        return values | {"source": entries[0]["path"]}
    for entry, weight in zip(entries, weights, strict=False):
        if entry.setdefault("weight", weight) is not weight:
            raise UsageError(f"The source {entry.get('path')} is given two weights. Remove one.")
    on_hub = [entry for entry in entries if str(entry.get("path")).startswith("hf://")]
    for name in values.keys() & set(SHARED):
        value = values.pop(name)
        for entry in on_hub if on_hub and name in ("config", "split") else entries:
            entry.setdefault(name, value)
    return values | {"sources": entries}
