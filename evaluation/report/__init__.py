"""Scores in; tables, plots and a verdict out."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluation.report import inputs, slices, terminal, wording
from evaluation.report.analysis import analyse
from evaluation.report.checks import check_comparable
from evaluation.report.results import Results
from evaluation.report.study import Study, assign_roles
from numerologic import folders
from numerologic.console import note
from numerologic.errors import UsageError
from numerologic.storage import Folder

KIND = "report"


class ReportManifest(folders.Manifest):
    kind: str = KIND
    scores: dict[str, list[str]]  # For each model, checksums of the scores that were read.
    files: list[str]


def _plan(study: Study, categories: str) -> dict[str, Any]:
    checksums = {m.name: [s.checksum() for s in m.runs + m.milestones] for m in study.models}
    baseline = study.pairs[0][1].name if study.pairs else None
    return {"categories": categories, "baseline": baseline, "scores": checksums}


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
        out.write(folders.PLAN, json.dumps({**old, "settings": plan}, indent=1) + "\n")


def report(
    scores: Sequence[str | Path],
    out: str | Path,
    *,
    categories: str = "lm-eval",
    replace: bool = False,
) -> Results:
    """Compare the scores, write the report's files to `out`, and print its main tables.

    With `replace`, a report of other scores in `out` gives way to this one.
    """
    slices.grouping(categories)
    study = assign_roles(inputs.read_all(scores))
    check_comparable(study)
    results = analyse(study, categories)
    wording.describe(results, study)

    folder, plan = Folder.at(out), _plan(study, categories)
    _make_room(folder, plan, replace=replace)
    with folders.claim(folder, KIND, plan) as finished:
        if not finished or not all(map(folder.exists, ReportManifest.read(folder).files)):
            # Imported here, since matplotlib takes a second that a finished report can save.
            from evaluation.report.files import render

            files = render(study, results)
            for name, content in files.items():
                folder.write(name, content)
            versions = folders.versions("numpy", "scipy", "matplotlib")
            ReportManifest(versions=versions, scores=plan["scores"], files=[*files]).write(folder)
    terminal.show(results)
    note(f"\nAll slices, plots and flipped questions: {folder}/report.html")
    return results
