"""A job's settings as the command line of its stage, for a dry run to show."""

import json
from pathlib import Path
from typing import Any

from numerologic_core.artifacts.storage import relative_path
from numerologic_core.formats import controlled_format, given_locations
from numerologic_core.settings import Settings


def format_argument(name: str) -> str:
    """Return how a command is given a format: by its file if it has one, or else by its name."""
    return given_locations().get(name) or name


def own_format_flags(*formats: str, start: Path | None = None) -> list[str]:
    """Return the flags that give a command the code of those formats that come from files.

    Their paths are absolute, or else count from `start`.
    """
    names = dict.fromkeys(controlled_format(name) or name for name in formats)
    locations = list(filter(None, map(given_locations().get, names)))
    if start:
        parts = (location.rpartition(":") for location in locations)
        locations = [f"{relative_path(Path(file), start)}:{name}" for file, _, name in parts]
    return [word for location in locations for word in ("--own-format", location)]


def _flag(name: str, value: Any, *, repeatable: bool) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, bool):
        return [flag if value else f"--no-{flag[2:]}"]
    items = value if isinstance(value, list) else [value]
    texts = [json.dumps(item) if isinstance(item, dict) else str(item) for item in items]
    if repeatable:
        return [word for text in texts for word in (flag, text)]
    return [flag, ",".join(texts)]


def stage_command(*words: str | Path, settings: Settings) -> list[str] | None:
    """Return a command with a flag for each setting that is not at its default.

    Returns None if one of those is a recipe's key only, and has no flag.
    """
    values = settings.model_dump(mode="json", exclude_defaults=True)
    if "sources" in values:
        values["source"] = values.pop("sources")
    if "formats" in values:
        values["formats"] = [*map(format_argument, values["formats"])]
    if "task_data" in values:
        values["task_data"] = [f"{task}={path}" for task, path in values["task_data"].items()]
    offered, command = settings.offered(), [*map(str, words)]
    if not values.keys() <= offered.keys():
        return None
    for name, value in values.items():
        command += _flag(name, value, repeatable=offered[name].repeatable)
    return command
