"""What `evaluate` scores. Light to import: a recipe reads these before any work starts."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from numerologic_core.errors import UsageError
from numerologic_core.settings import Count, Settings

HUB_MMLU = "cais/mmlu"
Dtype = Annotated[
    Literal["float32", "bfloat16", "float16"] | None,
    BeforeValidator(lambda name: None if name == "auto" else name),  # `train`'s name for None.
]


class EvaluateSettings(Settings):
    mmlu: Annotated[str, Field(min_length=1)] | None = None  # A path or a Hub name.
    label: Annotated[str, Field(min_length=1)] = "MMLU"
    limit: Annotated[Count, Field(ge=1)] | None = None  # Questions a subject, or a task.
    style: Literal["letters", "cloze"] = "letters"
    shots: Annotated[Count, Field(ge=0)] | None = None  # Unset: 0, or a further task's own.
    tasks: tuple[str, ...] = ()  # lm-eval's names, or YAML files.
    dtype: Dtype = None
    four_bit: bool = False
    device: str = "auto"

    @field_validator("tasks", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        """Take `a,b` as well as a list, as lm-eval does."""
        items = [value] if isinstance(value, str) else value or []
        if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
            raise UsageError("Give lm-eval's task names or YAML files, such as arc_easy,gsm8k.")
        names = [name.strip() for item in items for name in item.split(",")]
        if "mmlu_continuation" in names:
            raise UsageError("Ask for mmlu_continuation as the task mmlu with the style cloze.")
        return tuple(dict.fromkeys(filter(None, names)))

    @property
    def questions(self) -> str | None:
        """Where MMLU is read from, or None when only other tasks were asked for."""
        return self.mmlu or (HUB_MMLU if not self.tasks or "mmlu" in self.tasks else None)

    @property
    def other_tasks(self) -> list[str]:
        return [name for name in self.tasks if name not in ("mmlu", "none")]
