"""Which input is which model of the experiment, and which is compared with which."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from evaluation.report.arms.comparisons import Comparison, default_comparisons, named_comparisons
from evaluation.report.arms.matching import difference_note
from evaluation.report.arms.models import Model, Role, arm_name, by_arm, variant_key, variants
from evaluation.report.arms.names import base_names, input_names
from evaluation.report.arms.selection import choose_best
from evaluation.report.reading.scores import Scores
from evaluation.settings import BASE_NAMES
from numerologic_core.errors import UsageError
from numerologic_core.options import option


@dataclass
class Study:
    """The models of one report."""

    models: list[Model]
    comparisons: list[Comparison]  # The leading ones come first.
    notes: list[str]

    @property
    def pairs(self) -> list[tuple[Model, Model]]:
        """Each comparison's model and baseline."""
        return [(comparison.model, comparison.baseline) for comparison in self.comparisons]

    @property
    def scores(self) -> list[Scores]:
        """The scores of every run and milestone."""
        return [scores for model in self.models for scores in model.runs + model.milestones]


class _NoExperimentError(Exception):
    """The inputs are not one experiment. The message says why, and begins a sentence."""


def _check_distinct(inputs: Sequence[Scores]) -> None:
    """Insist that no two inputs are the same checkpoint of the same arm, settings and seed."""
    checkpoints = Counter(
        (arm_name(run), run.seed, run.base, variant_key(run), None if run.final else run.tokens)
        for run in inputs
        if run.trained
    )
    for (arm, seed, *_), count in checkpoints.items():
        if count > 1:
            raise _NoExperimentError(f"{count} inputs are the {arm} arm with seed {seed}")


def _experiments_base(inputs: Sequence[Scores]) -> str | None:
    """Return the base model of the experiment: the one with a plain arm, then with most models."""
    groups = defaultdict(list)
    for scores in inputs:
        if scores.trained or scores.is_base_model:
            groups[scores.base].append(scores)

    def size(base: str | None) -> tuple[bool, int]:
        runs = {(arm_name(s), variant_key(s), s.seed) for s in groups[base] if s.trained}
        has_base_model = any(scores.is_base_model for scores in groups[base])
        return any(arm == "plain" for arm, *_ in runs), len(runs) + has_base_model

    if len(inputs) == len(groups) == 1:
        return inputs[0].base
    bases = [b for b, group in groups.items() if len(group) > 1 and any(s.trained for s in group)]
    bases.sort(key=size, reverse=True)
    if len(bases) == 1 or (bases and size(bases[0]) > size(bases[1])):
        return bases[0]
    if any(scores.manifest is None for scores in inputs):
        raise _NoExperimentError("lm-eval's output names no roles")
    if len({scores.base for scores in inputs}) > 1:
        raise _NoExperimentError("The scores come from different base models")
    if sum(scores.is_base_model for scores in inputs) > 1:
        raise _NoExperimentError("More than one input is a base model")
    raise _NoExperimentError("No input is a run")


def _base_model(candidates: Sequence[Scores], runs: Sequence[Scores]) -> list[Scores]:
    """Return the base model's scores, if any. Of several, they are those in the runs' precision."""
    if len(candidates) < 2:
        return list(candidates)
    dtypes = {run.manifest.dtype for run in runs if run.manifest}
    matching = [each for each in candidates if each.manifest and each.manifest.dtype in dtypes]
    if len(matching) != 1:
        raise _NoExperimentError("More than one input is a base model")
    return matching


def _role(arm: str, run: Scores) -> Role:
    if run.manifest and run.manifest.model.format != "plain":
        return "rewritten"
    return "plain" if arm == "plain" else "treatment"


