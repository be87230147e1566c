"""One arm of an experiment on generated problems: train it, and have it answer the tests."""

from pathlib import Path

from evaluation.arithmetic.analysis import Run
from evaluation.arithmetic.answers import Grade, answer, exact
from experiment.trial import Trial
from numerologic.arithmetic.problem import tests_of
from numerologic.dataset import Dataset
from numerologic.run import milestones
from pretrain.train import train


def train_and_answer(
    trial: Trial, model: str | None, folder: Path, format: str, seed: int, grade: Grade = exact
) -> Run:
    """`folder` holds the dataset, and gets the run and the answers."""
    dataset, name = Dataset(folder / "dataset"), f"{format}-seed{seed}"
    run, answers = folder / "runs" / name, folder / "answers"
    settings = trial.train_settings(dataset, seed)
    train(folder / "dataset", format, trial.scratch or str(model), run, settings)
    tests = tests_of(dataset)
    earlier = [
        answer(kept, tests, answers / f"{name}-at{kept.name}", grade, limit=trial.curve.tests)
        for kept in milestones(run)
    ]
    return Run(answer(run, tests, answers / name, grade), earlier)
