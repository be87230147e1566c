"""Runs grouped into models: by arm, then by training settings. The rest are seeds."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from evaluation.report.arms.names import variant_names
from evaluation.report.reading.scores import Scores, one_line
from evaluation.scores import default_arm_name
from numerologic_core.errors import UsageError
from numerologic_core.formats import controlled_format
from numerologic_core.options import option

Role = Literal["untouched", "plain", "rewritten", "treatment", "outside", "baseline", "model"]


@dataclass(eq=False)
class Model:
    """The base model, one variant of an arm with its seeds, or any other input."""

    name: str
    arm: str  # The same as `name`, unless the arm is swept.
    role: Role
    runs: list[Scores]  # The last checkpoint of each seed, in the order of the seeds.
    milestones: list[Scores] = field(default_factory=list)
    swept: dict[str, Any] = field(default_factory=dict)  # The settings that vary within its arm.
    # These two are set where each arm is taken at its best.
    selection_score: float | None = None
    chosen: bool | None = None

    @classmethod
    def single(cls, name: str, role: Role, scores: Scores) -> "Model":
        """Return the model of one input, which is an arm of its own."""
        return cls(name, name, role, [scores])

    @property
    def format(self) -> str | None:
        """The model's number format, which lm-eval logs do not tell."""
        manifest = self.runs[0].manifest
        return manifest.model.format if manifest else None

    @property
    def control_for(self) -> str | None:
        """The format for which this model is a filler control, if it is one."""
        return controlled_format(self.format) if self.format else None

    @property
    def trained(self) -> bool:
        """Whether `train` made this model, so that its settings are known."""
        return self.runs[0].trained

    @property
    def training(self) -> dict[str, Any]:
        """The training settings that all its runs share."""
        return self.runs[0].training

    @property
    def folders(self) -> list[Scores]:
        """Each input that was read for this model, as it was read."""
        return [folder for scores in self.runs + self.milestones for folder in scores.folders]


def arm_name(run: Scores) -> str:
    """Return the name that `evaluate` was given for a run, or else its default name."""
    assert run.manifest is not None
    default = default_arm_name(run.manifest.model.format, run.training.get("loss"))
    return run.given_name or one_line(default)


def variant_key(run: Scores) -> str:
    """Return a text that two runs share if they were trained with the same settings."""
    return json.dumps(run.training, sort_keys=True)


def varying(trainings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the names of the settings in which some of these differ."""
    keys = sorted({key for training in trainings for key in training})
    return [k for k in keys if any(each.get(k) != trainings[0].get(k) for each in trainings)]


def _in_order(value: object) -> tuple[int, float, str]:
    """Sort a setting's values: the default, then numbers by size, then anything else."""
    if isinstance(value, int | float):
        return 1, value, ""
    return (0, 0, "") if value is None else (2, 0, json.dumps(value))


def _last_checkpoints(name: str, inputs: Sequence[Scores], notes: list[str]) -> list[Scores]:
    """Return each seed's final checkpoint, or the last milestones of a variant that has none."""
    runs = [scores for scores in inputs if scores.final]
    if not runs:
        runs = [scores for scores in inputs if scores.nominal_tokens == inputs[-1].nominal_tokens]
        notes.append(
            f"{name} has no final checkpoint, so its milestone at {runs[0].tokens:,} tokens "
            "stands in. Comparisons with it are not the primary result."
        )
    if missing := {scores.seed for scores in inputs} - {scores.seed for scores in runs}:
        seeds = ", ".join(sorted(map(str, missing)))
        notes.append(f"{name}: seed {seeds} stopped earlier, and counts only at its milestones.")
    return sorted(runs, key=lambda scores: scores.seed or 0)


def variants(arm: str, role: Role, inputs: Sequence[Scores], notes: list[str]) -> list[Model]:
    """Return a model for each set of training settings among one arm's scores."""
    by_settings = defaultdict(list)
    for scores in sorted(inputs, key=lambda scores: (scores.nominal_tokens, scores.seed or 0)):
        by_settings[variant_key(scores)].append(scores)
    keys = varying([scores.training for scores in inputs])
    groups = sorted(
        by_settings.values(), key=lambda group: [_in_order(group[0].training.get(k)) for k in keys]
    )
    swept = [{key: group[0].training.get(key) for key in keys} for group in groups]
    models = []
    for name, settings, group in zip(variant_names(arm, swept), swept, groups, strict=True):
        runs = _last_checkpoints(name, group, notes)
        milestones = [scores for scores in group if all(scores is not run for run in runs)]
        models.append(Model(name, arm, role, runs, milestones, settings))
    return models


def by_arm(runs: Sequence[Scores]) -> dict[str, list[Scores]]:
    """Group the runs of one base model by arm, in an order that is not that of the inputs."""
    arms = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.source):
        arms[arm_name(run)].append(run)
    for name, group in arms.items():
        by_format = {run.manifest.model.format: run for run in group if run.manifest}
        if len(by_format) > 1:
            (one, first), (other, second), *_ = by_format.items()
            raise UsageError(
                f"The arm {name} has runs in two formats: {one} in {first.source}, and {other} in "
                f"{second.source}. Evaluate one with another {option('name', stage='evaluate')}."
            )
    names = sorted(arms, key=lambda name: (name != "plain", name != "numerologic", name))
    return {name: arms[name] for name in names}
