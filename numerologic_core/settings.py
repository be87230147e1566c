"""What all typed settings share: counts such as `22M`, and errors that name the key."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from numerologic_core.errors import UsageError, unknown
from numerologic_core.formats import Format

_COUNT = re.compile(
    r"(\d[\d_]*|\d{1,3}(?:,\d{3})+)(\.\d+)?(e\+?\d{1,2})?\s*([kmbgt]?)", re.I | re.A
)
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


def parse_count(value: object) -> int:
    """Read `22M`, `500k`, `1_000`, `1,000` or `2e6` as a whole number."""
    match = _COUNT.fullmatch(str(value).strip())
    if match:
        whole, fraction, exponent, scale = match.groups("")
        count = Decimal(re.sub("[_,]", "", whole) + fraction + exponent) * _SCALES[scale.lower()]
        if count == int(count):
            return int(count)
    raise UsageError(f"{value!r} is not a count. Write a whole number such as 22M, 500k or 1_000.")


Count = Annotated[int, BeforeValidator(parse_count)]


def comma_separated(value: Any) -> Any:
    """Names from `a,b` or from a list."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return names
    return [name if isinstance(name, Format) else str(name).strip() for name in names]


class Settings(BaseModel):
    """Frozen, keyword-only settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, where: str | None = None) -> Self:
        """Validate a user's values. Errors name a `--flag`, or a key of the file `where`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key is also reported as a missing one; the misspelling is the cause.
            problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        path = [part for part in problem["loc"] if isinstance(part, str)]
        if problem["type"] == "extra_forbidden":
            message = str(unknown("key", problem["loc"][-1], cls._keys_at(path[:-1])))
            path = path[:-1]
        elif problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            message = "A value is required."
        else:
            message = f"{problem['msg']}, not {problem['input']!r}."
        if where:
            raise UsageError(": ".join(filter(None, [where, ".".join(path), message])))
        raise UsageError(f"--{path[0].replace('_', '-')}: {message}" if path else message)

    def changed(self, **values: object) -> Self:
        """Return a validated copy with these values. None leaves a setting as it is."""
        given = {name: value for name, value in values.items() if value is not None}
        return self.parse(self.model_dump(exclude_unset=True) | given)

    @classmethod
    def _keys_at(cls, path: list[str]) -> list[str]:
        model: Any = cls
        for key in path:
            model = model.model_fields[key].annotation
            model = (get_args(model) or [model])[0]  # A section that may be left out.
        return list(getattr(model, "model_fields", ()))
