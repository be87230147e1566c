"""Finding a recipe of any kind, and loading it with a user's options on top."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numerologic.experiments import recipe_file
from numerologic.experiments.kinds.arithmetic import ArithmeticRecipe
from numerologic.experiments.kinds.goat import GoatRecipe
from numerologic.experiments.kinds.pretraining import PretrainingRecipe
from numerologic.experiments.kinds.probe import ProbeRecipe
from numerologic.experiments.recipe import Recipe
from numerologic_core.errors import UsageError
from numerologic_core.options import option, recipe_section
from numerologic_core.settings import comma_separated
from pipeline.settings import MMLU

KINDS: dict[str, type[Recipe]] = {
    "pretraining": PretrainingRecipe,
    "arithmetic": ArithmeticRecipe,
    "goat": GoatRecipe,
    "probe": ProbeRecipe,
}


def kind_of(values: dict[str, Any]) -> str:
    """Tell a recipe's kind from its keys, and from the names of its tasks."""
    if isinstance(values.get("tasks"), dict):
        return "goat" if GoatRecipe.recognises(values) else "arithmetic"
    if values.keys() & {"build", "train", "evaluate", "seeds", "arms"}:
        return "pretraining"
    probes = values.keys() & ProbeRecipe.offered() or isinstance(values.get("model"), list)
    return "probe" if probes else "pretraining"


def _located(key: str, value: Any, folder: Path) -> Any:
    """Make a path, or each one in a list, absolute. A relative one counts from `folder`."""
    if isinstance(value, list | tuple):
        return [_located(key, item, folder) for item in value]
    if key == "task_data" and isinstance(value, dict):
        return {task: _located("path", path, folder) for task, path in value.items()}
    if key == "task_data" and isinstance(value, str) and "=" in value:
        task, _, path = value.partition("=")
        return f"{task}={recipe_file.beside(folder, path)}"
    if isinstance(value, dict) and "path" in value:  # One of several sources.
        return value | {"path": _located(key, value["path"], folder)}
    if not isinstance(value, str) or (key, value) == ("decontaminate", MMLU):
        return value
    if key in ("formats", "format", "loss"):
        file, colon, class_name = value.rpartition(":")
        return f"{folder.absolute() / os.path.expanduser(file)}:{class_name}" if colon else value
    if key == "test_on" and not set(value) & set("/."):
        return value  # A shape stays a shape beside an experiment's folder of that name.
    return recipe_file.beside(folder, value)


def _places(values: Any, dotted: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield the mapping and the key of each value at a path such as `arms.*.format`."""
    if not isinstance(values, dict):
        return
    if dotted in values:  # A sweep's keys have points in them.
        yield values, dotted
    section, _, rest = dotted.partition(".")
    if rest:
        for inner in values.values() if section == "*" else [values.get(section)]:
            yield from _places(inner, rest)


def load_recipe(name: str | Path, kind: str | None = None, **options: Any) -> Recipe:
    """Load a packaged recipe or a YAML file. Options that are not None replace its values.

    A path in the file counts from the file's folder, and one in an option from the working
    directory. Both are made absolute, so that an experiment's copy of the recipe can be run again.
    """
    path = recipe_file.find(os.fspath(name), kind)
    sections = {section for each in KINDS.values() for section in each.SECTIONS}
    values = recipe_file.read(path, sections)
    kind = kind or kind_of(values)
    recipe = KINDS[kind]
    for section in recipe.SECTIONS:
        if not isinstance(values.setdefault(section, {}), dict):
            raise UsageError(
                f"{name}: {section}: Write its settings below it, indented, as `key: value`."
            )
    given = {
        each: value
        for each, value in options.items()
        if value is not None and each not in recipe.BESIDE
    }
    for each, value in given.items():
        if each not in recipe.REPLACEABLE:
            raise UsageError(
                f"{name} is a recipe of the kind {kind}, which takes no {option(each)}."
            )
        section, _, key = recipe.REPLACEABLE[each].rpartition(".")
        (values[section] if section else values)[key] = value
    replaced = [recipe.REPLACEABLE[each] for each in given]
    for dotted in recipe.PATHS:
        folder = Path() if dotted in replaced else path.parent
        for settings, key in _places(values, dotted):
            value = comma_separated(settings[key]) if dotted in recipe.LISTS else settings[key]
            settings[key] = _located(dotted.rpartition(".")[2], value, folder)
    with recipe_section("", beside_recipe=given):
        try:
            recipe.prepare(values, list(given))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        return recipe.parse(values, where=str(name))
