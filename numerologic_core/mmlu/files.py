"""Finding and reading MMLU: the original CSV files, the Hub's Parquet layout, or the Hub itself."""

import os
import re
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from numerologic_core import hub
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError, first_line, unknown
from numerologic_core.mmlu import HUB_MMLU, LETTERS
from numerologic_core.mmlu.question_csv import Question, checked, read_csv
from numerologic_core.options import option

LARGEST_FILE = 64 * 2**20  # All of MMLU's test split is 7 MB.
_CSV = re.compile(r"(?P<subject>.+?)(?:[_ -](?P<split>test|dev|val))?\.[ct]sv", re.I)
_PARQUET = re.compile(r"(?P<split>test|dev)(?:-.*)?\.parquet", re.I)
_DEPTH = 3  # The original archive unpacks to data/test/.

Subjects = dict[str, list[Question]]


def task_folder(style: str) -> Path:
    """Find lm-eval's MMLU tasks without importing it, which takes seconds."""
    spec = find_spec("lm_eval")
    assert spec and spec.origin
    name = "default" if style == "letters" else "continuation"
    return Path(spec.origin).parent / "tasks" / "mmlu" / name


@cache
def all_subjects() -> list[str]:
    """Return the names of MMLU's 57 subjects, in order."""
    files = task_folder("letters").glob("mmlu_*.yaml")
    return sorted(file.stem.removeprefix("mmlu_") for file in files)


def fetch(source: str, splits: list[str], setting: str = "mmlu") -> tuple[Path, str | None]:
    """Return the local files of a path or a Hub name, and the Hub's revision."""
    path = Folder.at(source).path
    if path.exists():
        return path, None
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not _CSV.fullmatch(source)
    if source != HUB_MMLU and (not is_name or os.path.isdir(source.split("/")[0])):
        raise UsageError(f"{option(setting, source)} does not exist. Check the path.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    patterns = [f"{subject}/{split}-*.parquet" for subject in all_subjects() for split in splits]
    with hub.loading(f"question set ({option(setting)})", source), disable_progress_bars():
        snapshot = Path(snapshot_download(source, repo_type="dataset", allow_patterns=patterns))
    return snapshot, snapshot.name


def read_split(path: Path, split: str) -> Subjects:
    """Read every subject of one split at or under `path`."""
    if split == "dev" and (path.is_file() or path.name.lower() == "test"):
        # Given part of the test split, the dev split lies beside it.
        path = path.parent.parent if path.parent.name.lower() == "test" else path.parent
    try:
        files = [path] if path.is_file() else _files(path, _DEPTH)
        csvs = [file for file in files if _csv_split(file, named=file == path) == split]
        subjects = _read_csvs(csvs) or _read_parquets(files, split)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return dict(sorted(subjects.items()))


def holds_mmlu(path: Path) -> bool:
    """Say whether a file, or any in a folder, is named after a subject as MMLU's are."""
    for file in [path] if path.is_file() else _files(path, _DEPTH):
        match = _CSV.fullmatch(file.name)
        if match and _subject(match["subject"]) in all_subjects():
            return True
        if _PARQUET.fullmatch(file.name) and file.parent.name in ("all", *all_subjects()):
            return True
    return False


def _files(folder: Path, depth: int) -> list[Path]:
    """List a folder's files, without hidden ones and the twins that macOS and Excel leave."""
    files = []
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith((".", "~$", "__MACOSX")):
            if not entry.is_dir():
                files.append(entry)
            elif depth > 1 and os.access(entry, os.R_OK):
                files += _files(entry, depth - 1)
    return files


def _subject(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _csv_split(file: Path, *, named: bool) -> str | None:
    """Return the split that a CSV file is in, by its name, else by its folder's."""
    match = _CSV.fullmatch(file.name)
    # The published archive's training files are in this folder, and one is called mc_test.csv.
    if not match or (file.parent.name.lower() == "auxiliary_train" and not named):
        return None
    if match["split"]:
        return match["split"].lower()
    if (folder := file.parent.name.lower()) in ("test", "dev", "val", "validation"):
        return folder
    return "test" if named or _subject(match["subject"]) in all_subjects() else None


def _known(name: object, where: object) -> str:
    subject = _subject(str(name))
    if subject not in all_subjects():
        # The prompt names the subject, and the tables group by it.
        raise UsageError(f"{where}: {unknown('subject', subject, all_subjects())}")
    return subject


def _check_size(file: Path, size: int) -> None:
    if size > LARGEST_FILE:
        raise UsageError(
            f"{file} holds {size >> 20} MB, and a file of questions may hold "
            f"{LARGEST_FILE >> 20}. Check that it is the right file."
        )


def _claim(origins: dict[str, Path], subject: str, origin: Path) -> None:
    if origins.setdefault(subject, origin) != origin:
        raise UsageError(
            f"{origins[subject]} and {origin} both hold {subject}. "
            "Remove one, or give the folder of one copy."
        )


def _read_csvs(files: list[Path]) -> Subjects:
    subjects: Subjects = {}
    origins: dict[str, Path] = {}
    for file in files:
        subject = _known(_CSV.sub(r"\g<subject>", file.name), file)
        _claim(origins, subject, file)
        _check_size(file, file.stat().st_size)
        subjects[subject] = read_csv(file)
        if not subjects[subject]:
            raise UsageError(f"{file} holds no questions. Restore it or remove it.")
    return subjects


def _read_parquets(files: list[Path], split: str) -> Subjects:
    files = [
        file
        for file in files
        if (match := _PARQUET.fullmatch(file.name)) and match["split"].lower() == split
    ]
    # The Hub's `all` repeats the subjects' own folders.
    files = [file for file in files if file.parent.name != "all"] or files
    subjects: Subjects = defaultdict(list)
    origins: dict[str, Path] = {}
    for file in files:
        for index, row in enumerate(_parquet_rows(file)):
            where = f"{file}, row {index}"
            subject = _known(row.get("subject") or file.parent.name, where)
            _claim(origins, subject, file.parent)
            subjects[subject].append(_parquet_question(row, where))
    return subjects


def _parquet_rows(file: Path) -> list[dict[str, Any]]:
    try:
        table = pq.ParquetFile(file)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        _check_size(file, sum(group.total_byte_size for group in groups))
        for column in ("question", "choices", "answer"):
            if column not in table.schema_arrow.names:
                names = ", ".join(table.schema_arrow.names)
                raise UsageError(f"{file} has no column {column!r}. It has: {names}.")
        return list(table.read().to_pylist())
    except (pa.ArrowException, OSError) as error:
        raise UsageError(
            f"{file} is not a whole Parquet file ({first_line(error)}). Fetch it again; "
            "a Git clone needs `git lfs pull`."
        ) from error


def _parquet_question(row: dict[str, Any], where: str) -> Question:
    question, choices, answer = row["question"], row["choices"], row["answer"]
    if not isinstance(choices, list) or len(choices) != len(LETTERS):
        raise UsageError(f"{where}: `choices` must be a list of four texts.")
    if isinstance(answer, str) and answer.strip().upper() in list(LETTERS):
        answer = LETTERS.index(answer.strip().upper())
    if answer not in range(len(LETTERS)):
        raise UsageError(f"{where}: the answer is {answer!r}. It must be 0, 1, 2 or 3.")
    texts = ["" if cell is None else str(cell) for cell in (question, *choices)]
    return checked(texts[0], texts[1:], int(answer), where)
