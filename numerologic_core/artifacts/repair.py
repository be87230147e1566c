"""Repairing a finished folder: its work is done again in a subfolder, and lost files move up.

Until then the folder is untouched, so a repair that fails or is stopped loses nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.checksums import SEAL, UNRECORDED, record_file
from numerologic_core.artifacts.damage import Damage, files_of
from numerologic_core.artifacts.folders import CARD, MANIFEST, PLAN
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note

REPAIR = "repair"
REPLACED = "replaced"
# Nobody edits these by hand, so one that fails its checksum is worth nothing.
_BINARY = (".safetensors", ".arrow", ".parquet", ".png")


def _put(made: Folder, folder: Folder, names: Sequence[str], damage: Damage) -> None:
    """Put files of `made` in `folder`. What they replace is kept, if it may be of any use."""
    earlier = [name for name in (folder / REPLACED).names() if name.isdecimal()]
    aside = folder / REPLACED / str(1 + max(map(int, earlier), default=0))
    for name in names:
        is_made = made.exists(name)
        if folder.exists(name) and not (name in damage and name.endswith(_BINARY)):
            if is_made and record_file(folder, name) == record_file(made, name):
                continue
            folder.move(name, aside)
        if is_made and name.endswith(_BINARY):
            made.move(name, folder)
        elif is_made:
            made.copy(name, folder)  # One tokenizer may have to serve several milestones.
    if aside.exists():
        note(f"The files that were replaced are kept in {aside}, which you may delete.")


def restore(made: Folder, folder: Folder, damage: Damage, alone: Callable[[str], bool]) -> None:
    """Give `folder` its lost files from `made`, a finished folder of the same work.

    The results of two attempts are never mixed. If a lost file has come out differently, and is
    not one that may be replaced `alone`, every file is taken from `made`.
    """
    new = folders.read_record(made, MANIFEST) or {}
    old = None if MANIFEST in damage else folders.read_record(folder, MANIFEST)
    fresh, recorded = files_of(new), files_of(old) if old else {}
    different = [name for name in damage if fresh.get(name) != recorded.get(name, UNRECORDED)]
    if old and all(map(alone, different)):
        _put(made, folder, list(damage), damage)
        if different and SEAL in old:
            kept = {name: record for name, record in recorded.items() if name not in different}
            files = kept | {name: fresh[name] for name in different if name in fresh}
            old["files"] = {name: files[name].model_dump() for name in sorted(files)}
            folders.write_record(folder, MANIFEST, old)
        return
    cards = [CARD] if made.exists(CARD) else []
    _put(made, folder, [*(fresh | recorded), *cards, MANIFEST], damage)
    if "plan" in new:
        folders.write_plan(folder, new["kind"], new["plan"])
    if any(recorded.get(name, UNRECORDED) != UNRECORDED for name in different):
        note(
            f"{folder} came out differently this time, as it may on a GPU or in another release, "
            "so all of it was replaced. Delete the folders that were made from it, and repeat "
            "their commands."
        )


@dataclass(frozen=True)
class Repair:
    """The repair of one folder. `alone` says which files need not come out as they were."""

    folder: Folder
    damage: Damage
    alone: Callable[[str], bool] = lambda name: False

    @property
    def workspace(self) -> Folder:
        """The folder in which the stage does its work again."""
        return self.folder / REPAIR

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Hold the folder while the block fills the workspace, and then restore what was lost."""
        with folders.locked(self.folder):
            # A stopped repair goes on, unless it may have begun to move its files.
            if self.workspace.exists(MANIFEST) or not self.workspace.exists(PLAN):
                self.folder.remove(REPAIR)
            yield
            self.workspace.remove(PLAN)
            self.restore()
            self.folder.remove(REPAIR)
        note(f"Repaired {self.folder}.")

    def restore(self) -> None:
        """Move the lost files up from the workspace."""
        restore(self.workspace, self.folder, self.damage, self.alone)
