"""What a user can choose about scoring and about a report. Light to import."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from numerologic_core.errors import UsageError
from numerologic_core.mmlu import HUB_MMLU
from numerologic_core.settings import Count, Help, ModelSettings, Positive, Settings

_Text = Annotated[str, Field(min_length=1)]


class EvaluateSettings(ModelSettings):
    """What `evaluate` scores, and how it asks."""

    mmlu: Annotated[
        _Text | None, Help("MMLU as CSV or Parquet files, or a Hub name.", "PATH", HUB_MMLU)
    ] = None
    label: Annotated[_Text, Help("What tables call those questions.", "TEXT")] = "MMLU"
    limit: Annotated[
        Positive | None, Help("Only the first N questions of each subject or task.", default="all")
    ] = None
    style: Annotated[
        Literal["letters", "cloze"], Help("Score the letters A to D, or the choices' text.")
    ] = "letters"
    shots: Annotated[
        Count | None, Help("Solved examples before each question.", default="0, or a task's own")
    ] = None
    tasks: Annotated[
        tuple[str, ...],
        Help(
            "lm-eval tasks, by name or YAML file. MMLU is then scored only if it is among them or "
            "its path is given. `none` scores only the held-out documents.",
            "A,B",
            repeatable=True,
        ),
    ] = ()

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
        """The tasks to score beside MMLU."""
        return [name for name in self.tasks if name not in ("mmlu", "none")]


class ReportSettings(Settings):
    """How scores are compared."""

    categories: Annotated[str, Help("How subjects are grouped.", "lm-eval|hendrycks")] = "lm-eval"
    replace: Annotated[bool, Help("Replace a report of other scores in the folder.")] = False
