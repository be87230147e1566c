"""What a user can choose about scoring and about a report. Light to import."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from numerologic_core.errors import UsageError
from numerologic_core.mmlu import HUB_MMLU
from numerologic_core.settings import Count, Help, ModelSettings, Positive, Settings

_Text = Annotated[str, Field(min_length=1)]

Style = Literal["letters", "cloze"]
BASE_NAMES = ("base", "untouched")  # What a comparison may call the base model.


def _arm_name(name: str) -> str:
    name = " ".join(name.split())
    if not name or ":" in name or "," in name:
        raise UsageError(f"{name!r} cannot name an arm. Give a name without a colon or a comma.")
    if name in BASE_NAMES:
        raise UsageError(f"{name!r} stands for the base model in every report. Give another name.")
    return name


def _comparison(text: str) -> str:
    names = [" ".join(name.split()) for name in text.split(":")]
    if len(names) != 2 or not all(names):
        raise UsageError(f"{text!r} is not a comparison. Write ARM:BASELINE, such as mine:plain.")
    if names[0] == names[1]:
        raise UsageError(f"{text!r} compares an arm with itself. Name two different ones.")
    return ":".join(names)


def _comparisons(value: Any) -> tuple[str, ...]:
    """Read `a:b,c:d` or a list of such texts. YAML reads the item `a: b` as a mapping."""
    if value is None:
        return ()
    texts = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, Mapping) and len(item) == 1:
            ((arm, baseline),) = item.items()
            if isinstance(arm, str) and isinstance(baseline, str):
                item = f"{arm}:{baseline}"
        if not isinstance(item, str):
            raise UsageError(
                f"{item!r} is not a comparison. Give a list of ARM:BASELINE, such as mine:plain."
            )
        texts += item.split(",")
    return tuple(dict.fromkeys(map(_comparison, texts)))


def _task_data(value: Any) -> dict[str, str]:
    """Read a mapping from tasks to paths, a text `TASK=PATH`, or a list of such texts."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        for item in items:
            if not isinstance(item, str) or "=" not in item:
                raise UsageError(f"{item!r} is not TASK=PATH, such as gsm8k=data/gsm8k.")
        pairs = [tuple(item.split("=", 1)) for item in items]
    paths: dict[str, str] = {}
    for task, path in pairs:
        if not isinstance(task, str) or not task.strip():
            raise UsageError(f"{path!r} is given to no task. Name one, as in gsm8k=data/gsm8k.")
        if not isinstance(path, str | os.PathLike) or not str(path).strip():
            raise UsageError(f"{task} needs the path of its files, not {path!r}.")
        if paths.setdefault(task.strip(), os.fspath(path)) != os.fspath(path):
            raise UsageError(f"{task} is given two paths. Put its files in one folder.")
    return paths


ArmName = Annotated[str, AfterValidator(_arm_name)]
Comparisons = Annotated[tuple[str, ...], BeforeValidator(_comparisons)]  # Each is `arm:baseline`.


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
        Literal["letters", "cloze", "both"],
        Help("Score the letters A to D, the choices' text, or both."),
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
    task_data: Annotated[
        dict[str, str],
        BeforeValidator(_task_data),
        Help(
            "Local files for a task, in place of its download.",
            "TASK=PATH",
            "none",
            repeatable=True,
        ),
    ] = {}
    name: Annotated[
        ArmName | None,
        Help("What reports call this model's arm.", "ARM", "from its format and loss"),
    ] = None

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
    def styles(self) -> tuple[Style, ...]:
        """The styles in which MMLU is scored."""
        return ("letters", "cloze") if self.style == "both" else (self.style,)

    @property
    def other_tasks(self) -> list[str]:
        """The tasks to score beside MMLU."""
        return [name for name in self.tasks if name not in ("mmlu", "none")]


class ReportSettings(Settings):
    """How scores are compared."""

    categories: Annotated[str, Help("How subjects are grouped.", "lm-eval|hendrycks")] = "lm-eval"
    compare: Annotated[
        Comparisons,
        Help(
            "The comparisons to make, in order. The first is the primary result.",
            "ARM:BASELINE",
            "each arm against plain",
            repeatable=True,
        ),
    ] = ()
    primary: Annotated[
        _Text | None,
        Help("The measure of the primary result. Name it in advance.", "MEASURE", "accuracy"),
    ] = None
    select: Annotated[
        Literal["equal", "best"],
        Help("Compare swept arms at equal settings, or each at its best on held-out documents."),
    ] = "equal"
    replace: Annotated[bool, Help("Replace a report of other scores in the folder.")] = False
