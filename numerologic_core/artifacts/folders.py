"""The life of every folder that a command writes: `plan.json` first, `manifest.json` last.

The plan holds the settings that decide the content, so the same command can continue a folder
and any other is refused. The manifest is written atomically and means that the folder is whole.
It lists the checksums of the files, and holds a copy of the plan.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError, field_validator

from numerologic_core.artifacts import checksums
from numerologic_core.artifacts.checksums import UNRECORDED, DamageError, FileRecord
from numerologic_core.artifacts.storage import Folder, partial_of
from numerologic_core.errors import UsageError, first_line
from numerologic_core.options import option

if TYPE_CHECKING:
    import pyarrow as pa

# It rises only with a change that takes a migration. Keys and files that are added leave it alone.
FORMAT_VERSION = 1
PLAN = "plan.json"
MANIFEST = "manifest.json"
CARD = "README.md"  # Its owner may edit it and no stage reads it, so it has no checksum.
# What a desktop or a fresh volume leaves in a folder that its owner would call empty.
_LITTER = {".DS_Store", "Thumbs.db", "lost+found"}
_VERBS = {"dataset": "built", "run": "trained", "export": "exported", "scores": "scored"}
_version = cache(metadata.version)  # An upgrade changes the disk, and not a process that runs.


def versions(*libraries: str) -> dict[str, str]:
    """Return the versions of this project and of those `libraries` that are installed."""
    installed = {}
    for library in ("numerologic", *libraries):
        with suppress(metadata.PackageNotFoundError):
            installed[library] = _version(library)
    return installed


def _named(kind: object) -> str:
    return f"{'an' if str(kind).startswith(tuple('aeiou')) else 'a'} {kind} folder"


def _read_stored(folder: Folder, name: str) -> dict[str, Any] | None:
    try:
        record = checksums.read_sealed(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not isinstance(record, dict) or not {"kind", "format_version"} <= record.keys():
        return None
    if not isinstance(record["format_version"], int) or record["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{folder}/{name} has format version {record['format_version']}, and this release "
            f"reads up to {FORMAT_VERSION}. Upgrade numerologic."
        )
    return record


def _plan(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings}


def _plan_in_manifest(folder: Folder) -> dict[str, Any] | None:
    with suppress(DamageError):
        manifest = _read_stored(folder, MANIFEST)
        if manifest and "plan" in manifest:
            return _plan(manifest["kind"], manifest["plan"])
    return None


def read_record(folder: Folder, name: str) -> dict[str, Any] | None:
    """Read a folder's plan or manifest as plain data, or return None if it has none.

    The manifest's copy stands in for a plan that is missing or damaged.
    """
    if name != PLAN:
        return _read_stored(folder, name)
    try:
        return _read_stored(folder, PLAN) or _plan_in_manifest(folder)
    except DamageError as error:
        if copy := _plan_in_manifest(folder):
            return copy
        remedy = "Restore it from a copy, or begin again in a new folder."
        raise DamageError(error.problem, remedy) from error


def planned_settings(folder: Folder) -> dict[str, Any]:
    """Return the settings that a folder was begun with, which are none if it has no plan."""
    return dict((read_record(folder, PLAN) or {}).get("settings", {}))


def write_record(folder: Folder, name: str, record: Mapping[str, Any]) -> None:
    """Seal a plan or a manifest, and write it through to the disk."""
    with folder.create(name) as stream:
        stream.write(checksums.sealed(record, indent=1).encode())
        if folder.is_local:
            stream.flush()
            os.fsync(stream.fileno())


class Manifest(BaseModel):
    """What every manifest holds. A subclass gives `kind` a default, which `read` insists on."""

    format_version: int = FORMAT_VERSION
    kind: str
    versions: dict[str, str]
    # These two describe the folder and not the work, so they are stored, but left out of a dump.
    files: dict[str, FileRecord] = Field(default={}, exclude=True)
    parts: list[str] = Field(default=[], exclude=True)  # Folders inside, each with a manifest.

    @field_validator("files", mode="before")
    @classmethod
    def _names_of_version_0_1(cls, files: object) -> object:
        return dict.fromkeys(files, UNRECORDED) if isinstance(files, list) else files

    @classmethod
    def read(cls, folder: Folder) -> Self:
        """Read the manifest of a folder, and refuse one that is unfinished or of another kind."""
        kind = cls.model_fields["kind"].default
        manifest = read_record(folder, MANIFEST)
        record = manifest or read_record(folder, PLAN)
        if record is None:
            problem = f"has no {MANIFEST} of ours" if folder.exists() else "does not exist"
            raise UsageError(f"Expected {_named(kind)}, but {folder} {problem}.")
        if record["kind"] != kind:
            raise UsageError(f"Expected {_named(kind)}, but {folder} is {_named(record['kind'])}.")
        if manifest is None:
            raise unfinished(folder)
        try:
            return cls.model_validate(manifest)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise UsageError(f"{folder}/{MANIFEST} is damaged at {key}.") from error

    def write(self, folder: Folder, plan: Mapping[str, Any] | None = None) -> None:
        """Write the manifest, with a copy of any `plan`, which marks the folder as finished."""
        record = json.loads(self.model_dump_json())
        record["files"] = {name: self.files[name].model_dump() for name in sorted(self.files)}
        if self.parts:
            record["parts"] = self.parts
        if plan is not None:
            record["plan"] = plan
        write_record(folder, MANIFEST, record)

    def read_file(self, folder: Folder, name: str) -> "pa.Buffer":
        """Read one file of this manifest's folder, and refuse it unless it is as recorded."""
        return checksums.read_checked(folder, name, self.files.get(name, UNRECORDED))

    def read_table(self, folder: Folder, name: str) -> "pa.Table":
        """Read and check one Parquet file of this manifest's folder."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        content = self.read_file(folder, name)
        try:
            return pq.ParquetFile(pa.BufferReader(content)).read()
        except (OSError, ValueError, pa.ArrowException) as error:  # It had no checksum to fail.
            problem = f"Cannot read {folder}/{name}: {first_line(error).rstrip('.')}."
            raise DamageError(problem, "Delete it and repeat the command that wrote it.") from error


def unfinished(folder: Folder) -> UsageError:
    """Return the error for a folder that has a plan and no manifest."""
    return UsageError(
        f"{folder} is unfinished: it has no {MANIFEST}. Repeat the command that began it."
    )


class Change(NamedTuple):
    """One setting that differs between two plans, with both of its values as JSON."""

    name: str
    old: str
    new: str


def differences(
    old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = ""
) -> Iterator[Change]:
    """Yield each setting that differs. One inside a section has a name such as `lora.rank`."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield Change(f"{prefix}{key}", json.dumps(before), json.dumps(after))


