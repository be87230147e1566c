"""Rechecking a folder of any kind, together with the folders inside it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numerologic_core.artifacts import checksums, damage
from numerologic_core.artifacts.checksums import SEAL, UNRECORDED, DamageError
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.folders import MANIFEST, PLAN, read_record
from numerologic_core.artifacts.run import CHECKPOINTS, MILESTONES, milestones_were_deleted
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError

# Returns a line for each problem of a dataset. It reads the files that the manifest lists, so the
# audit does not read them too.
DatasetCheck = Callable[[Dataset], list[str]]
_PROBLEMS_SHOWN = 20


@dataclass
class _Findings:
    """What checking some folders has found so far."""

    check_dataset: DatasetCheck
    problems: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)  # Of each finished folder.
    checked: int = 0  # Files that have a checksum.
    unchecked: int = 0

    def check(self, folder: Folder) -> None:
        """Check a folder that should be finished, and then the folders inside it."""
        manifest = plan = None
        try:
            plan = read_record(folder, PLAN)
            if manifest := read_record(folder, MANIFEST):
                self._check_files(folder, manifest)
            else:
                self._lacks_manifest(folder, plan)
        except DamageError as error:
            self.problems.append(error.problem)
        for name in _parts(folder, manifest or plan or {}):
            self.check(folder / name)

    def _lacks_manifest(self, folder: Folder, plan: dict[str, Any] | None) -> None:
        if not folder.exists():
            self.problems.append(f"{folder} is missing.")
        elif plan is None:
            self.problems.append(checksums.missing(folder, MANIFEST).problem)
        elif plan["kind"] != "experiment" or SEAL in plan:  # Version 0.1.0 gave experiments none.
            self.problems.append(f"{folder}/{MANIFEST} is missing, so the folder is unfinished.")

    def _check_files(self, folder: Folder, manifest: dict[str, Any]) -> None:
        files, is_dataset = damage.files_of(manifest), manifest["kind"] == "dataset"
        damaged = damage.find_damage(folder, skip=files if is_dataset else ())
        self.problems += dict.fromkeys(error.problem for error in damaged.values())
        if is_dataset:
            self.problems += self.check_dataset(Dataset(folder.location))
        self.kinds.append(manifest["kind"])
        unchecked = sum(record == UNRECORDED for record in files.values())
        self.unchecked += unchecked
        self.checked += len(files) - unchecked
        if damage.has_only_weights_checksum(folder, manifest):
            self.checked += len(checksums.weight_files(folder.path))


def _parts(folder: Folder, record: dict[str, Any]) -> list[str]:
    """Return the folders that a manifest lists, and any others inside that have their own."""
    listed, on_disk = record.get("parts", []), []
    if record.get("kind") == "experiment":
        on_disk = list(damage.folders_inside(folder))
    elif record.get("kind") == "run":
        for parent in (MILESTONES, CHECKPOINTS):
            on_disk += [f"{parent}/{name}" for name in (folder / parent).names() if name.isdigit()]
        if milestones_were_deleted(folder):
            listed = []
    return list(dict.fromkeys([*listed, *on_disk]))


def is_sound(folder: Folder) -> bool:
    """Say whether a folder and those inside it are finished, and match their checksums."""
    try:
        manifest = read_record(folder, MANIFEST)
    except DamageError:
        return False
    if manifest is None or damage.find_damage(folder):
        return False
    return all(is_sound(folder / name) for name in _parts(folder, manifest))


def audit(folder: Folder, check_dataset: DatasetCheck) -> str:
    """Return a line that says what was checked, or raise a `RunError` naming each damaged file."""
    findings = _Findings(check_dataset)
    folder.check_reachable()
    if not folder.exists():
        raise UsageError(f"{folder} does not exist. Give a folder that a command wrote.")
    if damage.has_record(folder):
        findings.check(folder)
    elif inside := list(damage.folders_inside(folder, depth=1)):
        for name in inside:
            findings.check(folder / name)
    else:
        raise UsageError(
            f"{folder} has no {MANIFEST} of ours, and neither has any folder directly inside it. "
            "Give a folder that a command wrote."
        )
    if problems := findings.problems:
        if len(problems) > _PROBLEMS_SHOWN:
            problems[_PROBLEMS_SHOWN:] = [f"and {len(problems) - _PROBLEMS_SHOWN:,} more"]
        lines = "\n  ".join([f"{folder} is damaged or unfinished:", *problems])
        raise RunError(f"{lines}\n{checksums.REMEDY}")
    return _summary(findings)


def _summary(findings: _Findings) -> str:
    folders = f" in {len(findings.kinds):,} folders" if len(findings.kinds) > 1 else ""
    files = "file matches its checksum" if findings.checked == 1 else "files match their checksums"
    invariants = ", and the invariants hold" if "dataset" in findings.kinds else ""
    line = f"OK: {findings.checked:,} {files}{folders}{invariants}."
    if findings.unchecked:
        line += f" Files that are there but have no checksum: {findings.unchecked:,}."
    return line
