"""The folder that one stage writes: checking it against the stage's plan, and holding it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.checksums import FileRecord
from numerologic_core.artifacts.damage import Damage, find_damage
from numerologic_core.artifacts.repair import Repair
from numerologic_core.artifacts.storage import Folder, explaining_full_disk, partial_of
from numerologic_core.processes import ProcessGroup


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
    repair: Repair | None = None  # Set if `folder` is only the workspace of a repair.

    def _plan_as_begun(self) -> Mapping[str, Any]:
        begun = folders.read_record(self.folder, folders.PLAN)
        if begun is None or self.folder.exists(folders.MANIFEST):
            return self.plan
        return {**self.plan, **{key: begun.get("settings", {}).get(key) for key in self.changeable}}

    def is_finished(self) -> bool:
        """Say whether the work is done, and refuse a folder that holds any other."""
        return not self.repair and folders.check(self.folder, self.kind, self._plan_as_begun())

    def or_repair(
        self, damage: Damage | None = None, alone: Callable[[str], bool] = lambda name: False
    ) -> "Output":
        """Return this output, or if it is finished but damaged, the one that repairs it.

        The stage fills that as it would a new folder. A caller that knows the `damage` gives it,
        which saves reading the files again. `alone` is as in `Repair`.
        """
        if not self.is_finished():
            return self
        damage = self.restore_plan(find_damage(self.folder) if damage is None else damage)
        return self.repairing(Repair(self.folder, damage, alone)) if damage else self

    def restore_plan(self, damage: Damage) -> Damage:
        """Write a lost plan again from the manifest's copy, and return the rest of the damage."""
        plan = folders.read_record(self.folder, folders.PLAN)
        if folders.PLAN in damage and plan:
            folders.write_record(self.folder, folders.PLAN, plan)
            ProcessGroup.launched().note(f"{damage[folders.PLAN].problem} It is restored.")
        return {name: error for name, error in damage.items() if name != folders.PLAN}

    def repairing(self, repair: Repair) -> "Output":
        """Say what is damaged, and return the output in which to do the work again."""
        first, *others = repair.damage.values()
        more = f" Further files that are lost: {len(others):,}." if others else ""
        ProcessGroup.launched().note(f"{first.problem}{more} Repairing {self.folder}.")
        return replace(self, folder=repair.workspace, repair=repair)

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Begin or continue the work, alone. Yields whether it is already finished."""
        with (
            explaining_full_disk(self.folder),
            self.repair.under_way() if self.repair else nullcontext(),
        ):
            begun = self._plan_as_begun()
            with folders.claim(self.folder, self.kind, begun) as finished:
                if any(folders.differences(begun, self.plan)):
                    folders.write_plan(self.folder, self.kind, self.plan)
                yield finished

    def finish(self, manifest: folders.Manifest, files: Mapping[str, bytes | str] = {}) -> None:
        """Write the last files and then the manifest, and clean up what a killed attempt left.

        The manifest gains the checksums of these files.
        """
        records = dict(manifest.files)
        for name, text in files.items():
            content = text.encode() if isinstance(text, str) else text
            self.folder.write(name, content)
            if name != folders.CARD:
                records[name] = FileRecord.of(content)
        manifest.model_copy(update={"files": records}).write(self.folder, self.plan)
        self.folder.remove(*filter(partial_of, self.folder.sizes()))
