"""A document's files, and the folder that gives way to another report only on request."""

from contextlib import suppress
from typing import Any

from evaluation.rendering import csv, html, latex, markdown
from evaluation.rendering.document import Document, Plot, Table
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.checksums import DamageError, missing
from numerologic_core.artifacts.damage import find_damage
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError
from numerologic_core.options import option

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
    for block in (block for section in document.sections for block in section.blocks):
        if isinstance(block, Table):
            rendered[f"latex/{block.key}.tex"] = latex.render(block)
        elif isinstance(block, Plot):
            rendered |= {f"plots/{block.key}.{kind}": block.images[kind] for kind in ("pdf", "png")}
    return rendered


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
    _make_room(folder, plan, replace=replace)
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
