"""The settings of one Goat experiment."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from numerologic.experiments import recipe_file
from numerologic.experiments.recipe_file import Names, folder_name
from numerologic.experiments.trial import Trial, read_trial
from numerologic_core.errors import UsageError
from numerologic_core.problems.goat.examples import source_named
from numerologic_core.problems.goat.settings import MOST_SHOTS, ExampleSettings
from numerologic_core.problems.goat.shapes import Mix, Shape
from numerologic_core.problems.goat.solver import Chain, chain_named
from numerologic_core.settings import comma_separated
from pretrain.settings import Positive

PACKAGED = recipe_file.PACKAGED / "goat"
Shots = Annotated[int, Field(ge=0, le=MOST_SHOTS)]
# The chains that change some targets of an operation.
_ABLATIONS = {
    "mul": ("no-split", "no-expansion", "no-adding", "none"),
    "div": ("no-middle", "none"),
}


class GoatRecipe(Trial):
    model: Names = ()
    tasks: dict[str, Positive]  # `mix` or shapes, each with its examples and a model of its own.
    test_on: Names = ()  # By default a shape is tested on itself, and the mix on the paper's grid.
    chains: Annotated[
        tuple[Annotated[Chain, BeforeValidator(chain_named)], ...], BeforeValidator(comma_separated)
    ] = Field(default=("full",), min_length=1)
    untuned: Annotated[tuple[Shots, ...], BeforeValidator(comma_separated)] = ()
    mix: Mix
    problems: ExampleSettings

    @field_validator("tasks")
    @classmethod
    def _known_tasks(cls, counts: dict[str, int]) -> dict[str, int]:
        named = {str(source_named(name.replace("_", "-"), n)): n for name, n in counts.items()}
        if not named or len(named) < len(counts):
            raise UsageError("List at least one task, each only once, as `mix: 1M`.")
        return named

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        lists = {"model": [*map(folder_name, self.model)], "chains": self.chains}
        for key, values in (lists | {"untuned": self.untuned}).items():
            if len(set(values)) < len(values):
                raise UsageError(f"{key}: Two of these have the same name. Give each only once.")
        if len(self.tasks) > 1 and (self.test_on or "mix" in self.tasks):
            raise UsageError("With `test_on` or the mix, list one task: each trains its own model.")
        if self.untuned and self.scratch:
            raise UsageError("untuned: A model from scratch knows nothing before training.")
        return self

    def source(self, task: str) -> Shape | Mix:
        return self.mix if task == "mix" else Shape.named(task)

    def chains_of(self, task: str) -> list[Chain]:
        """The baseline, and those of the others that make a difference to this task."""
        changes = self.chains if task == "mix" else ("full", *_ABLATIONS.get(task[:3], ()))
        return [self.chains[0], *(chain for chain in self.chains[1:] if chain in changes)]


def load_goat_recipe(name: str, **chosen: str | None) -> GoatRecipe:
    values = read_trial(name, PACKAGED, ["tasks", "mix", "problems"], **chosen)
    return GoatRecipe.parse(values, where=name)
