"""Running a recipe: build, score the untouched model, train and score each arm, report."""

from pathlib import Path

from evaluation.rendering import terminal
from evaluation.report import report
from evaluation.scoring.evaluate import check_inputs, evaluate
from evaluation.settings import EvaluateSettings
from numerologic.experiments.disk import check_free_space
from numerologic.experiments.recipe import Recipe
from numerologic.experiments.stages import Experiment
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.run import milestones
from numerologic_core.console import show
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.options import recipe_section
from pipeline.build import build
from pipeline.settings import Execution
from pipeline.sources import listing as sources
from pipeline.writing import card
from pretrain.schedule import make_schedule
from pretrain.settings import TrainSettings
from pretrain.train import check_model, train


def _check(recipe: Recipe, training: TrainSettings, scoring: EvaluateSettings) -> None:
    """Refuse a wrong source, model, device or question set before any long work."""
    with recipe_section("build"):
        source = sources.locate(recipe.build.source)
        if not source.startswith("hf://"):  # `build` comes first and lists the Hub, once.
            sources.list_source(source)
    with recipe_section("train"):
        check_model(recipe.model, training, recipe.build.seq_len)
        choose_placement(training.device)
    with recipe_section("evaluate"):
        check_inputs(scoring)
        choose_placement(scoring.device, four_bit=scoring.four_bit)


def run_recipe(
    recipe: Recipe, out: str | Path, *, device: str | None = None, skip_bad: bool = False
) -> None:
    """Do every stage that `out` still lacks. Each refuses a folder begun with other settings."""
    experiment = Experiment(out, "run")
    root, dataset = experiment.root, experiment.root / "dataset"
    training = recipe.train.changed(device=device)
    _check(recipe, training, recipe.evaluate.changed(device=device))
    runs = {
        root / "runs" / f"{arm}-seed{seed}": (arm, seed)
        for seed in recipe.seeds
        for arm in recipe.build.formats
    }
    check_free_space(recipe, dataset, runs)

    with experiment.running(stages=3 + 2 * len(runs)) as begin:
        begin("Building the dataset")
        with recipe_section("build"):
            manifest = build(recipe.build, dataset, Execution(skip_bad=skip_bad))
        show(card.summary(manifest))
        print()
        with recipe_section("train"):
            # Refuse to train on more than the dataset holds now, and not after an hour of scoring.
            for arm in recipe.build.formats:
                make_schedule(Dataset(dataset), arm, training)
        if recipe.build.tokens == "all":  # Only now is the size known.
            check_free_space(recipe, dataset, runs)
        scores = []

        def score(model: str | Path, name: str, settings: EvaluateSettings) -> None:
            scores.append(root / "scores" / name)
            held_out = dataset if manifest.validation_documents else None
            with recipe_section("evaluate"):
                evaluate(model, scores[-1], settings.changed(device=device), held_out)

        begin("Scoring the untouched model")
        score(recipe.model, "untouched", recipe.evaluate)
        check_free_space(recipe, dataset, runs)  # The model's download may have taken some.
        for run, (arm, seed) in runs.items():
            begin(f"Training on {arm}, seed {seed}")
            with recipe_section("train"):
                train(dataset, arm, recipe.model, run, training.changed(seed=seed))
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
        terminal.show(report(scores, root / "report", replace=True))
