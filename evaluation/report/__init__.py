"""Scores in; tables, plots and a verdict out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluation.report import inputs, slices, terminal, wording
from evaluation.report.analysis import analyse
from evaluation.report.checks import check_comparable
from evaluation.report.folder import write_report
from evaluation.report.results import Results
from evaluation.report.study import Study, assign_roles
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note


def _plan(study: Study, categories: str) -> dict[str, Any]:
    checksums = {m.name: [s.checksum() for s in m.runs + m.milestones] for m in study.models}
    baseline = study.pairs[0][1].name if study.pairs else None
    return {"categories": categories, "baseline": baseline, "scores": checksums}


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

    def files() -> dict[str, bytes | str]:
        # Imported here, since matplotlib takes a second that a finished report can save.
        from evaluation.report.files import render

        return render(study, results)

    folder = Folder.at(out)
    write_report(folder, _plan(study, categories), files, replace=replace)
    terminal.show(results)
    note(f"\nAll slices, plots and flipped questions: {folder}/report.html")
    return results
