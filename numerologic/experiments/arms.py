"""A recipe's arms, and the variants that a sweep makes of them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, field_validator, model_validator

from evaluation.settings import BASE_NAMES
from numerologic_core.errors import UsageError, did_you_mean, unknown
from numerologic_core.formats import (
    FORMATS,
    control_name,
    format_name,
    get_format,
    is_name,
    lacks_markers,
    own_format_names,
)
from numerologic_core.settings import Settings, comma_separated
from pretrain.losses import CROSS_ENTROPY
from pretrain.settings import LORA_ONLY, TrainSettings

MOST_VARIANTS = 256
_NAME = re.compile(r"[a-z][a-z0-9.-]{0,59}")
# The settings of `train` that decide the weights. A report tells runs apart by these alone.
_SWEEPABLE = (
    *("lr", "marker_lr", "embedding_lr", "rank", "alpha", "lora_dropout", "lora_targets"),
    *("full_finetune", "embeddings", "loss", "loss_weight", "four_bit", "dtype"),
    *("tokens", "epochs", "batch_tokens"),
)


class ArmSettings(Settings):
    """One entry of a recipe's `arms`."""

    format: Annotated[str, BeforeValidator(format_name)] | None = None  # Default: the arm's name.
    control_for: str | None = None  # The name of another arm, or of a format.
    model: str | None = None  # An outside model, which is scored and not trained.
    train: dict[str, Any] = {}  # Replaces values of the recipe's own `train`.

    @field_validator("train")
    @classmethod
    def _one_name_for_epochs(cls, train: dict[str, Any]) -> dict[str, Any]:
        """Let an arm's `passes` replace the recipe's `epochs`, which is the same setting."""
        if "epochs" in train:
            return train
        return {"epochs" if key == "passes" else key: value for key, value in train.items()}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(each is not None for each in (self.format, self.control_for, self.model)) > 1:
            raise UsageError("Give only one of `format`, `control_for` and `model`.")
        if self.model and self.train:
            raise UsageError("An outside model is scored as it is. Remove its `train`.")
        return self


def arm_name(key: object) -> str:
    """Return an arm's name with hyphens, which reading a recipe's keys turns into underscores."""
    return str(key).strip().lower().replace("_", "-")


def _named_arms(arms: Any) -> Any:
    """Read a mapping of arms, or a list of their names."""
    if isinstance(arms, str | list):
        names = comma_separated(arms) if isinstance(arms, str) else arms
        if not all(isinstance(name, str) for name in names):
            raise UsageError("Write each arm as `name: {...}`, without a dash before it.")
        if len(set(names)) < len(names):
            raise UsageError("Name each arm only once.")
        arms = {name: {} for name in names}
    if not isinstance(arms, dict):
        return arms
    named = {arm_name(key): value for key, value in arms.items()}
    for name in named:
        if not _NAME.fullmatch(name) or name in BASE_NAMES or re.search(r"-seed\d", name):
            raise UsageError(
                f"{name!r} cannot name an arm. Begin with a letter, go on with letters, digits, "
                f"hyphens and points, and avoid {', '.join(BASE_NAMES)} and -seed<N>."
            )
    return named


def _swept_values(sweep: Any) -> Any:
    """Read `{train.lr: [a, b]}`, or the same as `{train: {lr: [a, b]}}`."""
    if not isinstance(sweep, dict):
        return sweep
    flat = dict(sweep)
    if isinstance(flat.get("train"), dict):
        for key, values in flat.pop("train").items():
            if flat.setdefault(f"train.{key}", values) is not values:
                raise UsageError(f"train.{key} is swept twice.")
    for key, values in flat.items():
        if key not in (keys := [f"train.{name}" for name in _SWEEPABLE]):
            raise unknown("setting to sweep", key, keys)
        flat[key] = comma_separated(values) if isinstance(values, str) else values
        if not flat[key]:
            raise UsageError(f"Give {key} at least one value.")
    return flat


Arms = Annotated[dict[str, ArmSettings], BeforeValidator(_named_arms)]
Sweep = Annotated[dict[str, list[Any]], BeforeValidator(_swept_values)]


@dataclass(frozen=True)
class Variant:
    """An arm at one point of the sweep. Each seed of it is a run."""

    arm: str
    name: str  # Begins its folders' names: the arm's name, and the swept values if there are any.
    format: str
    settings: TrainSettings
    swept: tuple[str, ...]  # The settings that it has from the sweep.

    def on(self, device: str | None) -> "Variant":
        """Return this variant for another device. None leaves it its own."""
        return replace(self, settings=self.settings.changed(device=device))


