"""Which model is which, and which is compared with which."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import PurePath
from typing import Literal

from evaluation.report.reading.scores import Scores, one_line
from evaluation.scores import Scored
from numerologic_core.artifacts.folders import differences

Role = Literal["untouched", "plain", "rewritten", "baseline", "model"]


@dataclass
class Model:
    """The base model, an arm with its seeds, or an input that has no role."""

    name: str
    role: Role
    runs: list[Scores]  # The last checkpoint of each seed, in the order of the seeds.
    milestones: list[Scores] = field(default_factory=list)

    @property
    def format(self) -> str | None:
        """The model's number format, which lm-eval logs do not tell."""
        manifest = self.runs[0].manifest
        return manifest.model.format if manifest else None


@dataclass
class Study:
    """The models of one report."""

    models: list[Model]
    pairs: list[tuple[Model, Model]]  # A model and its baseline, the most important first.
    notes: list[str]

    @property
    def scores(self) -> list[Scores]:
        """The scores of every run and milestone."""
        return [scores for model in self.models for scores in model.runs + model.milestones]


def _scored(scores: Scores) -> Scored:
    assert scores.manifest is not None
    return scores.manifest.model


def _training(model: Scored) -> dict[str, object]:
    return {key: value for key, value in model.training.items() if key != "seed"}


def _why_no_roles(inputs: Sequence[Scores]) -> str | None:
    """Say what keeps the inputs from being one experiment, if anything."""
    if any(scores.manifest is None for scores in inputs):
        return "lm-eval's output names no roles"
    models = [_scored(scores) for scores in inputs]
    bases = {model.base_identity or model.base_revision or model.base_model for model in models}
    if len(bases) > 1:
        return "The scores come from different base models"
    base = [model for model in models if not model.trained]
    if len(base) > 1:
        return "More than one input is a base model"
    trained = [model for model in models if model.trained]
    checkpoints = Counter((m.format, m.seed, None if m.final else m.tokens) for m in trained)
    for (format, seed, _), count in checkpoints.items():
        if count > 1:
            return f"{count} inputs are the {one_line(format)} arm with seed {seed}"
    firsts: dict[str, Scored] = {}
    for model in trained:
        if _training(firsts.setdefault(model.format, model)) != _training(model):
            return f"The runs of {one_line(model.format)} differ in more than their seed"
    if len(firsts) > 1 and "plain" not in firsts and not base:
        return "There is neither a plain arm nor a base model"
    return None


def _names(inputs: Sequence[Scores]) -> list[str]:
    """Return the models' own names or, where those repeat, the parts of their paths that differ."""
    names = [scores.name for scores in inputs]
    if len(set(names)) == len(names) and all(names):
        return names
    paths = [PurePath(scores.source).parts for scores in inputs]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    for depth in range(1, max(map(len, paths)) + 1):
        names = [one_line("/".join(parts[shared : shared + depth])) for parts in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{name} ({index})" for index, name in enumerate(names, 1)]


def _arm(format: str, inputs: Sequence[Scores], notes: list[str]) -> Model:
    name = one_line(format)
    ordered = sorted(inputs, key=lambda scores: (scores.nominal_tokens, scores.seed or 0))
    runs = sorted((scores for scores in ordered if scores.final), key=lambda s: s.seed or 0)
    if not runs:
        runs = [scores for scores in ordered if scores.nominal_tokens == ordered[-1].nominal_tokens]
        notes.append(
            f"{name} has no final checkpoint, so its milestone at {runs[0].tokens:,} tokens "
            "stands in. Comparisons with it are not the primary result."
        )
    if missing := {scores.seed for scores in ordered} - {scores.seed for scores in runs}:
        seeds = ", ".join(sorted(map(str, missing)))
        notes.append(f"{name}: seed {seeds} stopped earlier, and counts only at its milestones.")
    milestones = [scores for scores in ordered if all(scores is not run for run in runs)]
    return Model(name, "plain" if format == "plain" else "rewritten", runs, milestones)


def _unfair(model: Model, baseline: Model) -> list[str]:
    """Say how two models differ in anything but their number format."""

    def facts(scores: Scores) -> dict[str, object]:
        assert scores.manifest is not None
        scored = scores.manifest.model
        shared = {"dtype": scores.manifest.dtype, "base revision": scored.base_revision}
        own = {"dataset": scored.dataset, **_training(scored), "tokens": scores.nominal_tokens}
        return {**shared} if baseline.role == "untouched" else {**shared, **own}

    other = "the base model" if baseline.role == "untouched" else baseline.name
    baseline_by_seed = {scores.seed: scores for scores in baseline.runs}
    changed = {
        f"{change.name} ({change.old} for {other}, {change.new} for {model.name})"
        for scores in model.runs
        for change in differences(
            facts(baseline_by_seed.get(scores.seed, baseline.runs[0])), facts(scores)
        )
    }
    if not changed:
        return []
    listed = one_line("; ".join(sorted(changed)))
    return [f"{model.name} and {other} also differ in {listed}."]


def assign_roles(inputs: Sequence[Scores]) -> Study:
    """Give each input the role in its manifest; failing that, make the first the baseline."""
    if reason := _why_no_roles(inputs):
        models = [
            Model(name, "model" if index else "baseline", [scores])
            for index, (name, scores) in enumerate(zip(_names(inputs), inputs, strict=True))
        ]
        notes = [f"{reason}, so the first input, {models[0].name}, is the baseline."]
        return Study(models, [(model, models[0]) for model in models[1:]], notes[: len(models) - 1])

    notes = []
    base = [Model("untouched", "untouched", [s]) for s in inputs if not _scored(s).trained]
    trained = [scores for scores in inputs if _scored(scores).trained]
    # Sorted, so that the report does not depend on the order of its inputs.
    formats = sorted(
        {_scored(scores).format for scores in trained},
        key=lambda name: (name != "plain", name != "numerologic", name),
    )
    arms = [
        _arm(format, [scores for scores in trained if _scored(scores).format == format], notes)
        for format in formats
    ]
    plain = [arm for arm in arms if arm.role == "plain"]
    rewritten = [arm for arm in arms if arm.role == "rewritten"]
    pairs = [(arm, baseline) for baseline in plain + base for arm in rewritten]
    # A filler control asks whether numerologic gains by its counts or only by its extra tokens.
    controls = [arm for arm in rewritten if arm.name in ("whitespace", "random-whitespace")]
    pairs += [(arm, other) for arm in rewritten if arm.name == "numerologic" for other in controls]
    pairs += [(arm, baseline) for baseline in base for arm in plain]
    if rewritten and base and not plain:
        notes.append(
            "There is no plain arm, so a difference mixes the format with the further training."
        )
    for model, baseline in pairs:
        notes += _unfair(model, baseline)
    return Study(base + arms, pairs, notes)
