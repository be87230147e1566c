"""Adding to a begun experiment: where further arms and tasks go, so that its folders stay."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evaluation.settings import EvaluateSettings
from numerologic_core.artifacts.checksums import DamageError
from numerologic_core.artifacts.folders import MANIFEST, PLAN, read_record
from numerologic_core.artifacts.run import RunManifest
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.formats import stored_format
from pipeline.settings import MMLU
from pretrain.settings import TrainSettings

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
        for name in first:  # The arm may have been removed from the recipe, and its code with it.
            stored_format(name, None, parent / DATASET)
        added = {f"{DATASET}-{name}": (*first, name) for name in formats if name not in first}
        return cls({DATASET: first, **added})

    def holding(self, format: str) -> str:
        """Return the name of the dataset from which an arm in this format is trained."""
        return next(name for name, formats in self.formats.items() if format in formats)


def check_precision(run: Path, settings: TrainSettings) -> None:
    """Refuse to train a run if `dtype: auto` would come out otherwise than for those beside it.

    The runs would then be neither seeds of one arm nor a fair comparison.
    """
    if settings.dtype != "auto" or (run / MANIFEST).exists():
        return
    from numerologic_core.modeling.devices import choose_placement

    placement = choose_placement(settings.device)
    for other in sorted(path.parent for path in run.parent.glob(f"*/{MANIFEST}")):
        if (begun_with(other, "run") or {}).get("dtype") != "auto":
            continue
        with suppress(DamageError):  # Its own job repairs it.
            dtype = RunManifest.read(Folder.at(other)).training["dtype"]
            if dtype != placement.dtype_name:
                raise UsageError(
                    f"{other} was trained in {dtype}, and this run would be on {placement}. "
                    "Continue on a device of the first kind, or set train.dtype and begin again "
                    "in a new folder."
                )


def _with_tasks(settings: EvaluateSettings, tasks: Sequence[str]) -> EvaluateSettings:
    """Return the settings for scoring only some of their tasks, of which MMLU may be one."""
    mmlu = settings.mmlu if MMLU in tasks else None  # Its path alone would ask for it.
    task_data = {task: path for task, path in settings.task_data.items() if task in tasks}
    update = {"tasks": tuple(tasks) or ("none",), "mmlu": mmlu, "task_data": task_data}
    return settings.model_copy(update=update)


def score_parts(folder: Path, settings: EvaluateSettings) -> dict[str, EvaluateSettings]:
    """Divide a model's scoring among `folder` and others beside it, by the folders' names.

    A new folder gets everything. One that is begun keeps what it has, and each further task gets
    a folder such as `plain-seed0+gsm8k`.
    """
    from evaluation.scoring.tasks import task_names

    begun = begun_with(folder, "scores")
    if begun is None:
        return {folder.name: settings}
    # A task is asked for by its name or its file, and a plan records its name.
    names = task_names(settings) | ({MMLU: MMLU} if settings.questions else {})
    begun_names = [*begun.get("tasks", {}), *([MMLU] if begun.get("questions") else [])]
    kept = [task for task, name in names.items() if name in begun_names]
    parts = {folder.name: settings if len(kept) == len(names) else _with_tasks(settings, kept)}
    for task, name in names.items():
        if task not in kept:
            parts[f"{folder.name}+{name}"] = _with_tasks(settings, [task])
    return parts
