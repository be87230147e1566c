"""Running an arithmetic recipe: generate the problems, train and score each arm, report."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from pathlib import Path

from evaluation.problems.arithmetic.analysis import Arms, Run
from evaluation.problems.arithmetic.report import report
from evaluation.rendering.terminal import show
from numerologic.experiments.arithmetic_recipe import ArithmeticRecipe
from numerologic.experiments.arm import train_and_answer
from numerologic.experiments.stages import Experiment
from numerologic_core.problems.arithmetic.sampling import draw_tasks
from numerologic_core.problems.arithmetic.tasks import Task
from numerologic_core.problems.problem import OPENING
from pipeline.writing.problems import Layout, build_problems


def run_arithmetic(recipe: ArithmeticRecipe, out: str | Path, device: str | None = None) -> None:
    """Do every stage that `out` still lacks. Each refuses a folder begun with other settings."""
    experiment = Experiment(out, "arithmetic")
    placed = recipe.on_device(device)
    root, problems = experiment.root, recipe.problems
    tokenizer, context = recipe.reader(recipe.model)
    layout = Layout(tokenizer, recipe.formats, context, problems.loss == "target")
    count = len(recipe.datasets) * len(recipe.seeds) * len(recipe.formats)
    with experiment.running(stages=count + 2) as begin:
        begin("Generating the problems")
        for name, counts in recipe.datasets.items():
            _build(recipe, counts, layout, root / name / "dataset")
        results: list[Arms] = []
        for name in recipe.datasets:
            arms: dict[str, list[Run]] = {arm: [] for arm in recipe.formats}
            for seed, arm in product(recipe.seeds, recipe.formats):
                begin(f"{name}: {arm}, seed {seed}")
                arms[arm].append(train_and_answer(placed, recipe.model, root / name, arm, seed))
            results.append(arms)
        begin("Reporting")
        experiment.keep_recipe(recipe.model_dump(mode="json", exclude_unset=True))
        model = recipe.description(str(recipe.model))
        if len(recipe.tasks) > 1:
            model += ", for all tasks at once" if recipe.together else ", for each task"
        show(report(model, results, root / "report", paper=recipe.paper))


def _build(recipe: ArithmeticRecipe, counts: Mapping[Task, int], layout: Layout, out: Path) -> None:
    settings = recipe.problems.model_dump(exclude={"loss"})
    settings["tasks"] = [[str(task), count] for task, count in counts.items()]
    opening = {"opening": OPENING} if recipe.model else {}
    draw = partial(draw_tasks, counts, recipe.problems, **opening)
    build_problems(draw, settings | opening, layout, out)
