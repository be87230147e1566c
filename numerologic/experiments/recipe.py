"""What every kind of recipe has: settings, and the jobs that they come to."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator

from numerologic.experiments.arms import Arms, ArmSettings, Variant
from numerologic.experiments.running.graph import Job
from numerologic_core.errors import UsageError
from numerologic_core.formats import controlled_format, given_locations
from numerologic_core.options import option, recipe_section
from numerologic_core.settings import Seed, Settings
from pretrain.settings import TrainSettings, is_portable

if TYPE_CHECKING:
    from evaluation.power import Forecast


def _split_seeds(value: Any) -> Any:
    return re.split(r"[,;\s]+", value.strip()) if isinstance(value, str) else value


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if not seeds or len(set(seeds)) < len(seeds):
        raise UsageError("Give at least one seed, and each only once.")
    return seeds


Seeds = Annotated[tuple[Seed, ...], BeforeValidator(_split_seeds), AfterValidator(_distinct)]


def folder_name(model: str | None) -> str:
    """Return the name of the folder for one of a recipe's models. None is the one from scratch."""
    return re.sub(r"[^\w.-]+", "_", Path(model).name) if model else "scratch"


class Recipe(Settings):
    """The settings of every stage of one experiment."""

    # The command that the experiment's plan names. A kind without one writes no plan.
    COMMAND: ClassVar[str | None]
    SECTIONS: ClassVar[Sequence[str]] = ()
    # The keys that may hold paths, as `section.key` or `arms.*.key`, and those that hold a list.
    PATHS: ClassVar[Sequence[str]]
    LISTS: ClassVar[Sequence[str]]
    # The options that can replace a value of the recipe, and the key of each.
    REPLACEABLE: ClassVar[dict[str, str]]
    # The options that go to `jobs` instead, since the recipe that is kept should not hold them.
    BESIDE: ClassVar[Sequence[str]] = ("device",)

    @classmethod
    def prepare(cls, values: dict[str, Any], replaced: Sequence[str]) -> None:
        """Refuse keys that this kind derives, and fill those in. `replaced` names the options."""

    def resolved(self) -> dict[str, Any]:
        """Return the values to keep in the experiment's `recipe.yaml`."""
        return self.model_dump(mode="json", exclude_unset=True)

    def check_inputs(self, root: Path, *, at_once: int) -> None:
        """Refuse a wrong input before any long work.

        So many runs may train `at_once`. With 0, the free space is not checked.
        """

    def check_device(self, device: str | None) -> None:
        """Refuse a device that this machine lacks. `device` replaces the recipe's own."""

    @property
    def named_devices(self) -> set[str]:
        """The devices that the recipe's own stages ask for."""
        return set()

    def check_portable(self) -> None:
        """Refuse code that only this process has, since other processes are to run the jobs."""

    def forecast(self) -> "Forecast | None":
        """Return the chance of finding the gain that the recipe looks for, if it names one."""
        return None

    @abstractmethod
    def jobs(self, root: Path, *, device: str | None = None) -> list[Job]:
        """Return the jobs that fill `root`, each after those that it needs."""


class ArmsRecipe(Recipe):
    """An experiment that trains some arms, each with some seeds, and compares them."""

    ARM_PATHS: ClassVar[Sequence[str]] = (
        *("arms.*.format", "arms.*.model", "arms.*.train.loss", "train.loss"),
    )
    # The settings of `train` that this kind derives, each with what to do instead.
    DERIVED: ClassVar[dict[str, str]]

    seeds: Seeds = (0,)
    arms: Arms = {}
    train: TrainSettings

    @classmethod
    def prepare(cls, values: dict[str, Any], replaced: Sequence[str]) -> None:
        section, _, key = cls.REPLACEABLE["formats"].rpartition(".")
        if "formats" in replaced:
            values.pop("arms", None)
        elif "arms" in values and key in values.get(section, values):
            raise UsageError(f"Give `arms` or `{cls.REPLACEABLE['formats']}`, and not both.")
        sections = {"train": values["train"]}
        if isinstance(values.get("arms"), dict):
            for name, arm in values["arms"].items():
                if isinstance(arm, dict) and isinstance(arm.get("train"), dict):
                    sections[f"arms.{name}.train"] = arm["train"]
        for (where, settings), (key, instead) in product(sections.items(), cls.DERIVED.items()):
            if key in settings:
                raise UsageError(f"{where}.{key}: {instead}")

    @property
    @abstractmethod
    def variants(self) -> list[Variant]:
        """What is trained, with each seed."""

    def all_arms(self, formats: Sequence[str]) -> dict[str, ArmSettings]:
        """Return the recipe's arms, or where it lists only `formats`, an arm for each."""
        return self.arms or {name: ArmSettings() for name in formats}

    @property
    def arm_formats(self) -> tuple[str, ...]:
        """The formats of the trained arms, each once."""
        return tuple(dict.fromkeys(variant.format for variant in self.variants))

    @property
    def outside_models(self) -> dict[str, str]:
        """The model of each arm that is only scored, by the arm's name."""
        return {name: arm.model for name, arm in self.arms.items() if arm.model}

    @property
    def named_devices(self) -> set[str]:
        return {variant.settings.device for variant in self.variants}

    def check_device(self, device: str | None) -> None:
        from numerologic_core.modeling.devices import choose_placement

        with recipe_section("train"):
            for name in {each.settings.changed(device=device).device for each in self.variants}:
                choose_placement(name)

    def check_portable(self) -> None:
        for variant in self.variants:
            format = controlled_format(variant.format) or variant.format
            if not (given_locations().get(format, True) and is_portable(variant.settings)):
                raise UsageError(
                    f"Only this process has the code of the arm {variant.arm}. For "
                    f"{option('devices')} or Slurm, save it in a file and give it as file.py:Class."
                )
