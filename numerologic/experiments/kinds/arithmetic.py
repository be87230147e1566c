"""NumeroLogic's arithmetic experiments: generate the problems, train and ask each arm, report."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import field_validator, model_validator

from evaluation.problems.arithmetic.paper import TABLES
from numerologic.experiments.kinds.problem_jobs import ProblemSet
from numerologic.experiments.kinds.problems import ProblemRecipe
from numerologic.experiments.running.graph import Job, report_job
from numerologic_core.errors import UsageError
from numerologic_core.problems.arithmetic.sampling import ProblemSettings, check_tasks, draw_tasks
from numerologic_core.problems.arithmetic.tasks import Task
from numerologic_core.problems.problem import OPENING
from numerologic_core.settings import Positive

if TYPE_CHECKING:
    from evaluation.rendering import Document


class ArithmeticRecipe(ProblemRecipe):
    """Number formats compared on some arithmetic tasks."""

    COMMAND = "arithmetic"
    SECTIONS = ("tasks", "problems", "train", "curve")
    LISTS = ("formats",)
    PATHS = ("model", *LISTS, *ProblemRecipe.ARM_PATHS)

    model: str | None = None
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
        if not self.model_fields_set & {"formats", "arms"}:
            raise UsageError("formats: A value is required, unless `arms` is given.")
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

    def _problem_set(self, name: str) -> ProblemSet:
        from evaluation.problems.answers import exact

        counts, opening = self.datasets[name], {"opening": OPENING} if self.model else {}
        plan = self.problems.model_dump(exclude={"loss"})
        plan["tasks"] = [[str(task), count] for task, count in counts.items()]
        return ProblemSet(
            folder=name,
            model=self.scratch or str(self.model),
            count=sum(counts.values()),
            draw=partial(draw_tasks, counts, self.problems, **opening),
            plan=plan | opening,
            targets_only=self.problems.loss == "target",
            grade=exact,
        )

    def jobs(self, root: Path, *, device: str | None = None) -> list[Job]:
        from evaluation.problems.arithmetic.report import report

        lessons, sets = self.lessons(root, device), [*map(self._problem_set, self.datasets)]
        jobs = lessons.jobs(sets)
        for problems, (arm, model) in product(sets, self.outside_models.items()):
            jobs.append(lessons.outside_job(problems, arm, model))

        def write() -> "Document":
            trained = self.description(str(self.model))
            if len(self.tasks) > 1:
                trained += ", for all tasks at once" if self.together else ", for each task"
            arms = self.all_arms(self.formats)
            results = [{arm: lessons.read(problems, arm) for arm in arms} for problems in sets]
            return report(trained, results, root / "report", paper=self.paper)

        return [*jobs, report_job(write, jobs)]
