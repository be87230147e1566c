"""Goat's experiments: make the examples, ask the base models, train and ask each arm, report."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from numerologic.experiments.kinds.goat_settings import ChainName, Shots
from numerologic.experiments.kinds.problem_jobs import ProblemSet, read_run
from numerologic.experiments.kinds.problems import ProblemRecipe
from numerologic.experiments.recipe import folder_name
from numerologic.experiments.running.graph import Job, report_job
from numerologic_core.errors import UsageError
from numerologic_core.modeling.models import describe
from numerologic_core.problems.goat.examples import (
    Examples,
    Test,
    draw_tests,
    source_named,
    with_shots,
)
from numerologic_core.problems.goat.settings import ExampleSettings
from numerologic_core.problems.goat.shapes import Mix, Shape
from numerologic_core.problems.goat.solver import Chain
from numerologic_core.problems.problem import OPENING, Problem
from numerologic_core.settings import Names, Positive, comma_separated

if TYPE_CHECKING:
    from evaluation.problems.arithmetic.analysis import Run
    from evaluation.rendering import Document

# The chains that change some targets of an operation.
_ABLATIONS = {
    "mul": ("no-split", "no-expansion", "no-adding", "none"),
    "div": ("no-middle", "none"),
}
# As no arithmetic recipe names a task: `mix`, `add-3`, `mul-4x8` or `copy-5`.
_GOAT_TASK = re.compile(r"mix|(?!sin|sqrt)[a-z]+_\d+(x\d+)?")


def answer_with_shots(
    model: str, problems: Sequence[Problem], shots: int, out: Path, device: str
) -> None:
    """Have a model answer some problems as it is, after `shots` solved examples."""
    from evaluation.problems.answers import answer
    from evaluation.problems.goat.grading import grade

    grader = partial(grade, taught=bool(shots) or describe(model).trained)
    answer(model, with_shots(problems, shots), out, grader, device=device)


class GoatRecipe(ProblemRecipe):
    """Models, chains of thought and number formats compared on Goat's problems."""

    COMMAND = "goat run"
    SECTIONS = ("tasks", "mix", "problems", "train", "curve")
    LISTS = ("model", "formats", "test_on")
    PATHS = (*LISTS, *ProblemRecipe.ARM_PATHS)

    model: Names = ()
    tasks: dict[str, Positive]  # `mix` or shapes, each with its examples and a model of its own.
    test_on: Names = ()  # By default a shape is tested on itself, and the mix on the paper's grid.
    chains: Annotated[tuple[ChainName, ...], BeforeValidator(comma_separated)] = Field(
        default=("full",), min_length=1
    )
    untuned: Annotated[tuple[Shots, ...], BeforeValidator(comma_separated)] = ()
    mix: Mix
    problems: ExampleSettings

    @staticmethod
    def recognises(values: dict[str, Any]) -> bool:
        """Say whether a recipe with `tasks` is one of Goat's, and not an arithmetic one."""
        own_keys = values.keys() & {"test_on", "chains", "untuned", "mix"}
        return bool(own_keys) or all(map(_GOAT_TASK.fullmatch, values["tasks"]))

    @field_validator("tasks")
    @classmethod
    def _known_tasks(cls, counts: dict[str, int]) -> dict[str, int]:
        named = {str(source_named(name.replace("_", "-"), n)): n for name, n in counts.items()}
        if not named or len(named) < len(counts):
            raise UsageError("List at least one task, each only once, as `mix: 1M`.")
        return named

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        lists = {"model": [*map(folder_name, self.model)], "chains": self.chains}
        for key, values in (lists | {"untuned": self.untuned}).items():
            if len(set(values)) < len(values):
                raise UsageError(f"{key}: Two of these have the same name. Give each only once.")
        if len(self.tasks) > 1 and (self.test_on or "mix" in self.tasks):
            raise UsageError("With `test_on` or the mix, list one task: each trains its own model.")
        if self.untuned and self.scratch:
            raise UsageError("untuned: A model from scratch knows nothing before training.")
        return self

    def _chains_of(self, task: str) -> list[Chain]:
        """Return the baseline chain, and those of the others that change this task's targets."""
        changes = self.chains if task == "mix" else ("full", *_ABLATIONS.get(task[:3], ()))
        return [self.chains[0], *(chain for chain in self.chains[1:] if chain in changes)]

    def _arm_name(self, model: str | None, words: Sequence[str]) -> str:
        """Name an arm by some words, after its model if the recipe has several."""
        if len(self.model) > 1:
            words = [folder_name(model), *words]
        return " ".join(words) or "tuned"

    def _problem_set(
        self, task: str, model: str | None, chain: Chain, tests: Sequence[Test]
    ) -> ProblemSet:
        from evaluation.problems.goat.grading import grade

        source, count = self.mix if task == "mix" else Shape.named(task), self.tasks[task]
        examples = Examples(source, count, tests, chain, self.problems, OPENING if model else "")
        return ProblemSet(
            folder=f"{task}/{folder_name(model)}-{chain}",
            model=self.scratch or str(model),
            count=count,
            draw=examples.draw,
            plan=examples.plan,
            targets_only=True,
            grade=grade,
        )

    def _base_models(self, task: str) -> Iterator[tuple[str, str, str, int]]:
        """Yield the arm, folder, model and shots of each of the models before its training."""
        for model, shots in product(self.model, self.untuned):
            arm = self._arm_name(model, [f"{shots}-shot"])
            yield arm, f"{task}/{folder_name(model)}-{shots}-shot", model, shots

    def jobs(self, root: Path, *, device: str | None = None) -> list[Job]:
        from evaluation.problems.goat.report import report

        lessons, models = self.lessons(root, device), self.model or [None]
        tests = {
            task: draw_tests(self.test_on or ["grid" if task == "mix" else task], self.problems)
            for task in self.tasks
        }
        sets = {
            (task, model, chain): self._problem_set(task, model, chain, tests[task])
            for task in self.tasks
            for model, chain in product(models, self._chains_of(task))
        }
        jobs = lessons.jobs([*sets.values()])
        # The folders of the answers of the models that are not trained here, by task and arm.
        before, outside = dict[tuple[str, str], str](), dict[tuple[str, str], str]()

        def ask(task: str, folder: str, model: str, shots: int) -> None:
            problems = [test.problem(self.chains[0], OPENING) for test in tests[task]]
            work = partial(answer_with_shots, model, problems, shots, root / folder, lessons.device)
            jobs.append(Job(folder, "evaluate", work))

        for task in self.tasks:
            for arm, folder, model, shots in self._base_models(task):
                before[task, arm] = folder
                ask(task, folder, model, shots)
            for arm, model in self.outside_models.items():
                outside[task, arm] = f"{task}/outside/{arm}"
                ask(task, outside[task, arm], model, 0)

        def write() -> "Document":
            results: dict[str, dict[str, list[Run]]] = {task: {} for task in self.tasks}
            for (task, arm), folder in before.items():
                results[task][arm] = [read_run(root / folder)]
            for ((task, model, chain), problems), variant in product(
                sets.items(), lessons.variants
            ):
                choices = ((chain, self.chains), (variant.arm, lessons.variants))
                arm = self._arm_name(model, [word for word, among in choices if len(among) > 1])
                results[task][arm] = lessons.read(problems, variant.arm)
            for (task, arm), folder in outside.items():
                results[task][arm] = [read_run(root / folder)]
            trained = self.description(" or ".join(self.model))
            return report(trained, [*results.values()], root / "report")

        return [*jobs, report_job(write, jobs)]
