"""Reading the `task.json` files of BIG-bench's arithmetic tasks."""

import json
from pathlib import Path
from typing import Any

from numerologic_core.console import printable
from numerologic_core.errors import UsageError, first_line
from numerologic_core.problems.goat.expression import Expression
from numerologic_core.problems.goat.solver import result
from numerologic_core.text_files import read_text

_MOST_BYTES = 2**24


def read_tasks(location: str) -> dict[str, list[tuple[Expression, str]]]:
    """Read the expressions and wordings of a file's task, or of each `task.json` in a folder."""
    path = Path(location).expanduser()
    if not path.exists():
        raise UsageError(f"There is no BIG-bench file or folder {location}. Check the path.")
    tasks: dict[str, list[tuple[Expression, str]]] = {}
    for file in sorted(path.rglob("task.json")) if path.is_dir() else [path]:
        task = _load(file)
        if task.get("examples"):  # The file above the sub-tasks' folders has none.
            name = str(task.get("name") or (file.parent if file.stem == "task" else file).stem)
            name = printable(" ".join(name.split()))
            for number, example in enumerate(task["examples"], 1):
                tasks.setdefault(name, []).append(_question(example, f"{file}, example {number}"))
    if not tasks:
        raise UsageError(f"{location} holds no task.json with `examples`. Give BIG-bench's own.")
    return tasks


def _load(file: Path) -> dict[str, Any]:
    if file.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{file} is too large for a task: the limit is {_MOST_BYTES >> 20} MiB.")
    text = read_text(file)
    try:
        task = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {first_line(error)}.") from error
    if not isinstance(task, dict) or not isinstance(task.get("examples", []), list):
        raise UsageError(f"{file} is no BIG-bench task: it needs an object with a list `examples`.")
    return task


def _question(example: Any, where: str) -> tuple[Expression, str]:
    if not isinstance(example, dict) or not isinstance(example.get("input"), str):
        raise UsageError(f"{where}: it needs an `input`, such as 'What is 12 plus 34?'.")
    try:
        expression = Expression.read(example["input"])
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error
    given = example.get("target", result(expression))
    targets = [str(target).strip() for target in (given if isinstance(given, list) else [given])]
    if result(expression) not in targets:
        raise UsageError(
            f"{where}: its target is {given!r}, and {expression} is {result(expression)}."
        )
    return expression, example["input"].strip()
