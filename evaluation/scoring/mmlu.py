"""lm-eval's own MMLU tasks on questions that we have read, and its answers as our table."""

import copy
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

import pyarrow as pa

from evaluation.scores import (
    LOGPROBS_NORMALIZED,
    QUESTIONS_SCHEMA,
    UNEVEN_NUMBERS,
    has_uneven_numbers,
)
from evaluation.scoring import harness
from evaluation.scoring.questions import Questions
from numerologic_core.mmlu.files import task_folder

_GROUPS = {"letters": "mmlu", "cloze": "mmlu_continuation"}


def _source(questions: Questions, subject: str) -> Callable[..., Any]:
    """Return a stand-in for `load_dataset("cais/mmlu", subject)`."""

    def load(**_: Any) -> Any:
        from datasets import Dataset
        from datasets.table import InMemoryTable

        names = ("question", "subject", "choices", "answer")
        schema = pa.schema(map(QUESTIONS_SCHEMA.field, names))
        splits = {}
        for split, subjects in (("test", questions.test), ("dev", questions.dev)):
            rows = [asdict(row) | {"subject": subject} for row in subjects[subject]]
            table = InMemoryTable(pa.Table.from_pylist(rows, schema))
            splits[split] = Dataset(table, fingerprint=questions.record.sha256)
        return splits

    return load


@cache
def _stock_manager(style: str) -> Any:
    """Index one style's task files. All of lm-eval's 14,000 would outlast a small evaluation."""
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=task_folder(style), include_defaults=False)


def load_tasks(questions: Questions) -> dict[str, Any]:
    """Load the stock group, changing only its subjects and where their rows come from."""
    style = questions.record.style
    with harness.isolated():
        manager = copy.deepcopy(_stock_manager(style))
        index = manager.task_index
        for name in manager.all_subtasks:
            entry = index[name]
            subject = entry.cfg["dataset_name"]
            if subject in questions.test:
                entry.yaml_path = None
                entry.cfg["custom_dataset"] = _source(questions, subject)
            else:
                for tag in entry.tags:
                    index[tag].tags.remove(name)
        loaded = dict(manager.load([_GROUPS[style]]))
    harness.set_shots(loaded, questions.record.shots)
    return loaded


def score(lm: Any, questions: Questions) -> tuple[pa.Table, dict[str, Any]]:
    """Return the rows of `questions.parquet`, and lm-eval's own results."""
    results = harness.run(lm, load_tasks(questions), limit=None)
    rows = [
        sample["doc"]
        | {
            "index": sample["doc_id"],
            "logprobs": [logprob for logprob, _ in sample["filtered_resps"]],
            "correct": bool(sample["acc"]),
            "normalized": lm.normalized_logprobs(task, sample),
        }
        for task, samples in results.pop("samples").items()
        for sample in samples
    ]
    rows.sort(key=lambda row: (row["subject"], row["index"]))
    table = pa.Table.from_pylist(rows, QUESTIONS_SCHEMA)
    if questions.record.style == "cloze":
        flags = [has_uneven_numbers(row["choices"]) for row in rows]
        table = table.append_column(UNEVEN_NUMBERS, pa.array(flags))
        normalized = pa.array([row["normalized"] for row in rows], LOGPROBS_NORMALIZED.type)
        table = table.append_column(LOGPROBS_NORMALIZED, normalized)
    for config in results["configs"].values():
        del config["custom_dataset"]  # lm-eval records a function as its source code.
    return table, results
