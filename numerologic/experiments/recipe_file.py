"""Finding a recipe, and reading its YAML as people type it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from numerologic_core.errors import UsageError, unknown
from numerologic_core.settings import comma_separated

PACKAGED = Path(__file__).parent.with_name("recipes")
_MAX_BYTES = 2**16


def _listed(value: Any) -> Any:
    return re.split(r"[,;\s]+", value.strip()) if isinstance(value, str) else value


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if not seeds or len(set(seeds)) < len(seeds):
        raise UsageError("Give at least one seed, and each only once.")
    return seeds


Seeds = Annotated[
    tuple[Annotated[int, Field(ge=0, lt=2**32)], ...],
    BeforeValidator(_listed),
    AfterValidator(_distinct),
]
Names = Annotated[tuple[str, ...], BeforeValidator(comma_separated)]


def folder_name(model: str | None) -> str:
    """For the folder of one of a recipe's models. None is the one from scratch."""
    return re.sub(r"[^\w.-]+", "_", Path(model).name) if model else "scratch"


def read(name: str, packaged: Path, sections: Sequence[str]) -> tuple[Path, dict[str, Any]]:
    """The file and the values of a recipe in `packaged` or at a path. Each section is there."""
    path = _find(name, packaged)
    values = _read(path, sections)
    for section in sections:
        if not isinstance(values.setdefault(section, {}), dict):
            raise UsageError(
                f"{name}: {section}: Write its settings below it, indented, as `key: value`."
            )
    return path, values


def _find(name: str, folder: Path) -> Path:
    packaged = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    path = Path(name).expanduser()
    if name in packaged or path.is_file():
        return packaged.get(name, path)
    if path.suffix or os.sep in name:
        raise UsageError(f"There is no recipe file {name}. Check the path.")
    raise unknown("recipe", name, packaged)


def beside(recipe: Path, value: Any) -> Any:
    """A relative path counts from the recipe's folder. Anything else may be a name on the Hub."""
    if not isinstance(value, str) or "://" in value:
        return value
    text = os.path.expanduser(value.strip())
    first = text.split("/")[0]
    is_path = text.startswith(".") or "*" in text or (recipe.parent / text).exists()
    return os.path.abspath(recipe.parent / text) if first and is_path else text


def here(value: str) -> str:
    """A path of the command line in full, so that the recipe that is kept can be run again."""
    return str(beside(Path("recipe"), value))


def _read(path: Path, sections: Sequence[str]) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(
            f"{path} is too large for a recipe: the limit is {_MAX_BYTES // 1024} KiB."
        )
    content = path.read_bytes()
    utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    # YAML knows neither tabs nor no-break spaces as white space; editors and web pages do.
    text = text.replace("\u00a0", " ")
    indent = re.search(r"^ +(?=[^\s#])", text, re.M)
    text = text.replace("\t", indent[0] if indent else "  ")
    try:
        documents = [node for node in yaml.compose_all(text, yaml.BaseLoader) if node.value]
        if len(documents) != 1 or not isinstance(documents[0], yaml.MappingNode):
            raise UsageError(f"{path} is not a recipe: it must be one set of `key: value` lines.")
        return dict(_plain(documents[0], path, sections))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise UsageError(f"{place}: not valid YAML ({problem}).") from error


def _plain(node: yaml.Node, path: Path, sections: Sequence[str], depth: int = 0) -> Any:
    """Values stay text, for the settings to read: YAML's own rules take `010` for 8."""
    place = f"{path}, line {node.start_mark.line + 1}"
    if isinstance(node, yaml.ScalarNode):
        if node.value[:1] in ("“", "‘"):
            raise UsageError(f"{place}: write straight quotes, or none, around {node.value}.")
        return None if not node.style and node.value.lower() in ("", "~", "null") else node.value
    if depth > 2:
        raise UsageError(f"{place}: no setting is nested this deeply.")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, path, sections, depth + 1) for item in node.value]
    values = {}
    for key_node, value_node in node.value:
        key = re.sub(r"[-\s]+", "_", str(key_node.value).strip().lower())
        if key in values:
            raise UsageError(f"{path}, line {key_node.start_mark.line + 1}: {key} is set twice.")
        if value_node.value == "" and key not in sections:
            raise UsageError(f"{path}, line {key_node.start_mark.line + 1}: {key} has no value.")
        values[key] = _plain(value_node, path, sections, depth + 1)
    return {key: value for key, value in values.items() if value is not None}
