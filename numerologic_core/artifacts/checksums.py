"""The checksums of stored work, and the error that names a file which fails its own.

A manifest lists the checksum of each file in its folder. A JSON record that no manifest lists, such
as the manifest itself, is sealed: it ends with the checksum of its other entries.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError, first_line

if TYPE_CHECKING:
    import pyarrow as pa

SEAL = "record_sha256"
ADAPTER_CONFIG = "adapter_config.json"
# Users edit this entry of an adapter's config when a base model moves, so no checksum covers it.
BASE_PATH = "base_model_name_or_path"
REMEDY = "Restore it from a copy, or repeat the command that wrote it, which repairs it."
_REMEMBERED_FROM_BYTES = 2**24
_remembered: dict[tuple[int, ...], str] = {}


class DamageError(UsageError):
    """A stored file is missing, or is not as it was written."""

    def __init__(self, problem: str, remedy: str = REMEDY):
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"


def missing(folder: Folder, name: str) -> DamageError:
    """Return the error for a file that a folder should have, and lacks."""
    return DamageError(f"{folder}/{name} is missing.")


def changed(folder: Folder, name: str) -> DamageError:
    """Return the error for a file that does not match its checksum."""
    return DamageError(f"{folder}/{name} is damaged: its checksum differs.")


class FileRecord(BaseModel):
    """The size and the checksum of one file."""

    bytes: int
    sha256: str

    @classmethod
    def of(cls, content: Any) -> "FileRecord":
        """Return the record of a file that holds these bytes."""
        return cls(bytes=len(content), sha256=hashlib.sha256(content).hexdigest())


# Stands for a file that a folder of version 0.1.0 holds without a checksum.
UNRECORDED = FileRecord(bytes=0, sha256="")


def _local_sha256(path: Path) -> str:
    """Hash a file as a stream. A large one is read only once, for as long as it is untouched."""
    with path.open("rb") as stream:
        stat = os.fstat(stream.fileno())
        key = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        sha256 = _remembered.get(key) or hashlib.file_digest(stream, "sha256").hexdigest()
    if stat.st_size >= _REMEMBERED_FROM_BYTES:
        _remembered[key] = sha256
    return sha256


def _adapter_settings(content: bytes) -> bytes:
    """Return what an adapter's config decides, in one spelling and without the base's path."""
    try:
        config = json.loads(content) | {BASE_PATH: None}
        if isinstance(config.get("target_modules"), list):
            config["target_modules"].sort()  # peft writes them from a set, in any order.
    except (ValueError, TypeError):
        return content
    return json.dumps(config, sort_keys=True).encode()


def record_file(folder: Folder, name: str) -> FileRecord:
    """Return the record of a stored file, without holding the file in memory."""
    if name == ADAPTER_CONFIG:
        return FileRecord.of(_adapter_settings(folder.read(name)))
    if folder.is_local:
        path = folder.path / name
        return FileRecord(bytes=path.stat().st_size, sha256=_local_sha256(path))
    stream: Any
    with folder.open(name) as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        return FileRecord(bytes=stream.tell(), sha256=sha256)


def record_files(folder: Folder, names: Iterable[str]) -> dict[str, FileRecord]:
    """Return the records of some stored files, by name."""
    return {name: record_file(folder, name) for name in sorted(names)}


def weight_files(folder: Path) -> list[Path]:
    """Return the files of weights directly in a folder."""
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))


def weights_sha256(folder: Path) -> str:
    """Return one checksum of all the weights directly in a folder, which identifies a model."""
    sums = [*map(_local_sha256, weight_files(folder))]
    if not sums:
        raise UsageError(f"{folder} holds no weights (*.safetensors). Copy the whole model there.")
    return hashlib.sha256("".join(sums).encode()).hexdigest()


def read_checked(folder: Folder, name: str, record: FileRecord) -> "pa.Buffer":
    """Read a file, and refuse it unless it is as recorded. A local file is memory-mapped."""
    import pyarrow as pa

    try:
        if folder.is_local:
            content = pa.memory_map(str(folder.path / name)).read_buffer()
        else:
            content = pa.py_buffer(folder.read(name))
    except FileNotFoundError as error:
        raise missing(folder, name) from error
    except OSError as error:
        raise UsageError(f"Cannot read {folder}/{name}: {first_line(error)}") from error
    if record != UNRECORDED and FileRecord.of(content) != record:
        raise changed(folder, name)
    return content


def _seal(entries: Mapping[str, Any]) -> str:
    """Hash what a record says and not its text, so that other line ends do it no harm."""
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()


def sealed(record: Mapping[str, Any], indent: int | None = None) -> str:
    """Return a record as JSON that ends with its own checksum."""
    entries = json.loads(json.dumps({key: record[key] for key in record if key != SEAL}))
    return json.dumps(entries | {SEAL: _seal(entries)}, indent=indent) + "\n"


def read_sealed(folder: Folder, name: str) -> Any:
    """Read a JSON record, and refuse it if its seal is broken. Version 0.1.0 sealed none."""
    try:
        record = json.loads(folder.read(name))
    except (ValueError, RecursionError) as error:
        raise DamageError(f"{folder}/{name} is damaged: it is not valid JSON.") from error
    if isinstance(record, dict) and record:
        key = SEAL if SEAL in record else next(reversed(record))
        holds = record[key] == _seal({other: record[other] for other in record if other != key})
        # A seal that holds under another key shows that the damage is in the key itself.
        if holds != (key == SEAL):
            raise changed(folder, name)
    return record
