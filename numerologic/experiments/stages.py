"""The folder of an experiment, whose stages run in order in one process."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note
from numerologic_core.errors import UsageError
from numerologic_core.processes import ProcessGroup

_KIND = "experiment"


class Experiment:
    """Its plan names only the command: each stage keeps its own, so seeds can be added later."""

    def __init__(self, out: str | Path, command: str):
        if ProcessGroup.launched().size > 1:
            raise UsageError(
                f"`{command}` is one process. For several GPUs, launch `train` and `evaluate`."
            )
        self._folder, self._plan = Folder.at(out), {"command": command}
        self.root = self._folder.path
        folders.check(self._folder, _KIND, self._plan)

    @contextmanager
    def running(self, stages: int) -> Iterator[Callable[[str], None]]:
        """Hold the folder. Yields a function that announces the next stage."""
        numbers = count(1)
        with folders.claim(self._folder, _KIND, self._plan):
            yield lambda what: note(f"[{next(numbers)}/{stages}] {what}")

    def keep_recipe(self, values: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
        self._folder.write("recipe.yaml", text)
