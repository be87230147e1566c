"""A document's files, and the folder that gives way to another report only on request."""

import json
from contextlib import suppress
from typing import Any

from evaluation.rendering import csv, html, latex, markdown
from evaluation.rendering.document import Document, Plot
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.checksums import DamageError, missing
from numerologic_core.artifacts.damage import find_damage
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup

KIND = "report"


class ReportManifest(folders.Manifest):
    """What a finished report folder records."""

    kind: str = KIND
    scores: dict[str, list[str]]  # For each model, checksums of the scores that were read.


def rendered_files(document: Document) -> dict[str, bytes | str]:
    """Render a document in every form, and return each file's content by its path."""
    rendered: dict[str, bytes | str] = {
        f"{document.stem}.json": document.json_text + "\n",
        f"{document.stem}.md": markdown.render(document),
        f"{document.stem}.html": html.render(document),
        **{f"{file.name}.csv": csv.render(file) for file in document.csv_files},
    }
    rendered |= latex.files(document)
    plots = [block for block in document.blocks if isinstance(block, Plot)]
    for plot in plots + [plot.column for plot in plots if plot.column]:
        rendered |= {f"plots/{plot.key}.{kind}": plot.images[kind] for kind in ("pdf", "png")}
    return rendered


def _without_names(plan: dict[str, Any]) -> dict[str, Any]:
    """Return a plan with the checksums of each model's scores in place of its name."""
    scores = plan.get("scores", {})
    return plan | {"scores": sorted(scores.values()), "baseline": scores.get(plan.get("baseline"))}


def _concludes_otherwise(out: Folder, document: Document) -> bool:
    """Say whether the finished report in `out` has other sentences or other kinds of result."""
    if not out.exists(folders.MANIFEST):
        return False
    try:
        content = ReportManifest.read(out).read_file(out, f"{document.stem}.json").to_pybytes()
        stored = json.loads(content)
    except (DamageError, ValueError):  # The repair that follows sees to it.
        return False
    if document.data.keys() - stored.keys():
        return True
    return any(stored.get(key) != document.data.get(key) for key in ("verdict", "findings"))


def _make_room(out: Folder, document: Document, plan: dict[str, Any], *, replace: bool) -> None:
    """Refuse another report in `out`, or take away its files and no others."""
    old = folders.read_record(out, folders.PLAN)
    if not old or old["kind"] != KIND:
        return
    settings = old.get("settings", {})
    if settings == plan and not _concludes_otherwise(out, document):
        return
    if _without_names(settings) == _without_names(plan):
        ProcessGroup.launched().note(
            f"{out} holds a report of the same scores, with other names or from another release. "
            "It is written again."
        )
    elif not replace:
        changed = " and ".join(key for key in plan | settings if settings.get(key) != plan.get(key))
        raise UsageError(
            f"{out} holds a report that differs in its {changed}. "
            f"Add {option('replace', True)}, or give {option('out')} a new folder."
        )
    with folders.claim(out, KIND, settings) as finished:
        if finished:
            with suppress(DamageError):  # Then the new files replace those of the same names.
                out.remove(*(out.sizes().keys() & ReportManifest.read(out).files))
            out.remove(folders.MANIFEST)
        folders.write_plan(out, KIND, plan)


def write_report(document: Document, plan: dict[str, Any], *, replace: bool) -> Document:
    """Write a document's files to its folder unless they are there and sound, and return it.

    `plan` is what decides the report's content, with the checksums of its inputs as `scores`.
    """
    folder = Folder.at(document.location)
    _make_room(folder, document, plan, replace=replace)
    damage, page = find_damage(folder), f"{document.stem}.html"
    if not folder.exists(page):  # Not every release wrote one for every kind of report.
        damage[page] = missing(folder, page)
    output = Output(folder, KIND, plan).or_repair(damage, alone=lambda name: True)
    with output.claim() as finished:
        if not finished:
            versions = folders.versions("numpy", "scipy", "matplotlib")
            manifest = ReportManifest(versions=versions, scores=plan["scores"])
            output.finish(manifest, rendered_files(document))
    return document