def _outside_models(inputs: Sequence[Scores], taken: set[str], notes: list[str]) -> list[Model]:
    """Return the models that are not the experiment's, under names that are not `taken`."""
    runs_by_base = defaultdict(list)
    for run in sorted(inputs, key=lambda scores: scores.base or ""):
        if run.trained:
            runs_by_base[run.base].append(run)
    paths = {
        base: min(run.manifest.model.base_model for run in runs if run.manifest)
        for base, runs in runs_by_base.items()
    }
    short = base_names(set(paths.values()))
    models = []
    for base, runs in runs_by_base.items():
        for arm, group in by_arm(runs).items():
            name = arm
            if arm in taken or not group[0].given_name:
                name = f"{arm} on {short[paths[base]]}"
            if name in taken:  # Two revisions of one base model.
                name = f"{name} {str(base)[-8:]}"
            taken = taken | {name}
            models += variants(name, "outside", group, notes)
    others = sorted((s for s in inputs if not s.trained), key=lambda s: (s.name, s.source))
    for name, scores in zip(input_names(others, taken), others, strict=True):
        models.append(Model.single(name, "outside", scores))
    if models:
        notes.append(
            "From outside the experiment, so that a difference may have any cause: "
            f"{', '.join(dict.fromkeys(model.arm for model in models))}."
        )
    return models


def _experiment(inputs: Sequence[Scores], compare: Sequence[str], select: str) -> Study:
    """Give each input its role, whatever their order."""
    base = _experiments_base(inputs)
    runs = [scores for scores in inputs if scores.trained and scores.base == base]
    arms = by_arm(runs)
    _check_distinct(inputs)
    notes: list[str] = []
    models = []
    for scores in _base_model([s for s in inputs if s.is_base_model and s.base == base], runs):
        name = scores.given_name if scores.given_name not in arms else None
        models.append(Model.single(name or "untouched", "untouched", scores))
    has_base_model = bool(models)
    for arm, group in arms.items():
        models += variants(arm, _role(arm, group[0]), group, notes)
    if not (compare or has_base_model):
        if len(arms) > 1 and "plain" not in arms:
            raise _NoExperimentError("There is neither a plain arm nor a base model")
        if len(arms) == 1 and len(models) > 1 and select != "best":
            raise _NoExperimentError(f"The runs of {models[0].arm} differ in more than their seed")

    inside = {scores.source for model in models for scores in model.runs + model.milestones}
    taken = {*BASE_NAMES, *arms, *(model.name for model in models)}
    models += _outside_models([s for s in inputs if s.source not in inside], taken, notes)
    if select == "best":
        notes.append(choose_best(models))
    if compare:
        return Study(models, named_comparisons(compare, models, notes), notes)
    return Study(models, default_comparisons(models, notes), notes)


def _without_roles(inputs: Sequence[Scores], compare: Sequence[str], reason: str) -> Study:
    """Take each input as a model of its own. The first is the baseline, unless others are named."""
    models = [
        Model.single(name, "model", scores)
        for name, scores in zip(input_names(inputs), inputs, strict=True)
    ]
    if compare:
        notes = [f"{reason}, so each input is a model of its own."]
        comparisons = named_comparisons(compare, models, notes)
        comparisons[0].baseline.role = "baseline"
        return Study(models, comparisons, notes)
    first, *others = models
    first.role = "baseline"
    notes = [f"{reason}, so the first input, {first.name}, is the baseline."] if others else []
    return Study(models, [Comparison(model, first, "leading") for model in others], notes)


def assign_roles(
    inputs: Sequence[Scores], compare: Sequence[str] = (), select: str = "equal"
) -> Study:
    """Group the inputs into models by their manifests, and decide which are compared.

    Args:
        inputs: The scores, with those of one run already joined.
        compare: The comparisons to make, each as `arm:baseline`, in place of the default ones.
        select: `equal` compares swept arms at equal settings, and `best` each at its best.
    """
    try:
        study = _experiment(inputs, compare, select)
    except _NoExperimentError as reason:
        if select == "best":
            raise UsageError(
                f"{reason}, so these are not the arms of one experiment, which "
                f"{option('select', 'best')} needs. Drop it, or give other scores."
            ) from None
        study = _without_roles(inputs, compare, str(reason))
    for model, baseline in study.pairs:
        if note := difference_note(model, baseline):
            study.notes.append(note)
    study.notes = list(dict.fromkeys(study.notes))
    return study
