"""NumeroLogic's arithmetic experiments: generate the problems, train and ask each arm, report."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from evaluation.problems.arithmetic.paper import TABLES
from numerologic.experiments.problems import ProblemRecipe
from numerologic.experiments.recipe import Job
from numerologic_core.errors import UsageError
from numerologic_core.problems.arithmetic.sampling import ProblemSettings, check_tasks, draw_tasks
from numerologic_core.problems.arithmetic.tasks import Task
from numerologic_core.problems.problem import OPENING
from numerologic_core.settings import Positive
from pipeline.settings import Formats


class ArithmeticRecipe(ProblemRecipe):
    """Number formats compared on some arithmetic tasks."""

    COMMAND = "arithmetic"
    SECTIONS = ("tasks", "problems", "train", "curve")
    LISTS = ("formats",)
    PATHS = ("model", *LISTS)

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

    def jobs(self, root: Path, *, device: str | None = None) -> list[Job]:
        from evaluation.problems.answers import exact
        from evaluation.problems.arithmetic.analysis import Run
        from evaluation.problems.arithmetic.report import report
        from pipeline.writing.problems import Layout, build_problems

        checked_device = self.checked_device(device)
        tokenizer, context = self.tokenizer_and_context(self.model)
        layout = Layout(tokenizer, self.formats, context, self.problems.loss == "target")
        results = {name: {arm: list[Run]() for arm in self.formats} for name in self.datasets}

        def generate() -> None:
            opening = {"opening": OPENING} if self.model else {}
            for name, counts in self.datasets.items():
                plan = self.problems.model_dump(exclude={"loss"})
                plan["tasks"] = [[str(task), count] for task, count in counts.items()]
                draw = partial(draw_tasks, counts, self.problems, **opening)
                build_problems(draw, plan | opening, layout, root / name / "dataset")

        def run_arm(name: str, seed: int, arm: str) -> None:
            run = self.train_and_answer(self.model, root / name, arm, seed, checked_device, exact)
            results[name][arm].append(run)

        trained = self.description(str(self.model))
        if len(self.tasks) > 1:
            trained += ", for all tasks at once" if self.together else ", for each task"
        arms = [
            Job(f"{name}: {arm}, seed {seed}", partial(run_arm, name, seed, arm), "train")
            for name, seed, arm in product(self.datasets, self.seeds, self.formats)
        ]
        write = partial(report, trained, [*results.values()], root / "report", paper=self.paper)
        return [Job("Generating the problems", generate), *arms, Job("Reporting", write)]
