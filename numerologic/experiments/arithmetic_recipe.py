"""The settings of one arithmetic experiment."""

from typing import Self

from pydantic import field_validator, model_validator

from evaluation.problems.arithmetic.paper import TABLES
from numerologic.experiments import recipe_file
from numerologic.experiments.trial import Trial, read_trial
from numerologic_core.errors import UsageError
from numerologic_core.problems.arithmetic.sampling import ProblemSettings, check_tasks
from numerologic_core.problems.arithmetic.tasks import Task
from pipeline.settings import Formats
from pretrain.settings import Positive

PACKAGED = recipe_file.PACKAGED / "arithmetic"


class ArithmeticRecipe(Trial):
    model: str | None = None
    formats: Formats
    tasks: dict[str, Positive]  # The training problems of each.
    together: bool = False  # One model learns all the tasks.
    paper: int | None = None  # The table to show beside the results.
    problems: ProblemSettings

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


def load_arithmetic_recipe(name: str, **chosen: str | None) -> ArithmeticRecipe:
    values = read_trial(name, PACKAGED, ["tasks", "problems"], **chosen)
    return ArithmeticRecipe.parse(values, where=name)
