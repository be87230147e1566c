"""Which variants of two arms meet, and what else two models that meet differ in."""

from collections.abc import Sequence

from evaluation.report.arms.models import Model, varying
from evaluation.report.arms.names import setting_value
from evaluation.report.reading.scores import Scores, one_line
from numerologic_core.formats import lacks_markers

Match = tuple[Model, Model]  # A model and its baseline.


def at_equal_settings(
    models: Sequence[Model], baselines: Sequence[Model], notes: list[str]
) -> list[Match]:
    """Pair the variants of two arms that agree on the settings that both sweep.

    Where only one arm sweeps a setting, the other meets the variant that has its own value. If no
    variant has, it meets them all. So does a model whose training is not known.
    """
    matches = [(model, baseline) for model in models for baseline in baselines]
    if not (models[0].trained and baselines[0].trained):
        return matches
    swept = [set(varying([model.training for model in side])) for side in (models, baselines)]

    def agree(match: Match, key: str) -> bool:
        return bool(match[0].training.get(key) == match[1].training.get(key))

    matches = [match for match in matches if all(agree(match, key) for key in swept[0] & swept[1])]
    for key in sorted(swept[0] ^ swept[1]):
        fixed = 1 if key in swept[0] else 0  # The side that does not sweep this setting.
        if key == "marker_lr" and lacks_markers((models, baselines)[fixed][0].format):
            continue  # It is the same run at any such rate.
        with_equal = {match[fixed] for match in matches if agree(match, key)}
        matches = [m for m in matches if agree(m, key) or m[fixed] not in with_equal]
        for model in dict.fromkeys(m[fixed] for m in matches if m[fixed] not in with_equal):
            met = [match[1 - fixed] for match in matches if match[fixed] is model]
            if len(met) > 1:
                notes.append(
                    f"No variant of {met[0].arm} has the {key} of {model.name} "
                    f"({setting_value(model.training.get(key))}), so it meets each of theirs."
                )
    paired = {model for match in matches for model in match}
    for side, others in ((models, baselines), (baselines, models)):
        if alone := [model.name for model in side if model not in paired]:
            notes.append(
                f"Not compared with {others[0].arm}, for want of a run at equal settings: "
                f"{', '.join(alone)}."
            )
    return matches


def _facts(scores: Scores, *, training: bool, revision: bool) -> dict[str, object]:
    assert scores.manifest is not None
    scored = scores.manifest.model
    facts: dict[str, object] = {"dtype": scores.manifest.dtype}
    if revision:
        facts["base revision"] = scored.base_revision
    if training:
        settings = dict(scores.training)
        facts |= {"dataset": scored.dataset, "training dtype": settings.pop("dtype", None)}
        facts |= settings | {"tokens": scores.nominal_tokens}
    return facts


def differences(model: Model, baseline: Model) -> list[tuple[str, object, object]]:
    """Return each way in which two models differ beside their format and their base model.

    An item is a name, the baseline's value and the model's. Runs meet those of the same seed.
    """
    if not (model.runs[0].manifest and baseline.runs[0].manifest):
        return []
    known = {
        "training": model.trained and baseline.trained,
        "revision": model.runs[0].base == baseline.runs[0].base,
    }
    by_seed = {scores.seed: scores for scores in baseline.runs}
    own_by_seed = {scores.seed: scores for scores in model.runs}
    changes = []
    for seed in own_by_seed | by_seed:
        old = _facts(by_seed.get(seed, baseline.runs[0]), **known)
        new = _facts(own_by_seed.get(seed, model.runs[0]), **known)
        keys = varying([old, new])
        if "loss" in keys and "loss_fingerprint" in keys:
            keys.remove("loss_fingerprint")
        if "marker_lr" in keys and (lacks_markers(model.format) or lacks_markers(baseline.format)):
            keys.remove("marker_lr")
        for key in keys:
            if (change := (key, old.get(key), new.get(key))) not in changes:
                changes.append(change)
    return sorted(changes, key=lambda change: change[0])


def difference_note(model: Model, baseline: Model) -> str | None:
    """Say what two models differ in beside their format, if anything."""
    if not (changes := differences(model, baseline)):
        return None
    name, other = (
        "the base model" if each.name == each.role == "untouched" else each.name
        for each in (model, baseline)
    )
    listed = "; ".join(
        f"{key} ({setting_value(old)} for {other}, {setting_value(new)} for {name})"
        for key, old, new in changes
    )
    if model.trained and baseline.trained and model.format == baseline.format:
        return one_line(f"{name} and {other} have the same format, and differ in {listed}.")
    return one_line(f"{name} and {other} also differ in {listed}.")
