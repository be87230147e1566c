"""Folders inside a source that say what they hold: our own outputs, and those of `save_to_disk`."""

import json
import os
from collections.abc import Collection

from numerologic_core.artifacts.folders import PLAN, read_record
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError


def our_outputs(root: str, files: Collection[str], scheme: str) -> tuple[str, ...]:
    """Return the folders around `files` that this project wrote, which are no part of a source."""
    homes = {os.path.dirname(file) for file in files if os.path.basename(file) == PLAN}
    # A glob may match an output's files and not its plan. On a disk, asking for that is cheap.
    if not scheme:
        folders = {os.path.dirname(file) for file in files}
        while folders := {folder for folder in folders if len(folder) > len(root)}:
            homes |= {folder for folder in folders if os.path.isfile(f"{folder}/{PLAN}")}
            folders = {os.path.dirname(folder) for folder in folders}
    return tuple(f"{home}/" for home in homes if read_record(Folder(scheme + home), PLAN))


def _saved_files(folder: Folder) -> set[str] | None:
    """Return the files that `load_from_disk` would read in a folder, or None if it would not."""
    try:
        state = json.loads(folder.read("state.json"))
        names = {entry["filename"] for entry in state["_data_files"]}
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
    if missing := sorted(names - set(folder.names())):
        raise UsageError(f"{folder}/state.json lists {missing[0]}, which is missing. Restore it.")
    return names


def without_unsaved_arrow(files: list[str], scheme: str) -> list[str]:
    """Return `files` without the Arrow files that lie in a saved data set and are no part of it."""
    homes = {os.path.dirname(file) for file in files if file.endswith(".arrow")}
    saved = {home: _saved_files(Folder(scheme + home)) for home in homes}

    def is_unsaved(file: str) -> bool:
        home, name = os.path.split(file)
        names = saved[home] if name.endswith(".arrow") else None
        return names is not None and name not in names

    return [file for file in files if not is_unsaved(file)]
