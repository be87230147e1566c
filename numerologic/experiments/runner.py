"""Running an experiment's jobs, one after another in this process."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import yaml

from evaluation.rendering import Document
from numerologic.experiments.recipe import Job
from numerologic_core.artifacts.damage import check_plan, folders_inside
from numerologic_core.artifacts.folders import Manifest, versions
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note
from numerologic_core.errors import UsageError
from numerologic_core.options import recipe_section
from numerologic_core.processes import ProcessGroup


def run_jobs(
    out: str | Path,
    command: str | None,
    make_jobs: Callable[[Path], list[Job]],
    recipe: Mapping[str, Any] | None = None,
) -> list[Document]:
    """Do whatever the experiment in `out` still lacks, and return its reports.

    The experiment's plan names only the command. Each stage keeps its own plan and refuses a folder
    that was begun with other settings, so seeds can be added later. The manifest is written anew
    each time, and lists the stages' folders.
    """
    if ProcessGroup.launched().size > 1:
        raise UsageError(
            "An experiment runs in one process. For several GPUs, launch `train` and `evaluate`."
        )
    folder = Folder.at(out)
    output = Output(folder, "experiment", {"command": command})
    if command:
        output.is_finished()  # Only to refuse now a folder that holds anything else.
    jobs, results = make_jobs(folder.path), []
    with output.claim() if command else nullcontext():
        if command:
            output.restore_plan(check_plan(folder, required=True))
        for number, job in enumerate(jobs, 1):
            note(f"[{number}/{len(jobs)}] {job.title}")
            with recipe_section(job.section) if recipe else nullcontext():
                results.append(job.work())
        if command and recipe:
            folder.write("recipe.yaml", yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True))
        if command:
            parts = list(folders_inside(folder))
            Manifest(kind=output.kind, versions=versions(), parts=parts).write(folder, output.plan)
    return [result for result in results if isinstance(result, Document)]
