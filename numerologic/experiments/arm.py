"""One arm of an experiment on generated problems: train it, and have it answer the tests."""

from functools import partial
from pathlib import Path

from evaluation.problems.answers import Grade, answer, exact
from evaluation.problems.arithmetic.analysis import Run
from numerologic.experiments.trial import Trial
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.run import milestones
from numerologic_core.options import recipe_section
from numerologic_core.problems.problem import tests_of
from pretrain.train import train


def train_and_answer(
    trial: Trial, model: str | None, folder: Path, format: str, seed: int, grade: Grade = exact
) -> Run:
    """`folder` holds the dataset, and gets the run and the answers."""
    dataset, name = Dataset(folder / "dataset"), f"{format}-seed{seed}"
    run, answers = folder / "runs" / name, folder / "answers"
    settings = trial.train_settings(dataset, seed)
    with recipe_section("train"):
        train(folder / "dataset", format, trial.scratch or str(model), run, settings)
    ask = partial(answer, tests=tests_of(dataset), grade=grade, device=settings.device)
    earlier = [
        ask(kept, out=answers / f"{name}-at{kept.name}", limit=trial.curve.tests)
        for kept in milestones(run)
    ]
    return Run(ask(run, out=answers / name), earlier)
