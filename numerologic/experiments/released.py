"""Packaged recipes that have changed since a release, whose begun experiments must still resume."""

from pathlib import Path

from numerologic.experiments.extension import begun_with
from numerologic_core.artifacts.checksums import SEAL
from numerologic_core.artifacts.folders import PLAN, read_record
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note

_FIRST_PAPER, _ITS_MILESTONE_TOKENS = "paper-v1", 2_000_000


def recipe_begun_in(root: Path, name: str) -> str:
    """Return the name of the recipe to load: `paper-v1` where that began `root` as `paper`."""
    if name != "paper" or begun_with(root, "experiment") is None:
        return name
    is_of_version_1 = SEAL not in (read_record(Folder.at(root), PLAN) or {})
    runs = [begun_with(run, "run") or {} for run in root.glob("runs/*")]
    if is_of_version_1 or any(run.get("milestone_tokens") == _ITS_MILESTONE_TOKENS for run in runs):
        note(f"{root} was begun with the recipe that is now called {_FIRST_PAPER}, and keeps it.")
        return _FIRST_PAPER
    return name
