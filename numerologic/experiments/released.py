"""Packaged recipes that have changed since a release, whose begun experiments must still resume."""

from pathlib import Path

from numerologic.experiments import recipe_file
from numerologic.experiments.extension import begun_with
from numerologic_core.artifacts.checksums import SEAL
from numerologic_core.artifacts.folders import PLAN, read_record
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note

# It holds a folder for each kind of recipe. `numerologic recipes` does not list them.
VERSION_1 = recipe_file.PACKAGED / "version-1"


def recipe_begun_in(root: Path, name: str, kind: str | None) -> str:
    """Return the recipe to load: `name`, or its old file where version 0.1.0 began `root`."""
    path = recipe_file.find(name, kind)
    if path not in recipe_file.packaged().values() or begun_with(root, "experiment") is None:
        return name
    old = VERSION_1 / recipe_file.kind_of_packaged(path) / path.name
    # Only that version wrote plans without a checksum.
    if not old.exists() or SEAL in (read_record(Folder.at(root), PLAN) or {}):
        return name
    note(f"The recipe {name} has changed since {root} was begun. It goes on with {old}.")
    return str(old)
