"""The settings of one arithmetic experiment."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from evaluation.arithmetic.paper import TABLES
from experiment import recipe_file
from experiment.recipe_file import Seeds
from numerologic.arithmetic.sampling import ProblemSettings, check_tasks
from numerologic.arithmetic.tasks import Task
from numerologic.errors import UsageError
from numerologic.settings import Count, Settings
from pipeline.settings import Formats
from pretrain.settings import Architecture, Positive, TrainSettings

PACKAGED = recipe_file.PACKAGED / "arithmetic"
_SECTIONS = ("tasks", "problems", "train", "curve")
# Settings of `train` that the experiment derives, and the keys that stand for them.
_DERIVED = {
    "seed": "`seeds`",
    "tokens": "`tasks` and `train.passes`",
    "batch_tokens": "`batch`",
    "milestone_tokens": "`curve.points`",
}
_LORA_ONLY = ("rank", "alpha", "marker_lr", "embedding_lr", "embeddings", "four_bit", "fsdp")


class Curve(Settings):
    points: int = Field(default=8, ge=1, le=100)  # Evenly spaced, the end among them.
    tests: Annotated[Count, Field(ge=1)] = 500  # Of each task, at every point.


class ArithmeticRecipe(Settings):
    model: str | None = None
    scratch: Architecture | None = None
    formats: Formats
    seeds: Seeds = (0,)
    tasks: dict[str, Positive]  # The training problems of each.
    together: bool = False  # One model learns all the tasks.
    batch: Positive = 64  # Rows in a step.
    paper: int | None = None  # The table to show beside the results.
    problems: ProblemSettings
    train: TrainSettings
    curve: Curve

    @field_validator("tasks")
    @classmethod
    def _known_tasks(cls, counts: dict[str, int]) -> dict[str, int]:
        named = {str(Task.named(name.replace("_", "-"))): count for name, count in counts.items()}
        if not named or len(named) < len(counts):
            raise UsageError("List at least one task, each only once, as `add-int-3: 10k`.")
        return named

    @field_validator("paper")
    @classmethod
    def _known_table(cls, number: int | None) -> int | None:
        if number is not None and number not in TABLES:
            raise UsageError(f"The paper's arithmetic tables are {', '.join(map(str, TABLES))}.")
        return number

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if (self.model is None) == (self.scratch is None):
            raise UsageError("Give either a pretrained `model` or the shape of one from `scratch`.")
        unused = [key for key in _LORA_ONLY if key in self.train.model_fields_set]
        if self.scratch and unused:
            raise UsageError(f"train.{unused[0]} has no effect from scratch. Remove it.")
        for counts in self.datasets.values():
            check_tasks(counts, self.problems)
        return self

    @property
    def datasets(self) -> dict[str, dict[Task, int]]:
        """The tasks of each dataset, by the name of its folder."""
        counts = {Task.named(name): count for name, count in self.tasks.items()}
        if self.together:
            return {"together": counts}
        return {str(task): {task: count} for task, count in counts.items()}


def load_arithmetic_recipe(
    name: str, *, model: str | None = None, formats: str | None = None, seeds: str | None = None
) -> ArithmeticRecipe:
    """A packaged recipe or a YAML file, with the command line's choices on top."""
    path, values = recipe_file.read(name, PACKAGED, _SECTIONS)
    for key, instead in _DERIVED.items():
        if key in values["train"]:
            raise UsageError(f"{name}: train.{key}: An arithmetic recipe sets this by {instead}.")
    if model is not None and "scratch" in values:
        raise UsageError(f"{name} trains from scratch, so --model does not apply. Leave it out.")
    if "model" in values:
        values["model"] = recipe_file.beside(path, values["model"])
    chosen: dict[str, Any] = {"model": model, "formats": formats, "seeds": seeds}
    values |= {key: value for key, value in chosen.items() if value is not None}
    return ArithmeticRecipe.parse(values, where=name)
