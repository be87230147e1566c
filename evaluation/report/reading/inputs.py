"""Finding and reading the scores at the paths that a user gives."""

import os
from collections.abc import Sequence
from pathlib import Path

from evaluation.report.reading.joining import join
from evaluation.report.reading.lm_eval_logs import read_run, stamp_of
from evaluation.report.reading.scores import Scores, read_folder
from evaluation.scores import LM_EVAL_RESULTS
from numerologic_core.artifacts.folders import MANIFEST, PLAN
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError

_EXPECTED = "Give folders that `numerologic evaluate` wrote, or lm-eval's output."


def read_all(paths: Sequence[str | Path]) -> list[Scores]:
    """Read the scores at each path, in the order given, and join those of one model."""
    if not paths:
        raise UsageError(f"There is nothing to report on. {_EXPECTED}")
    # Sample logs named one by one, as a shell's `*` does it, count as one input for each run.
    inputs: dict[tuple[Folder, str | None], list[Path]] = {}
    for given in paths:
        folder = Folder.at(given)
        if folder.is_local and not folder.path.exists():
            raise UsageError(f"{given} does not exist. {_EXPECTED}")
        stamp = stamp_of(folder.path) if folder.is_local and folder.path.is_file() else None
        if stamp is not None:
            inputs.setdefault((Folder.at(folder.path.parent), stamp), []).append(folder.path)
        elif (folder, None) in inputs:
            raise UsageError(f"{given} is given twice. Name each input once.")
        else:
            inputs[folder, None] = []
    return join(
        [_read_files(files) if files else _read(where) for (where, _), files in inputs.items()]
    )


def _is_ours(folder: Folder) -> bool:
    return not folder.is_local or folder.exists(MANIFEST) or folder.exists(PLAN)


def _read(location: Folder) -> Scores:
    if location.is_local and location.path.is_file():
        file = location.path
        # Read alone, this would lose the model's role, and call any questions MMLU.
        if file.name == LM_EVAL_RESULTS and _is_ours(Folder.at(file.parent)):
            return read_folder(Folder.at(file.parent))
        if file.suffix.lower() != ".json":
            raise UsageError(
                f"{file} is neither a results file (.json) nor a sample log "
                f"(samples_TASK_TIME.jsonl). {_EXPECTED}"
            )
        return read_run(str(file), file, [])
    if _is_ours(location):
        return read_folder(location)
    # lm-eval makes a folder for the model inside its --output_path.
    files = _lm_eval_files(location.path, "*") or _lm_eval_files(location.path, "*/*")
    runs = {(file.parent, stamp_of(file)) for file in files}
    if not runs:
        guesses = {"*": f"*/{MANIFEST}", "*.json": "*.json"}
        inside = [guess for guess, sign in guesses.items() if any(location.path.glob(sign))]
        remedy = f"Did you mean {location}/{inside[0]}?" if inside else _EXPECTED
        raise UsageError(f"{location} holds no scores. {remedy}")
    if len(runs) > 1:
        example = max(files, key=lambda file: file.suffix == ".json")
        raise UsageError(
            f"{location} holds {len(runs)} runs of lm-eval. Name the files of those to compare, "
            f"such as {example}."
        )
    return _read_files(files)


def _lm_eval_files(folder: Path, pattern: str) -> list[Path]:
    visible = (file for file in folder.glob(pattern) if not file.name.startswith("."))
    return sorted(file for file in visible if stamp_of(file) is not None and file.is_file())


def _read_files(files: list[Path]) -> Scores:
    """Read the files of one run. A results file brings with it the sample logs beside it."""
    results = next((file for file in files if file.suffix == ".json"), None)
    if results:
        beside = _lm_eval_files(results.parent, "*.jsonl")
        files = [file for file in beside if stamp_of(file) == stamp_of(results)]
    return read_run(os.fspath(results or files[0].parent), results, files)
