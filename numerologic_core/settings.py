"""What all typed settings share: their help, counts such as `22M`, and errors that name the key."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from numerologic_core.errors import UsageError, unknown
from numerologic_core.formats import Format
from numerologic_core.options import current_naming, option

_COUNT = re.compile(
    r"(\d[\d_]*|\d{1,3}(?:,\d{3})+)(\.\d+)?(e\+?\d{1,2})?\s*([kmbgt]?)", re.I | re.A
)
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


class Help(NamedTuple):
    """Describes a setting. The command line and the Python API offer every setting that has one."""

    text: str
    metavar: str = "N"  # Stands for the value in `--help`. A setting with choices lists those.
    default: str | None = None  # The default in words, where its value would not explain it.
    repeatable: bool = False


def parse_count(value: object) -> int:
    """Read `22M`, `500k`, `1_000`, `1,000` or `2e6` as a whole number."""
    match = _COUNT.fullmatch(str(value).strip())
    if match:
        whole, fraction, exponent, scale = match.groups("")
        count = Decimal(re.sub("[_,]", "", whole) + fraction + exponent) * _SCALES[scale.lower()]
        if count == int(count):
            return int(count)
    raise UsageError(f"{value!r} is not a count. Write a whole number such as 22M, 500k or 1_000.")


def comma_separated(value: Any) -> Any:
    """Return the names in `a,b` or in a list, and leave anything else for pydantic to refuse."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return names
    return [name if isinstance(name, Format) else str(name).strip() for name in names]


def as_list(value: Any) -> Any:
    """Put a single text in a list."""
    return [value] if isinstance(value, str) else value


Count = Annotated[int, BeforeValidator(parse_count)]
Positive = Annotated[Count, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Names = Annotated[tuple[str, ...], BeforeValidator(comma_separated)]

_DTYPE_HELP = Help(
    "The weights' precision. auto is float32 on a CPU, and bfloat16 or float16 on a GPU.",
    "auto|float32|bfloat16|float16",
    "auto",
)
DtypeName = Literal["float32", "bfloat16", "float16"]
# The plans of runs store the default as `auto`, and those of scores and probes as null.
Dtype = Annotated[Literal["auto", DtypeName], _DTYPE_HELP]
DtypeOrNone = Annotated[
    DtypeName | None, BeforeValidator(lambda name: None if name == "auto" else name), _DTYPE_HELP
]
Device = Annotated[str, Help("Where to compute. auto is a GPU if there is one.", "auto|cpu|cuda:N")]
DeviceOrAll = Annotated[
    str,
    Help(
        "Where to compute. auto is a GPU if there is one; all spreads the model over every GPU.",
        "auto|cpu|cuda:N|all",
    ),
]
FourBit = Annotated[bool, Help("Hold the base model's layers in NF4.")]


class Settings(BaseModel):
    """Frozen, keyword-only settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def offered(cls) -> dict[str, Help]:
        """Return the help of each setting that has one, in the order of their declaration."""
        return {
            name: item
            for name, field in cls.model_fields.items()
            for item in field.metadata
            if isinstance(item, Help)
        }

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, where: str | None = None) -> Self:
        """Validate a user's values. An error names the option, or a key of the file `where`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key is also reported as a missing one; the misspelling is the cause.
            problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        path = [part for part in problem["loc"] if isinstance(part, str)]
        cause = None
        if problem["type"] == "extra_forbidden":
            what = "key" if where else "option"
            message = str(unknown(what, problem["loc"][-1], cls._keys_at(path[:-1])))
            path = path[:-1]
        elif problem["type"] == "value_error":
            message = str(cause := problem["ctx"]["error"])
        elif problem["type"] == "missing":
            message = "A value is required."
        else:
            message = f"{problem['msg']}, not {problem['input']!r}."
        if where and not (path and path[-1] in current_naming().beside_recipe):
            names = [where, ".".join(path)]
        elif where:
            names = [option(path[-1])]
        else:  # A key inside one of several items, such as a source's weight, follows its option.
            inner = [name for name in path[1:] if name in cls._keys_at(path[:1])]
            names = [*map(option, path[:1]), *inner]
        raise UsageError(": ".join(filter(None, [*names, message]))) from cause

    def changed(self, **values: object) -> Self:
        """Return a validated copy with these values. None leaves a setting as it is."""
        given = {name: value for name, value in values.items() if value is not None}
        return self.parse(self.model_dump(exclude_unset=True) | given)

    @classmethod
    def _keys_at(cls, path: list[str]) -> list[str]:
        model: Any = cls
        for key in path:
            if get_origin(model) is dict:  # The key is a name of the user's, such as an arm's.
                model = get_args(model)[1]
                continue
            model = model.model_fields[key].annotation
            if get_origin(model) is not dict:
                model = (get_args(model) or [model])[0]  # A section that may be left out.
        return list(getattr(model, "model_fields", ()))


class ModelSettings(Settings):
    """How a model is loaded for scoring or generating."""

    dtype: DtypeOrNone = None
    four_bit: FourBit = False
    device: DeviceOrAll = "auto"
