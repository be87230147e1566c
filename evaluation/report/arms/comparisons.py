"""Which models are compared: those that the user names, or each treatment with plain."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from evaluation.report.arms.matching import Match, at_equal_settings
from evaluation.report.arms.models import Model
from evaluation.report.arms.names import typed
from evaluation.settings import BASE_NAMES
from numerologic_core.errors import UsageError, unknown
from numerologic_core.options import option

# Comparisons of one family are Holm-adjusted together. Those of none only explain the others.
Family = Literal["leading", "secondary"]
Arm = list[Model]  # The variants of one arm that may be compared.


class Comparison(NamedTuple):
    """A model, its baseline, and how much rests on their difference."""

    model: Model
    baseline: Model
    family: Family | None
    fixed: bool = False  # Whether it is the experiment's question, and so can be primary.


def _arms(models: Sequence[Model]) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    for model in models:
        if model.chosen is not False:
            arms.setdefault(model.arm, []).append(model)
    return arms


def _no_equal_settings(arm: Arm, baseline: Arm) -> UsageError:
    return UsageError(
        f"No variant of {arm[0].arm} was trained with the settings of one of {baseline[0].arm}: "
        f"there are {', '.join(model.name for model in arm + baseline)}. Train them at equal "
        f"settings, use {option('select', 'best')}, or name two variants in {option('compare')}."
    )


def _find(name: str, models: Sequence[Model]) -> Arm:
    """Return the variants that a name in a comparison stands for."""
    known = {typed(arm): variants for arm, variants in _arms(models).items()}
    known |= {typed(model.name): [model] for model in models}
    bases = [model for model in models if model.role == "untouched"] or [
        model
        for model in models
        if model.role in ("baseline", "model") and model.runs[0].is_base_model
    ]
    if len(bases) == 1:
        known |= {alias: bases for alias in BASE_NAMES if alias not in known}
    if name not in known:
        raise UsageError(f"{option('compare')}: {unknown('model', name, known)}")
    if known[name][0].chosen is False:
        raise UsageError(
            f"{option('compare')} names {name}, which is not the best of its arm. Name the arm, "
            f"or drop {option('select', 'best')}."
        )
    return known[name]


def named_comparisons(
    compare: Sequence[str], models: Sequence[Model], notes: list[str]
) -> list[Comparison]:
    """Return the comparisons `arm:baseline` in their order. The first leads, at each setting."""
    comparisons: dict[Match, Comparison] = {}
    for index, text in enumerate(compare):
        name, _, baseline_name = text.partition(":")
        arm, baseline = _find(name, models), _find(baseline_name, models)
        if set(arm) & set(baseline):
            raise UsageError(
                f"{option('compare', text)} compares a model with itself. Name two different ones."
            )
        matches = at_equal_settings(arm, baseline, notes)
        if not matches:
            raise _no_equal_settings(arm, baseline)
        for match in matches:
            family: Family = "secondary" if index else "leading"
            comparisons.setdefault(match, Comparison(*match, family, fixed=not index))
    return list(comparisons.values())


def default_comparisons(models: Sequence[Model], notes: list[str]) -> list[Comparison]:
    """Compare each treatment with plain, or failing that with the base model.

    Controls and outside models are secondary, so they do not weaken the treatments' tests.
    """
    arms = _arms(models)
    base = [arm for arm in arms.values() if arm[0].role == "untouched"]
    outside = [arm for arm in arms.values() if arm[0].role == "outside"]
    trained = [arm for arm in arms.values() if arm not in base + outside]
    plain = [arm for arm in trained if arm[0].arm == "plain"]
    controls = [arm for arm in trained if arm[0].control_for and arm not in plain]
    treatments = [arm for arm in trained if arm not in plain + controls]
    if not treatments:  # Then the controls are all that the experiment asks about.
        treatments, controls = controls, []

    def compared(group: list[Arm], baselines: list[Arm], family: Family | None) -> list[Comparison]:
        return [
            Comparison(*match, family, fixed=family == "leading" and baseline in plain)
            for baseline in baselines
            for arm in group
            for match in at_equal_settings(arm, baseline, notes)
        ]

    first = plain or base
    comparisons = compared(treatments, first, "leading")
    if treatments and first and not comparisons:
        raise _no_equal_settings(treatments[0], first[0])
    comparisons += compared(controls, first, "secondary")
    if plain:
        comparisons += compared(treatments + controls, base, None)
    elif treatments and base:
        notes.append(
            "There is no plain arm, so a difference mixes the format with the further training."
        )
    # A control asks whether a format gains by what it writes, or only by its extra tokens.
    for control in controls:
        controlled = [arm for arm in treatments if arm[0].format == control[0].control_for]
        comparisons += compared(controlled, [control], "secondary")
    comparisons += compared(plain, base, None if treatments else "leading")
    return comparisons + compared(
        outside, first or trained, "secondary" if comparisons else "leading"
    )
