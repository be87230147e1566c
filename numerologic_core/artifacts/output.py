"""The folder that one stage writes: checking it against the stage's plan, and holding it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.storage import Folder, partial_of


@dataclass(frozen=True)
class Output:
    """A stage's folder, with the settings that decide its content.

    The `changeable` settings may differ from those that an unfinished folder was begun with, as
    the precision must after running out of memory. The stage sees to it that no results are mixed.
    """

    folder: Folder
    kind: str
    plan: Mapping[str, Any]
    changeable: tuple[str, ...] = ()

    def _plan_as_begun(self) -> Mapping[str, Any]:
        begun = folders.read_record(self.folder, folders.PLAN)
        if begun is None or self.folder.exists(folders.MANIFEST):
            return self.plan
        return {**self.plan, **{key: begun.get("settings", {}).get(key) for key in self.changeable}}

    def is_finished(self) -> bool:
        """Say whether the work is done, and refuse a folder that holds any other."""
        return folders.check(self.folder, self.kind, self._plan_as_begun())

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Begin or continue the work, alone. Yields whether it is already finished."""
        begun = self._plan_as_begun()
        with folders.claim(self.folder, self.kind, begun) as finished:
            if any(folders.differences(begun, self.plan)):
                folders.write_plan(self.folder, self.kind, self.plan)
            yield finished

    def finish(self, manifest: folders.Manifest, files: Mapping[str, bytes | str] = {}) -> None:
        """Write the last files and then the manifest, and clean up what a killed attempt left."""
        for name, content in files.items():
            self.folder.write(name, content)
        manifest.write(self.folder)
        self.folder.remove(*filter(partial_of, self.folder.sizes()))
