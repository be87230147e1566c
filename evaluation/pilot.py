"""Measuring, in the scores of a small experiment, the noise that a larger one will meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from evaluation.report.arms.models import Model
from evaluation.report.checks import check_comparable
from evaluation.report.reading.inputs import read_all
from evaluation.report.study import Study, assign_roles
from evaluation.seed_noise import Array, SeedNoise
from evaluation.statistics import ALPHA
from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.options import option


@dataclass(frozen=True)
class Pilot:
    """What a pilot measured, in shares: one point is 0.01. None is what it cannot tell.

    Attributes:
        runs: The number of runs of each arm that was measured, by the arm's name.
        questions: The number of questions that each run answered.
        flips: The share of answers that differ between a run of each arm. With one arm, it is
            the share that differ between two of its runs.
        systematic: The share of those flips that are the same in every seed.
        seed_sd: The standard deviation of one arm's runs beyond question-by-question noise.
        seed_sd_range: Its 95% interval.
    """

    runs: dict[str, int]
    questions: int
    flips: float
    systematic: float | None = None
    seed_sd: float | None = None
    seed_sd_range: tuple[float, float] | None = None


def read_pilot(paths: Sequence[str]) -> Pilot:
    """Measure the first comparison of trained arms in these scores or experiments' folders."""
    try:
        study = assign_roles(read_all([folder for path in paths for folder in _scores_in(path)]))
        check_comparable(study)
        arms = _arms(study)
    except UsageError as error:
        raise UsageError(f"{option('pilot', stage='power')}: {error}") from error
    correct = [_correct(arm) for arm in arms]
    seeds = [[run.seed for run in arm.runs] for arm in arms]
    same_seeds = len(arms) == 2 and seeds[0] == seeds[1]
    pilot = Pilot(
        runs={arm.name: len(arm.runs) for arm in arms},
        questions=correct[0].shape[1],
        flips=_flips(correct, same_seeds),
    )
    noise = SeedNoise.of(*([(1, runs)] for runs in correct), same_seeds=same_seeds)
    if noise is None:
        return pilot
    if len(noise.models) == 2 and pilot.flips:
        changes = [correct[0] - correct[1]] if same_seeds else correct
        averaging_out = sum(float(runs.var(axis=0, ddof=1).mean()) for runs in changes)
        pilot = replace(pilot, systematic=max(1 - averaging_out / pilot.flips, 0))
    estimate, low, high = _seed_sd(noise)
    return replace(pilot, seed_sd=estimate, seed_sd_range=(low, high))


def _scores_in(path: str) -> list[str]:
    """Return the finished scores folders of an experiment's folder, or else the path itself."""
    folder = Folder.at(path)
    if not folder.is_local or not (folder.path / "scores").is_dir():
        return [path]
    manifests = sorted((folder.path / "scores").rglob(MANIFEST))
    if not manifests:
        raise UsageError(f"{path} has no finished scores yet. Let the experiment run further.")
    return [str(manifest.parent) for manifest in manifests]


def _arms(study: Study) -> list[Model]:
    """Return the two arms of the first comparison between trained arms, or the only arm."""
    if len(study.models) > 2 and any(model.role == "baseline" for model in study.models):
        raise UsageError(
            f"These {len(study.models)} inputs are not the arms and seeds of one experiment. "
            "Give an experiment's folder, or just two models' scores."
        )
    trained = [model for model in study.models if model.role not in ("untouched", "outside")]
    names = {model.name for model in trained}
    pairs = (pair for pair in study.pairs if {model.name for model in pair} <= names)
    arms = [*next(pairs, trained[:2])]
    runs = [run for arm in arms for run in arm.runs]
    if len(runs) < 2:
        raise UsageError(
            f"{(runs or study.scores)[0].source} alone cannot show how trained runs differ. "
            "Give the scores of two arms, or of several seeds."
        )
    for run in runs:
        if run.questions is None:
            raise UsageError(
                f"{run.source} holds no answers to single questions of MMLU. Give scores that "
                "`numerologic evaluate` wrote for it, or lm-eval's sample logs."
            )
    return arms


def _correct(arm: Model) -> Array:
    tables = (run.questions for run in arm.runs if run.questions is not None)
    return np.array([table["correct"].to_numpy() for table in tables], np.float64)


def _flips(correct: Sequence[Array], same_seeds: bool) -> float:
    if len(correct) == 1:
        return 2 * float(correct[0].var(axis=0, ddof=1).mean())
    model, baseline = correct if same_seeds else (runs.mean(axis=0) for runs in correct)
    return float((model * (1 - baseline) + baseline * (1 - model)).mean())


def _seed_sd(noise: SeedNoise) -> list[float]:
    """Return the standard deviation that seeds add to one arm, and the ends of its interval.

    Paired runs leave out any effect of a seed that the arms share, as the test does.
    """
    spreads = [noise.paired] if noise.paired else noise.models
    variance, df = np.array(spreads).sum(axis=0)
    # One arm's variance enters that of the difference once for each arm, over its number of runs.
    weight = sum(1 / (float(model.df) + 1) for model in noise.models)
    scales = [1, *(df / special.chdtri(df, tail) for tail in (ALPHA / 2, 1 - ALPHA / 2))]
    return [math.sqrt(max(variance * scale - noise.counted, 0) / weight) for scale in scales]
