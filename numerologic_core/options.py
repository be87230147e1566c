"""Naming an option in a message as the user would write it: a flag, a recipe key or a keyword."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple


class Naming(NamedTuple):
    """How the user gives options to the work that is going on."""

    style: Literal["flag", "keyword"] = "keyword"
    # While a recipe runs, a stage's options are keys of this section; "" is the recipe's top level.
    section: str | None = None
    # The options that are given beside the recipe, and so are not named as its keys.
    beside_recipe: tuple[str, ...] = (
        *("out", "device", "skip_bad", "own_format"),
        *("devices", "gpus_per_job", "executor", "sbatch", "tokens_per_second"),
    )


# A recipe gives these options of its stages by a key at its top level.
_TOP_LEVEL_KEYS = {key: key for key in ("model", "compare", "primary", "select")}
_TOP_LEVEL_KEYS["tokenizer"] = "model"
# Shared by all threads, since a stage's own threads word messages too.
_namings = [Naming()]


def current_naming() -> Naming:
    return _namings[-1]


@contextmanager
def naming(chosen: Naming) -> Iterator[None]:
    """Make `option` name options in the chosen way inside the block."""
    _namings.append(chosen)
    try:
        yield
    finally:
        _namings.pop()


@contextmanager
def recipe_section(section: str | None, beside_recipe: Iterable[str] = ()) -> Iterator[None]:
    """Make `option` name options as keys of a recipe's section, but for those given beside it."""
    style, _, already_beside = current_naming()
    with naming(Naming(style, section, (*already_beside, *beside_recipe))):
        yield


def option(name: str, value: object = None, *, stage: str | None = None) -> str:
    """Spell an option, with a value if one is given, as the user would write it.

    `option("four_bit", True)` is `--four-bit` on the command line, `train.four_bit: true` in a
    recipe and `four_bit=True` in Python. Give `stage` for an option of another stage than the
    one that is running.
    """
    style, section, beside_recipe = current_naming()
    if section is not None and name not in beside_recipe:
        key = _TOP_LEVEL_KEYS.get(name) or ".".join(filter(None, [stage or section, name]))
        if value is None:
            return key
        return f"`{key}: {json.dumps(value) if isinstance(value, bool) else value}`"
    if style == "keyword":
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = name.replace("_", "-")
    if value is False:
        return f"--no-{flag}"
    return f"--{flag}" if value is None or value is True else f"--{flag} {value}"
