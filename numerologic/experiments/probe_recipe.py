"""The models that one `probe` command covers, and its settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from evaluation.probe.settings import ProbeSettings
from numerologic.experiments import recipe_file
from numerologic.experiments.recipe_file import Names, folder_name
from numerologic_core.errors import UsageError

PACKAGED = recipe_file.PACKAGED / "probe"


class ProbeRecipe(ProbeSettings):
    model: Names = Field(min_length=1)


def targets(
    model: str | None, recipe: str | None, out: str, chosen: Mapping[str, Any]
) -> tuple[dict[str, str], ProbeSettings]:
    """Each model's folder, and the recipe's settings with the command line's on top."""
    settings = ProbeSettings.parse(chosen)
    if model is not None and recipe is None:
        return {model: out}, settings
    if model is not None or recipe is None:
        raise UsageError("Give either a model or --recipe.")
    path, values = recipe_file.read(recipe, PACKAGED, [])
    loaded = ProbeRecipe.parse(values | dict(chosen), where=recipe)
    models = [*dict.fromkeys(recipe_file.beside(path, name) for name in loaded.model)]
    names = [*map(folder_name, models)]
    if len(set(names)) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    folders = {
        model: f"{out.rstrip('/')}/{name}" for model, name in zip(models, names, strict=True)
    }
    return folders, ProbeSettings.model_validate(loaded.model_dump(exclude={"model"}))
