"""Finding the missing and damaged files of a finished folder, of any kind."""

import errno
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from numerologic_core.artifacts import checksums
from numerologic_core.artifacts.checksums import UNRECORDED, DamageError, FileRecord
from numerologic_core.artifacts.folders import MANIFEST, PLAN, read_record
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import no_progress, progress
from numerologic_core.processes import ProcessGroup

# What is wrong with each file of a folder, by the file's name.
Damage = dict[str, DamageError]
_PROGRESS_FROM_BYTES = 10**9
_THREADS_FROM_BYTES = 10**7  # Less is read sooner than threads could share it out.
_EXPERIMENT_DEPTH = 4  # Of the deepest stage in any: <task>/<model>/runs/<arm>.
_LOCAL_THREADS, _BUCKET_THREADS = 4, 16


def _files_of_version_0_1(manifest: Mapping[str, Any]) -> Iterator[str]:
    """Yield the files that version 0.1.0 wrote beside a manifest, the weights aside."""
    kind = manifest["kind"]
    if kind in ("run", "export"):
        is_adapter = kind == "run" and manifest.get("base_model") != "from scratch"
        yield checksums.ADAPTER_CONFIG if is_adapter else "config.json"
        yield from ("tokenizer.json", "tokenizer_config.json")
    elif kind == "scores":
        yield "lm-eval-results.json"
        yield from (f"{table}.parquet" for table in ("questions", "heldout") if manifest.get(table))
        for task in manifest.get("tasks", ()):
            yield from (f"tasks/{task}.parquet", f"tasks/{task}.jsonl")
    elif kind == "answers":
        yield "answers.parquet"
    else:
        yield from manifest.get("files") or manifest.get("lines") or ()


def files_of(manifest: Mapping[str, Any]) -> dict[str, FileRecord]:
    """Return the record of each file that the folder of a manifest must hold."""
    files = manifest.get("files")
    if isinstance(files, dict):
        return {name: FileRecord.model_validate(record) for name, record in files.items()}
    return dict.fromkeys(_files_of_version_0_1(manifest), UNRECORDED)


def _check_file(folder: Folder, name: str, record: FileRecord) -> DamageError | None:
    if record == UNRECORDED:
        return None if folder.exists(name) else checksums.missing(folder, name)
    try:
        is_sound = checksums.record_file(folder, name) == record
    except (FileNotFoundError, NotADirectoryError):
        return checksums.missing(folder, name)
    except OSError as error:
        if error.errno != errno.EIO:  # A refusal or a failing network says nothing of the file.
            raise
        return DamageError(f"{folder}/{name} is damaged: the disk cannot read it.")
    return None if is_sound else checksums.changed(folder, name)


def check_files(folder: Folder, files: Mapping[str, FileRecord]) -> Damage:
    """Read some files through, several at once, and return those that are not as recorded."""
    total, done, damage = sum(record.bytes for record in files.values()), 0, {}
    shown = total >= _PROGRESS_FROM_BYTES and ProcessGroup.launched().is_main_process
    is_small = folder.is_local and total < _THREADS_FROM_BYTES
    with (
        progress(f"Checking {folder}", total) if shown else nullcontext(no_progress) as show,
        ThreadPoolExecutor(_LOCAL_THREADS if folder.is_local else _BUCKET_THREADS) as pool,
    ):
        each = map if is_small else pool.map
        errors = each(lambda name: _check_file(folder, name, files[name]), files)
        for name, error in zip(files, errors, strict=True):
            if error:
                damage[name] = error
            done += files[name].bytes
            show(done)
    return damage


def has_only_weights_checksum(folder: Folder, manifest: Mapping[str, Any]) -> bool:
    """Say whether a local run or export has version 0.1.0's one checksum of all its weights."""
    return "weights_sha256" in manifest and "files" not in manifest and folder.is_local


def _check_weights_of_version_0_1(folder: Folder, manifest: Mapping[str, Any]) -> Damage:
    """Check the weights of a run or an export that recorded only one checksum of them all."""
    names = [file.name for file in checksums.weight_files(folder.path)]
    if not names:
        return {"*.safetensors": checksums.missing(folder, "*.safetensors")}
    if checksums.weights_sha256(folder.path) == manifest["weights_sha256"]:
        return {}
    return dict.fromkeys(names, checksums.changed(folder, " or ".join(names)))


def check_plan(folder: Folder, *, required: bool) -> Damage:
    """Return the damage of a folder's plan. Its absence counts only if it is `required`."""
    try:
        checksums.read_sealed(folder, PLAN)
    except FileNotFoundError:
        return {PLAN: checksums.missing(folder, PLAN)} if required else {}
    except DamageError as error:
        return {PLAN: error}
    return {}


def find_damage(folder: Folder, *, skip: Collection[str] = ()) -> Damage:
    """Check each file of a finished folder but those to `skip`. An unfinished one has no damage.

    The folders inside it that have a manifest of their own, such as milestones, are not opened.
    """
    try:
        manifest = read_record(folder, MANIFEST)
    except DamageError as error:
        return {MANIFEST: error}
    if manifest is None:
        return {}
    files = {name: record for name, record in files_of(manifest).items() if name not in skip}
    damage = check_files(folder, files)
    if has_only_weights_checksum(folder, manifest):
        damage |= _check_weights_of_version_0_1(folder, manifest)
    if PLAN not in skip:
        damage |= check_plan(folder, required="plan" in manifest)
    return damage


def has_record(folder: Folder) -> bool:
    """Say whether a folder has a plan or a manifest of ours, sound or not."""
    try:
        return bool(read_record(folder, MANIFEST) or read_record(folder, PLAN))
    except DamageError:
        return True


def folders_inside(folder: Folder, depth: int = _EXPERIMENT_DEPTH) -> Iterator[str]:
    """Yield the names of the outermost folders of ours inside a folder, down to some depth."""
    for name in folder.names():
        if has_record(folder / name):
            yield name
        elif depth > 1:
            yield from (f"{name}/{inner}" for inner in folders_inside(folder / name, depth - 1))


def refuse_damage(folder: Folder, *, skip: Collection[str] = ()) -> None:
    """Raise the error of a folder's first damaged file, if it has any."""
    if damage := find_damage(folder, skip=skip):
        raise next(iter(damage.values()))
