"""What every kind of recipe has: settings, and the jobs that they come to."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator

from numerologic_core.errors import UsageError
from numerologic_core.settings import Seed, Settings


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


@dataclass(frozen=True)
class Job:
    """One step of an experiment. It skips whatever its folders already hold."""

    title: str
    work: Callable[[], object]  # A job that reports returns its `Document`.
    section: str = ""  # Of the recipe, which holds the settings that its messages name.


class Recipe(Settings):
    """The settings of every stage of one experiment."""

    # The command that the experiment's plan names. A kind without one writes no plan.
    COMMAND: ClassVar[str | None]
    SECTIONS: ClassVar[Sequence[str]] = ()
    # The keys that may hold paths, as `section.key`, and those of them that hold a list.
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

    @abstractmethod
    def jobs(self, root: Path, *, device: str | None = None) -> list[Job]:
        """Check the inputs, and return the jobs that fill `root`, in the order of their running."""
