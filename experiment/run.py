"""Running a recipe: build, score the untouched model, train and score each arm, report."""

from pathlib import Path

from evaluation.evaluate import check_inputs, evaluate
from evaluation.report import report
from evaluation.settings import EvaluateSettings
from experiment.recipe import Recipe
from experiment.stages import Experiment
from numerologic.dataset import Dataset
from numerologic.run import milestones
from pipeline import card, sources
from pipeline.build import build
from pretrain.schedule import make_schedule
from pretrain.train import check_model, train


def run_recipe(recipe: Recipe, out: str | Path) -> None:
    """Do every stage that `out` still lacks. Each refuses a folder begun with other settings."""
    experiment = Experiment(out, "run")
    root = experiment.root
    source = sources.locate(recipe.build.source)
    if not source.startswith("hf://"):  # `build` comes first and lists the Hub, once.
        sources.list_source(source)
    check_model(recipe.model, recipe.train, recipe.build.seq_len)
    check_inputs(recipe.evaluate)

    arms = [(arm, seed) for seed in recipe.seeds for arm in recipe.build.formats]
    with experiment.running(stages=3 + 2 * len(arms)) as begin:
        begin("Building the dataset")
        dataset = root / "dataset"
        manifest = build(recipe.build, dataset)
        card.print_summary(manifest)
        print()
        _check_schedules(recipe, dataset)
        scores = []

        def score(model: str | Path, name: str, settings: EvaluateSettings) -> None:
            scores.append(root / "scores" / name)
            held_out = dataset if manifest.validation_documents else None
            evaluate(model, scores[-1], settings, held_out)

        begin("Scoring the untouched model")
        score(recipe.model, "untouched", recipe.evaluate)
        for arm, seed in arms:
            run = root / "runs" / f"{arm}-seed{seed}"
            begin(f"Training on {arm}, seed {seed}")
            train(dataset, arm, recipe.model, run, recipe.train.model_copy(update={"seed": seed}))
            begin(f"Scoring {arm}, seed {seed}")
            score(run, run.name, recipe.evaluate)
            if earlier := recipe.at_milestones:
                for milestone in milestones(run):
                    score(milestone, f"{run.name}-at{milestone.name}", earlier)
        begin("Reporting")
        resolved = recipe.model_dump(
            mode="json", exclude_none=True, exclude={"build": {"tokenizer"}, "train": {"seed"}}
        )
        experiment.keep_recipe(resolved)
        report(scores, root / "report", replace=True)


def _check_schedules(recipe: Recipe, dataset: Path) -> None:
    """Refuse to train on more than the dataset holds now, and not after an hour of scoring."""
    for arm in recipe.build.formats:
        make_schedule(Dataset(dataset), arm, recipe.train)