def check(folder: Folder, kind: str, settings: Mapping[str, Any]) -> bool:
    """Refuse a folder that holds anything but this work, and say whether the work is finished."""
    remedy = f"Give {option('out')} a new or empty folder."
    if folder.is_local and folder.path.exists() and not folder.path.is_dir():
        raise UsageError(f"{folder} is a file. {remedy}")
    plan = read_record(folder, PLAN)
    if plan is None:
        for name in folder.names():
            if name not in _LITTER and partial_of(name) != PLAN:
                raise UsageError(f"{folder} holds something else ({name}). {remedy}")
        return False
    if plan["kind"] != kind:
        raise UsageError(f"{folder} is {_named(plan['kind'])}. {remedy}")
    changes = differences(plan.get("settings", {}), json.loads(json.dumps(settings)))
    clauses = [f"with {name}={old}, but you asked for {name}={new}" for name, old, new in changes]
    if clauses:
        raise UsageError(
            f"{folder} was {_VERBS.get(kind, 'begun')} {'; and '.join(clauses)}. "
            f"For other settings, give {option('out')} a new folder."
        )
    return folder.exists(MANIFEST)


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Hold a local folder against other processes. The kernel lets go if this one is killed."""
    if not folder.is_local:
        yield
        return
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder.path, os.O_RDONLY)
    except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
        raise UsageError(
            f"Cannot create {folder}: {error.strerror}. Choose another {option('out')}."
        ) from error
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"Another process is writing {folder}. Wait for it, or change {option('out')}."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks; the plan still keeps settings apart.
        yield
    finally:
        os.close(handle)


def write_plan(folder: Folder, kind: str, settings: Mapping[str, Any]) -> None:
    """Write the plan of a folder, in place of any that it has."""
    write_record(folder, PLAN, _plan(kind, settings))


@contextmanager
def claim(folder: Folder, kind: str, settings: Mapping[str, Any]) -> Iterator[bool]:
    """Begin or continue the work in `folder`, alone. Yields whether it is already finished."""
    check(folder, kind, settings)
    with locked(folder):
        finished = check(folder, kind, settings)
        if not folder.exists(PLAN):
            write_plan(folder, kind, settings)
        yield finished
