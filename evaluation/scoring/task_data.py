"""Local files in place of the data set that an lm-eval task would download."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from evaluation.scoring.task_files import find_split, is_named_after, read_rows
from numerologic_core.errors import UsageError, first_line
from numerologic_core.options import option

_TEMPLATES = ("doc_to_text", "doc_to_target", "doc_to_choice")


class LocalData:
    """The files of one task: its questions and, if it shows any, its solved examples."""

    def __init__(self, name: str, config: Mapping[str, Any] | None, path: str, shots: int | None):
        """`config` is the task's, from lm-eval's index, and `shots` what the user asked for."""
        self.name, self._flag = name, option("task_data", f"{name}={path}")
        if config is None or "group" in config:
            raise UsageError(
                f"{self._flag}: {name} stands for several tasks. List those that you need in "
                f"{option('tasks')}, and give each its data."
            )
        if "class" in config or "custom_dataset" in config:
            raise UsageError(f"{self._flag}: {name} has its own code for its data. Drop this.")
        self._config, self._path = config, Path(path).expanduser()
        if not self._path.exists():
            raise UsageError(f"{self._flag}: there is no such file or folder. Check the path.")
        self._scored: str = config.get("test_split") or config.get("validation_split") or ""
        if not self._scored:
            raise UsageError(f"The task {name} names no test_split. Add one to its file.")
        self._files = {self._scored: self._questions()}
        own_shots = config.get("num_fewshot")
        shows_examples = own_shots != 0 and (own_shots if shots is None else shots)
        if shows_examples and (split := self._example_split()) not in self._files:
            self._files[split] = self._examples(split)
        self._tables = {split: read_rows(files) for split, files in self._files.items()}

    def _find(self, folder: Path, split: str) -> list[Path]:
        return find_split(folder, self._config.get("dataset_name"), split)

    def _questions(self) -> list[Path]:
        files = [self._path] if self._path.is_file() else self._find(self._path, self._scored)
        if not files:
            raise UsageError(f"{self._lacks(self._scored)}, which holds its questions.")
        return files

    def _example_split(self) -> str:
        """Return the split from which lm-eval draws the solved examples."""
        fewshot = self._config.get("fewshot_config") or {}
        if split := fewshot.get("split") or self._config.get("fewshot_split"):
            return str(split)
        if fewshot.get("samples"):  # The task's own file holds them.
            return str(self._scored)
        splits = (self._config.get(f"{use}_split") for use in ("training", "validation", "test"))
        return str(next(filter(None, splits)))

    def _examples(self, split: str) -> list[Path]:
        files = []
        if self._path.is_dir():
            files = self._find(self._path, split)
        elif is_named_after(self._path, self._scored):
            files = self._find(self._path.parent, split)
        if not files or files == self._files[self._scored]:
            raise UsageError(
                f"{self._lacks(split)}, which holds its solved examples. Give a folder with both "
                f"splits, or set {option('shots', 0)}."
            )
        return files

    def _lacks(self, split: str) -> str:
        subset = self._config.get("dataset_name") or "data"
        return (
            f"{self._flag} has no file such as {split}.jsonl, {split}.csv or "
            f"{subset}/{split}-00000-of-00001.parquet for the task's split {split!r}"
        )

    def load(self, manager: Any) -> dict[str, Any]:
        """Build the task on these files, and refuse rows that it would misread."""
        from datasets import Dataset
        from jinja2 import UndefinedError

        def splits(**_metadata: object) -> dict[str, Any]:
            # lm-eval opens the examples' split even when it shows none of them.
            tables = {self._example_split(): self._tables[self._scored]} | self._tables
            return {split: Dataset(table) for split, table in tables.items()}

        # Only a group can change a setting of a task in the index.
        group = {"group": "local files", "task": [{"task": self.name, "custom_dataset": splits}]}
        try:
            task = manager.load([group])["tasks"][self.name]
            self._check_rows(task, self._scored, task.eval_docs)
            for split in self._files.keys() - {self._scored}:
                self._check_rows(task, split, task.fewshot_docs())
        except (UndefinedError, KeyError) as error:
            raise self._missing(first_line(error)) from error
        return dict(manager.load([task]))

    def _missing(self, what: str) -> UsageError:
        columns = "; ".join(
            f"{files[0]} has {', '.join(map(repr, self._tables[split].column_names))}"
            for split, files in self._files.items()
        )
        what = what.removesuffix(" is undefined")
        return UsageError(f"{self._flag} lacks a column that the task reads: {what}. {columns}.")

    def _check_rows(self, task: Any, split: str, docs: Any) -> None:
        # lm-eval would take the name of a missing column for the text itself.
        for key in _TEMPLATES:
            column = task.get_config(key)
            if isinstance(column, str) and column.isidentifier() and column not in docs[0]:
                raise self._missing(repr(column))
        for index, doc in enumerate(docs):
            # Filling in templates is slow, so complete rows of a task without choices are skipped.
            is_suspect = None in doc.values() or task.OUTPUT_TYPE == "multiple_choice"
            if index == 0 or is_suspect:
                for fault in _faults(task, doc):
                    raise UsageError(f"{self._files[split][0]}, row {index + 1}: {fault}.")


def _texts(task: Any, doc: dict[str, Any]) -> str:
    choices = task.doc_to_choice(doc) if task.get_config("doc_to_choice") else ""
    return f"{task.doc_to_text(doc)} {task.doc_to_target(doc)} {choices}"


def _faults(task: Any, doc: dict[str, Any]) -> Iterator[str]:
    """Yield what is wrong with a row that lm-eval would score without a word."""
    nones = _texts(task, doc).count("None")
    for column, value in doc.items():
        if value is None and nones and _texts(task, doc | {column: ""}).count("None") < nones:
            yield f"{column!r} is empty. Fill it in, or remove the row"
    if task.OUTPUT_TYPE != "multiple_choice":
        return
    choices = task.doc_to_choice(doc)
    if not isinstance(choices, list):
        yield "the choices are not a list. A CSV cell cannot hold one, so use JSON Lines or Parquet"
    answers = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    for answer in answers if isinstance(answers, list) else [answers]:
        if answer not in choices and answer not in range(len(choices)):
            yield f"the answer {answer!r} is neither one of the choices nor its index, from 0"