def _treatment(name: str, arms: Mapping[str, ArmSettings]) -> tuple[str, dict[str, Any]]:
    """Return an arm's format and its own settings. A control takes those of its arm too."""
    arm = arms[name]
    if arm.control_for is not None:
        if not is_name(arm.control_for):
            raise UsageError(f"arms.{name}.control_for: Give the name of that format's arm.")
        target = arm_name(arm.control_for)
        other = arms.get(target)
        if other and (other.control_for or other.model):
            raise UsageError(f"arms.{name}.control_for: {target} is no trained treatment.")
        if not other and target not in (*FORMATS, *own_format_names()):
            raise UsageError(f"arms.{name}.control_for: {unknown('arm', target, arms)}")
        format, settings = _treatment(target, arms) if other else (target, {})
        return get_format(control_name(format)).name, settings | arm.train
    if name in FORMATS and arm.format not in (None, name):
        raise UsageError(f"arms.{name}: That is the name of another format. Rename the arm.")
    if arm.format:
        return arm.format, arm.train
    try:
        return get_format(name).name, arm.train
    except UsageError:
        raise UsageError(
            f"arms.{name}: No number format has this name.{did_you_mean(name, FORMATS)} "
            "Give the arm its `format`, as in `format: plain`."
        ) from None


def _spelt(settings: TrainSettings, key: str) -> str:
    """Spell a swept value for a folder's name. A loss from a file goes by its class."""
    value = getattr(settings, key)
    text = "+".join(value) if isinstance(value, tuple) else str(value).rpartition(":")[2]
    return re.sub(r"[^a-z0-9.+]+", "-", f"{key} {text}".lower())


def _moot_settings(settings: TrainSettings, format: str) -> set[str]:
    """Return the settings that mean nothing to a run, as LoRA's rank does to a full fine-tune."""
    moot = {*LORA_ONLY} if settings.full_finetune else set()
    if settings.embeddings != "full":
        moot.add("embedding_lr")
    if settings.loss == CROSS_ENTROPY:
        moot.add("loss_weight")
    if lacks_markers(format):
        moot.add("marker_lr")
    return moot


def _variants_of(
    name: str, arms: Mapping[str, ArmSettings], shared: TrainSettings, sweep: Mapping[str, Any]
) -> list[Variant]:
    format, own = _treatment(name, arms)
    swept = {key.removeprefix("train."): values for key, values in sorted(sweep.items())}
    swept = {key: values for key, values in swept.items() if key not in own}
    where = f"arms.{name}.train, with the sweep" if swept else f"arms.{name}.train"

    def settings_at(point: dict[str, Any]) -> TrainSettings:
        return TrainSettings.parse(shared.model_dump(exclude_unset=True) | point | own, where=where)

    crossed = []
    for values in product(*swept.values()):
        point = dict(zip(swept, values, strict=True))
        moot = _moot_settings(settings_at(point), format)
        point = {key: value for key, value in point.items() if key not in moot}
        settings = settings_at(point)
        folder = "-".join([name, *(_spelt(settings, key) for key in point)])
        if (variant := Variant(name, folder, format, settings, tuple(point))) not in crossed:
            crossed.append(variant)
    return crossed


def variants(
    arms: Mapping[str, ArmSettings], shared: TrainSettings, sweep: Mapping[str, Sequence[Any]]
) -> list[Variant]:
    """Cross the trained arms with the sweep. An arm's own value of a setting is not swept."""
    names = [name for name, arm in arms.items() if not arm.model]
    if not names:
        raise UsageError("arms: Give at least one arm that is trained.")
    if (count := len(names) * math.prod(map(len, sweep.values()))) > MOST_VARIANTS:
        raise UsageError(
            f"The arms and the sweep come to {count:,} variants, and the limit is {MOST_VARIANTS}."
        )
    crossed = [variant for name in names for variant in _variants_of(name, arms, shared, sweep)]
    for key in sweep:
        if not any(key.removeprefix("train.") in variant.swept for variant in crossed):
            raise UsageError(
                f"sweep: {key} would change no arm, since each sets it itself or has no use for it."
            )
    folders = [variant.name for variant in crossed]
    if twice := [folder for folder in folders if folders.count(folder) > 1]:
        raise UsageError(f"Two variants would share the folder name {twice[0]}. Rename one.")
    return crossed
