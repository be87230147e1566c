"""The report folder, which gives way to a report of other scores only on request."""

from collections.abc import Callable, Mapping
from typing import Any

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError

KIND = "report"


class ReportManifest(folders.Manifest):
    kind: str = KIND
    scores: dict[str, list[str]]  # For each model, checksums of the scores that were read.
    files: list[str]


def _make_room(out: Folder, plan: dict[str, Any], *, replace: bool) -> None:
    """Refuse another report in `out`, or take away its files and no others."""
    old = folders.read_record(out, folders.PLAN)
    if not old or old["kind"] != KIND or old.get("settings") == plan:
        return
    settings = old.get("settings", {})
    if not replace:
        changed = " and ".join(key for key in plan if settings.get(key) != plan[key])
        raise UsageError(
            f"{out} holds a report that differs in its {changed}. "
            "Add --replace, or give --out a new folder."
        )
    with folders.claim(out, KIND, settings) as finished:
        listed = ReportManifest.read(out).files if finished else []
        out.remove(folders.MANIFEST, *(out.sizes().keys() & listed))
        folders.write_plan(out, KIND, plan)


def write_report(
    folder: Folder,
    plan: dict[str, Any],
    render: Callable[[], Mapping[str, bytes | str]],
    *,
    replace: bool,
) -> None:
    """Write the files that `render` gives, unless they are there. `plan` has the `scores`."""
    _make_room(folder, plan, replace=replace)
    with folders.claim(folder, KIND, plan) as finished:
        if not finished or not all(map(folder.exists, ReportManifest.read(folder).files)):
            files = render()
            for name, content in files.items():
                folder.write(name, content)
            versions = folders.versions("numpy", "scipy", "matplotlib")
            ReportManifest(versions=versions, scores=plan["scores"], files=[*files]).write(folder)
