"""Running a Goat recipe, and scoring one model on Goat's problems."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

from evaluation.problems.answers import answer
from evaluation.problems.arithmetic.analysis import Run
from evaluation.problems.goat.grading import grade
from evaluation.problems.goat.report import report
from evaluation.rendering.terminal import show
from numerologic.experiments.arm import train_and_answer
from numerologic.experiments.goat_recipe import GoatRecipe
from numerologic.experiments.recipe_file import folder_name
from numerologic.experiments.stages import Experiment
from numerologic_core.modeling.models import describe
from numerologic_core.problems.goat.examples import Examples, draw_tests, with_shots
from numerologic_core.problems.problem import OPENING, Problem
from pipeline.writing.problems import Layout, build_problems


def run_goat(recipe: GoatRecipe, out: str | Path, device: str | None = None) -> None:
    """Do every stage that `out` still lacks. Each refuses a folder begun with other settings."""
    experiment = Experiment(out, "goat run")
    placed = recipe.on_device(device)
    models: Sequence[str | None] = recipe.model or [None]
    readers = {model: recipe.reader(model) for model in models}
    tests = {
        task: draw_tests(recipe.test_on or ["grid" if task == "mix" else task], recipe.problems)
        for task in recipe.tasks
    }
    folders = {
        (task, model, chain): experiment.root / task / f"{folder_name(model)}-{chain}"
        for task in recipe.tasks
        for model, chain in product(models, recipe.chains_of(task))
    }
    untuned = list(product(recipe.tasks, recipe.model, recipe.untuned))
    trained = list(product(folders, recipe.seeds, recipe.formats))
    results: dict[str, dict[str, list[Run]]] = {task: {} for task in recipe.tasks}

    def name(model: str | None, *parts: str) -> str:
        return " ".join(filter(None, [folder_name(model) * (len(models) > 1), *parts])) or "tuned"

    with experiment.running(stages=len(untuned) + len(trained) + 2) as begin:
        begin("Generating the examples")
        for (task, model, chain), folder in folders.items():
            source, count, opening = recipe.source(task), recipe.tasks[task], OPENING * bool(model)
            examples = Examples(source, count, tests[task], chain, recipe.problems, opening)
            tokenizer, context = readers[model]
            layout = Layout(tokenizer, recipe.formats, context, targets_only=True)
            build_problems(examples.draw, examples.plan, layout, folder / "dataset")
        for task, model, shots in untuned:
            begin(f"{task}: {(arm := name(model, f'{shots}-shot'))}")
            problems = [test.problem(recipe.chains[0], OPENING) for test in tests[task]]
            folder = experiment.root / task / f"{folder_name(model)}-{shots}-shot"
            results[task][arm] = [_answer(model, problems, shots, folder, placed.train.device)]
        for (task, model, chain), seed, format in trained:
            arm = name(model, chain * (len(recipe.chains) > 1), format * (len(recipe.formats) > 1))
            begin(f"{task}: {arm}, seed {seed}")
            run = train_and_answer(placed, model, folders[task, model, chain], format, seed, grade)
            results[task].setdefault(arm, []).append(run)
        begin("Reporting")
        experiment.keep_recipe(recipe.model_dump(mode="json", exclude_unset=True))
        description = recipe.description(" or ".join(recipe.model))
        show(report(description, [*results.values()], experiment.root / "report"))


def _answer(model: str, problems: Sequence[Problem], shots: int, out: Path, device: str) -> Run:
    taught = bool(shots) or describe(model).trained
    prompted = with_shots(problems, shots)
    return Run(answer(model, prompted, out, partial(grade, taught=taught), device=device), [])


def score_goat(
    model: str,
    problems: Sequence[Problem],
    shots: int,
    out: str | Path,
    *,
    maybe_seen: bool,
    device: str,
) -> None:
    experiment, info = Experiment(out, "goat score"), describe(model)
    with experiment.running(stages=2) as begin:
        begin("Answering")
        run = _answer(model, problems, shots, experiment.root / "answers", device)
        begin("Reporting")
        name = Path(info.name).name + ", which may have trained on these tests" * maybe_seen
        show(report(name, [{f"{shots}-shot": [run]}], experiment.root / "report"))
