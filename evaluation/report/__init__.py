"""Comparing scores on MMLU, held-out text and other tasks: tables, plots and a verdict."""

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
from numerologic_core.artifacts.storage import Folder


def report(
    scores: Sequence[str | Path],
    out: str | Path,
    *,
    categories: str = "lm-eval",
    replace: bool = False,
    compare: Sequence[str] = (),
    select: str = "equal",
    primary: str | None = None,
) -> Document:
    """Compare the scores, write the report's files to `out`, and return the report.

    The keywords are the fields of `ReportSettings`.
    """
    slices.grouping(categories)
    compare = ReportSettings.parse({"compare": compare, "select": select}).compare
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
    return write_report(document(study, results, str(Folder.at(out))), plan, replace=replace)
