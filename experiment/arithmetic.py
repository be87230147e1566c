"""Running an arithmetic recipe: generate the problems, train and score each arm, report."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from pathlib import Path

from evaluation.arithmetic.analysis import Arms, Run
from evaluation.arithmetic.answers import answer
from evaluation.arithmetic.report import report
from experiment.arithmetic_recipe import ArithmeticRecipe
from experiment.stages import Experiment
from numerologic.arithmetic.sampling import draw_tasks
from numerologic.arithmetic.tasks import Task
from numerologic.dataset import Dataset
from numerologic.models import CHARACTERS
from numerologic.run import milestones
from pipeline.problems import Layout, build_problems
from pretrain.settings import TrainSettings
from pretrain.train import check_model, train


def run_arithmetic(recipe: ArithmeticRecipe, out: str | Path) -> None:
    """Do every stage that `out` still lacks. Each refuses a folder begun with other settings."""
    experiment = Experiment(out, "arithmetic")
    layout, root = _layout(recipe), experiment.root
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
                arms[arm].append(_train_and_answer(recipe, root / name, arm, seed))
            results.append(arms)
        begin("Reporting")
        experiment.keep_recipe(recipe.model_dump(mode="json", exclude_unset=True))
        report(_description(recipe), results, root / "report", paper=recipe.paper)


def _layout(recipe: ArithmeticRecipe) -> Layout:
    if recipe.scratch:
        tokenizer, context = CHARACTERS, recipe.scratch.context
    else:
        info = check_model(str(recipe.model), recipe.train, seq_len=1)
        tokenizer, context = info.name, info.context
    problems = recipe.problems
    return Layout(tokenizer, recipe.formats, context, problems.per_row, problems.loss == "target")


def _build(recipe: ArithmeticRecipe, counts: Mapping[Task, int], layout: Layout, out: Path) -> None:
    settings = recipe.problems.model_dump(exclude={"per_row", "loss"})
    settings["tasks"] = [[str(task), count] for task, count in counts.items()]
    build_problems(partial(draw_tasks, counts, recipe.problems), settings, layout, out)


def _settings(recipe: ArithmeticRecipe, dataset: Path, seed: int) -> TrainSettings:
    manifest = Dataset(dataset).manifest
    tokens = next(iter(manifest.arms.values())).tokens * recipe.train.passes
    between = max(-(-tokens // recipe.curve.points), manifest.seq_len)
    derived = {
        "seed": seed,
        "batch_tokens": recipe.batch * manifest.seq_len,
        "milestone_tokens": between if recipe.curve.points > 1 else 0,
    }
    # The held-out documents are tests, which the log does not show unless asked.
    return TrainSettings.model_validate(
        {"heldout_docs": 0} | recipe.train.model_dump(exclude_unset=True) | derived
    )


def _train_and_answer(recipe: ArithmeticRecipe, folder: Path, arm: str, seed: int) -> Run:
    dataset, name = folder / "dataset", f"{arm}-seed{seed}"
    run, answers = folder / "runs" / name, folder / "answers"
    train(dataset, arm, recipe.scratch or str(recipe.model), run, _settings(recipe, dataset, seed))
    earlier = [
        answer(kept, dataset, answers / f"{name}-at{kept.name}", limit=recipe.curve.tests)
        for kept in milestones(run)
    ]
    return Run(answer(run, dataset, answers / name), earlier)


def _description(recipe: ArithmeticRecipe) -> str:
    shared = "all tasks at once" if recipe.together else "each task"
    if shape := recipe.scratch:
        model = f"A character GPT of {shape.layers} layers and width {shape.width} from scratch"
    else:
        model = f"{recipe.model} with a LoRA of rank {recipe.train.rank}"
    return f"{model}, for {shared}" if len(recipe.tasks) > 1 else model
