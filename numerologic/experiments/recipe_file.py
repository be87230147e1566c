"""Finding a recipe, and reading its YAML as people type it."""

import json
import os
import re
from collections.abc import Collection
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import yaml

from numerologic_core.errors import UsageError, unknown
from numerologic_core.text_files import read_text

PACKAGED = Path(__file__).parent.with_name("recipes")
_MAX_BYTES, _MAX_EXPANDED = 2**16, 2**18
_MAX_DEPTH = 8  # Of lists and mappings inside one another.


def kind_of_packaged(path: Path) -> str:
    """Return the kind of a packaged recipe, which is its folder's name."""
    return "pretraining" if path.parent == PACKAGED else path.parent.name


def packaged(kind: str | None = None) -> dict[str, Path]:
    """Return the packaged recipes of one kind or of all, by name.

    Where a name is taken, the kind comes before it, as in `probe/paper`.
    """
    recipes: dict[str, Path] = {}
    for path in (*sorted(PACKAGED.glob("*.yaml")), *sorted(PACKAGED.glob("*/*.yaml"))):
        if kind in (None, kind_of_packaged(path)):
            recipes[f"{path.parent.name}/{path.stem}" if path.stem in recipes else path.stem] = path
    return recipes


def find(name: str, kind: str | None = None) -> Path:
    """Return the file of a packaged recipe's name, or of a path."""
    recipes, path = packaged(kind), Path(name).expanduser()
    if path.is_file() and name not in packaged(kind or "pretraining"):
        return path
    if name in recipes:
        return recipes[name]
    if path.suffix or os.sep in name:
        raise UsageError(f"There is no recipe file {name}. Check the path.")
    raise unknown("recipe", name, recipes)


def description(path: Path) -> str:
    """Return the comment that a packaged recipe opens with."""
    lines = takewhile(lambda line: line.startswith("#"), path.read_text("utf-8").splitlines())
    return " ".join(line.lstrip("# ") for line in lines)


def portable_text(name: str) -> str:
    """Return a packaged recipe's text, with paths that still hold in a copy of it elsewhere."""
    if name not in packaged():
        raise unknown("recipe", name, packaged())
    text = packaged()[name].read_text("utf-8")
    return re.sub(r"(?<=: )sample/\S+", lambda path: json.dumps(str(PACKAGED / path[0])), text)


def beside(folder: Path, value: str) -> str:
    """Make a path absolute, counting from `folder`. Anything else may be a name on the Hub."""
    if "://" in value:
        return value
    text = os.path.expanduser(value.strip())
    is_path = text.startswith(".") or "*" in text or (folder / text).exists()
    return os.path.abspath(folder / text) if text and is_path else text


def read(path: Path, sections: Collection[str]) -> dict[str, Any]:
    """Return a recipe file's values as text. Only the keys of `sections` may be left empty."""
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(
            f"{path} is too large for a recipe: the limit is {_MAX_BYTES // 1024} KiB."
        )
    try:
        text = _with_plain_spaces(read_text(path), path)
        documents = [node for node in yaml.compose_all(text, yaml.BaseLoader) if node.value]
        if len(documents) != 1 or not isinstance(documents[0], yaml.MappingNode):
            raise UsageError(f"{path} is not a recipe: it must be one set of `key: value` lines.")
        _check_size(documents[0], path)
        return dict(_plain(documents[0], path, sections))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise UsageError(f"{place}: not valid YAML ({problem}).") from error


def _too_deep(path: Path, mark: Any) -> UsageError:
    return UsageError(f"{path}, line {mark.line + 1}: no setting is nested this deeply.")


def _with_plain_spaces(text: str, path: Path) -> str:
    """Turn tabs and no-break spaces into spaces, except inside quotes, and refuse deep nesting.

    Editors and web pages use those as white space, and YAML does not.
    """
    indent = re.search(r"^[ \xa0]+(?=[^\s#])", text, re.M)
    tab = " " * len(indent[0]) if indent else "  "
    text = re.sub(r"^[ \t\xa0]+", lambda margin: margin[0].replace("\t", tab), text, flags=re.M)
    characters = list(re.sub(r"[\t\xa0]", " ", text))
    depth = 0
    # Parsing needs no recursion, whereas composing the nodes does.
    for event in yaml.parse("".join(characters), yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            if depth > _MAX_DEPTH:
                raise _too_deep(path, event.start_mark)
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.ScalarEvent) and event.style in ("'", '"'):
            assert event.start_mark and event.end_mark
            quoted = slice(text.index(event.style, event.start_mark.index), event.end_mark.index)
            characters[quoted] = text[quoted]
    return "".join(characters)


def _check_size(root: yaml.Node, path: Path) -> None:
    """Refuse a recipe that its aliases make too large or too deep, before they are written out."""
    pending, size = [(root, 1)], 0
    while pending:
        node, depth = pending.pop()
        size += 1 + len(node.value)
        if size > _MAX_EXPANDED:
            raise UsageError(
                f"{path} is too large for a recipe once its aliases are written out: "
                f"the limit is {_MAX_EXPANDED // 1024} KiB."
            )
        if isinstance(node, yaml.ScalarNode):
            continue
        if depth > _MAX_DEPTH:
            raise _too_deep(path, node.start_mark)
        is_mapping = isinstance(node, yaml.MappingNode)
        children = chain.from_iterable(node.value) if is_mapping else node.value
        pending += [(child, depth + 1) for child in children]


def _plain(node: yaml.Node, path: Path, sections: Collection[str], *, arms: bool = False) -> Any:
    """Turn a node into dicts, lists and text. YAML's own rules would take `010` for 8.

    Where the node holds a recipe's `arms`, a key without a value is an arm without settings.
    """
    place = f"{path}, line {node.start_mark.line + 1}"
    if isinstance(node, yaml.ScalarNode):
        if not node.style and node.value[:1] in ("“", "‘"):
            raise UsageError(f"{place}: write straight quotes, or none, around {node.value}.")
        return None if not node.style and node.value.lower() in ("", "~", "null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, path, sections) for item in node.value]
    values = {}
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise UsageError(f"{path}, line {key_node.start_mark.line + 1}: a key must be a name.")
        key = re.sub(r"[-\s]+", "_", str(key_node.value).strip().lower())
        if key in values:
            raise UsageError(f"{path}, line {key_node.start_mark.line + 1}: {key} is set twice.")
        if value_node.value == "" and key not in sections and not arms:
            raise UsageError(f"{path}, line {key_node.start_mark.line + 1}: {key} has no value.")
        values[key] = _plain(value_node, path, sections, arms=key == "arms")
        if arms and values[key] is None:
            values[key] = {}
    return {key: value for key, value in values.items() if value is not None}
