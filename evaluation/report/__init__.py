"""Comparing scores on MMLU, held-out text and other tasks: tables, plots and a verdict."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluation.rendering import Document
from evaluation.rendering.folder import write_report
from evaluation.report import slices
from evaluation.report.analysis import analyse
from evaluation.report.checks import check_comparable
from evaluation.report.presenting import narrative
from evaluation.report.presenting.outline import document
from evaluation.report.reading import inputs
from evaluation.report.study import assign_roles
from evaluation.settings import ReportSettings
from numerologic_core.artifacts.storage import Folder, relative_path


def _command(scores: Sequence[str | Path], out: Folder, settings: ReportSettings) -> list[str]:
    """Return the words that make this report again, in the folder that holds `out`."""

    def spelt(folder: Folder) -> str:
        if not (folder.is_local and out.is_local):
            return str(folder)
        return relative_path(folder.path, out.path.parent)

    words = ["report", *(spelt(Folder.at(each)) for each in scores), "--out", spelt(out)]
    for name, value in settings.model_dump(exclude_defaults=True).items():
        words += [f"--{name}", ",".join(value) if name == "compare" else value]
    return words


def report(
    scores: Sequence[str | Path],
    out: str | Path,
    *,
    categories: str = "lm-eval",
    replace: bool = False,
    compare: Sequence[str] = (),
    select: str = "equal",
    primary: str | None = None,
    command: Sequence[str] = (),
) -> Document:
    """Compare the scores, write the report's files to `out`, and return the report.

    The keywords are the fields of `ReportSettings`, but for `command`: the words after
    `numerologic` that repeat the whole experiment, in the folder that holds `out`. It is no part
    of the plan, so a stored report stays as it is when only its command would change.
    """
    slices.grouping(categories)
    settings = ReportSettings.parse(
        {"categories": categories, "compare": compare, "select": select, "primary": primary}
    )
    compare = settings.compare
    study = assign_roles(inputs.read_all(scores), compare, select)
    check_comparable(study)
    results = analyse(study, categories, primary)
    narrative.describe(results, study)
    checksums = {m.name: [folder.checksum() for folder in m.folders] for m in study.models}
    baseline = study.pairs[0][1].name if study.pairs else None
    plan: dict[str, Any] = {"categories": categories, "baseline": baseline, "scores": checksums}
    # A plan has these only when they are set, so that reports stored without them still match.
    if compare:
        plan["compare"] = list(compare)
    if select != "equal":
        plan["select"] = select
    if primary is not None:
        plan["primary"] = results.primary_measure
    folder = Folder.at(out)
    typed = shlex.join(["numerologic", *(command or _command(scores, folder, settings))])
    return write_report(document(study, results, str(folder), typed), plan, replace=replace)
