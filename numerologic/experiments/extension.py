"""Where the further arms and tasks of a begun experiment go. Its folders stay as they are."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evaluation.settings import EvaluateSettings
from numerologic_core.artifacts.folders import PLAN, read_record
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError

DATASET = "dataset"


def begun_with(folder: Path, kind: str) -> dict[str, Any] | None:
    """Return the settings with which a folder of some kind was begun, if it was."""
    with suppress(UsageError):  # Its own stage says what is wrong with a plan.
        if (plan := read_record(Folder.at(folder), PLAN)) and plan["kind"] == kind:
            return dict(plan.get("settings", {}))
    return None


class Datasets(NamedTuple):
    """The datasets of an experiment: the first one, and one more for each format added since."""

    formats: dict[str, tuple[str, ...]]  # Of each, by the name of its folder.

    @classmethod
    def in_folder(cls, parent: Path, formats: Sequence[str]) -> "Datasets":
        """Find where each of these formats is, or is to be, among the datasets in `parent`."""
        first = tuple((begun_with(parent / DATASET, "dataset") or {}).get("formats", formats))
        added = {f"{DATASET}-{name}": (*first, name) for name in formats if name not in first}
        return cls({DATASET: first, **added})

    def holding(self, format: str) -> str:
        """Return the name of the dataset from which an arm in this format is trained."""
        return next(name for name, formats in self.formats.items() if format in formats)


def score_parts(folder: Path, settings: EvaluateSettings) -> dict[str, EvaluateSettings]:
    """Divide a model's scoring among `folder` and those beside it, by their names' endings.

    A new folder gets everything, under the ending "". One that is begun keeps what it has, and each
    further task gets a folder such as `plain-seed0+gsm8k`.
    """
    from evaluation.scoring.tasks import task_names

    begun = begun_with(folder, "scores")
    if begun is None:
        return {"": settings}
    names = task_names(settings)
    added = {name: spec for spec, name in names.items() if name not in begun.get("tasks", {})}
    kept = [spec for spec in settings.other_tasks if spec not in added.values()]

    def only(tasks: Sequence[str]) -> EvaluateSettings:
        mmlu = settings.mmlu if "mmlu" in tasks else None
        return settings.model_copy(update={"tasks": tuple(tasks) or ("none",), "mmlu": mmlu})

    if settings.questions and begun.get("questions"):
        kept.append("mmlu")
    elif settings.questions:
        added["mmlu"] = "mmlu"
    if not added:
        return {"": settings}
    return {"": only(kept), **{f"+{name}": only([spec]) for name, spec in added.items()}}
