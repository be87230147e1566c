"""Reading what lm-eval's own command writes: a results file, its sample logs, or both."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from evaluation.report.scores import Asked, Scores, Task, check_choices, in_order, one_line
from evaluation.report.slices import CATEGORY_OF
from evaluation.scores import QUESTIONS_SCHEMA, TASK_SCHEMA, has_number
from numerologic_core.errors import UsageError, first_line
from numerologic_core.text_files import open_text

MAX_RESULTS_BYTES = 64 << 20
MAX_LOG_BYTES = 1 << 30

# lm-eval ends the names of all the files of one run with the same time.
_STAMP = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_LOG = re.compile(rf"samples_(?P<task>.+?)(?:_(?P<stamp>{_STAMP}))?\.jsonl")
_RESULTS = re.compile(rf".*_(?P<stamp>{_STAMP})\.json|results\.json")
_SURPRISES = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_SUFFIXES = {"letters": "", "cloze": "_continuation"}


def stamp_of(file: Path) -> str | None:
    """Return the time in a file's name: empty if it has none, and None if it is not lm-eval's."""
    match = _LOG.fullmatch(file.name) or _RESULTS.fullmatch(file.name)
    return (match["stamp"] or "") if match else None


@contextmanager
def _opened(file: Path, limit: int) -> Iterator[IO[str]]:
    if file.stat().st_size > limit:
        raise UsageError(f"{file} is larger than {limit >> 20:,} MB, the most that is read.")
    try:
        with open_text(file) as text:
            yield text
    except UnicodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Give the file that lm-eval wrote.") from error


@contextmanager
def _expecting(what: str, where: object) -> Iterator[None]:
    """Turn any surprise in a file's structure into one message."""
    try:
        yield
    except UsageError:
        raise
    except _SURPRISES as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(
            f"{where} is not {what} of lm-eval: {cause}. "
            "Give the files as a recent lm-eval wrote them."
        ) from error


def _samples(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with _opened(file, MAX_LOG_BYTES) as stream:
        for number, line in enumerate(stream, 1):
            if line.strip():
                where = f"{file}, line {number},"
                with _expecting("a sample", where):
                    sample = json.loads(line)
                yield where, sample


def _subjects(tasks: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return the style in which MMLU was run, and its tasks with their subjects."""
    for style, suffix in _SUFFIXES.items():
        # Older releases put `continuation` before the subject.
        names = {
            name: subject
            for subject in CATEGORY_OF
            for name in (f"mmlu_{subject}{suffix}", f"mmlu{suffix}_{subject}")
        }
        if found := {task: names[task] for task in tasks if task in names}:
            return style, found
    return "letters", {}


def _is_right(score: Any) -> bool:
    if float(score) not in (0, 1):
        raise ValueError(f"`acc` is {score}, not 0 or 1")
    return float(score) == 1


def _read_questions(scores: Scores, logs: dict[str, Path]) -> tuple[set[int | None], str]:
    """Read the subjects' logs. Returns the shots seen in the prompts, and their checksum."""
    rows, prompts = [], {}
    shots: set[int | None] = set()
    for subject, file in logs.items():
        for where, sample in _samples(file):
            with _expecting("an MMLU sample", where):
                doc, prompt = sample["doc"], sample["arguments"]["gen_args_0"]["arg_0"]
                row = {
                    "subject": subject,
                    "index": int(sample["doc_id"]),
                    "question": str(doc["question"]),
                    "choices": [str(choice) for choice in doc["choices"]],
                    "answer": int(doc["answer"]),
                    "logprobs": [float(response[0]) for response in sample["filtered_resps"]],
                    "correct": _is_right(sample["acc"]),
                }
                own = "".join([doc["question"], *doc["choices"]]).count("\nAnswer:")
                shots.add(max(prompt.count("\nAnswer:") - own - 1, 0))
                prompts[subject, row["index"]] = hashlib.sha256(prompt.encode()).digest()
            rows.append(row)
    with _expecting("a set of MMLU samples", scores.source):
        if not rows:
            raise ValueError("the logs are empty")
        table = pa.Table.from_pylist(rows, QUESTIONS_SCHEMA)
        check_choices(table)
    scores.set_questions(table)
    return shots, hashlib.sha256(b"".join(prompts[key] for key in sorted(prompts))).hexdigest()


def _task_rows(task: str, file: Path, results: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a row for each question and each metric that is a mean over questions."""
    listed = results.get("configs", {}).get(task, {}).get("metric_list") or []
    means = {"acc", "acc_norm", "exact_match"}
    means |= {entry["metric"] for entry in listed if entry.get("aggregation") == "mean"}
    for where, sample in _samples(file):
        with _expecting("a sample", where):
            for metric in sorted(means & sample.keys()):
                if isinstance(sample[metric], int | float) and math.isfinite(sample[metric]):
                    yield {
                        "task": task,
                        "index": int(sample["doc_id"]),
                        "doc_hash": str(sample["doc_hash"]),
                        "prompt_hash": str(sample["prompt_hash"]),
                        "has_numbers": has_number(sample),
                        "metric": f"{metric},{sample.get('filter', 'none')}",
                        "value": float(sample[metric]),
                    }


def _outermost(task: str, results: dict[str, Any]) -> str:
    """Return the name under which the user asked for a task: its top group's, or its own."""
    groups = results.get("group_subtasks") or {}
    parents = {child: group for group, children in groups.items() for child in children}
    while task in parents:
        task = parents.pop(task)
    return task


def _totals(results: dict[str, Any], subjects: dict[str, str]) -> dict[str, tuple[int, int]]:
    totals = {}
    for task, subject in subjects.items():
        n = int(results["n-samples"][task]["effective"])
        right = float(results["results"][task]["acc,none"]) * n
        if not 0 <= right <= n or n < 1 or abs(right - round(right)) > 0.1:
            raise ValueError(f"the accuracy of {task} is not a count out of {n}")
        totals[subject] = round(right), n
    return totals


def read_run(source: str, results_file: Path | None, log_files: Sequence[Path]) -> Scores:
    """Read one run of lm-eval from its results file, its sample logs or both."""
    logs = {match["task"]: file for file in log_files if (match := _LOG.fullmatch(file.name))}
    with _expecting("a results file", results_file or source):
        results: dict[str, Any] = {}
        if results_file:
            with _opened(results_file, MAX_RESULTS_BYTES) as stream:
                results = json.load(stream)
        tasks = list(logs or results["results"])
        fallback = results_file.stem if results_file else log_files[0].parent.name
        scores = Scores(source, one_line(results.get("model_name") or fallback))
        style, subjects = _subjects(tasks)
        if subjects:
            _read_mmlu(scores, style, subjects, logs, results)
        elif not logs:
            raise UsageError(
                f"{source} has no results for `mmlu` or `mmlu_continuation`. To compare other "
                "tasks, run lm-eval with --log_samples."
            )
        groups: dict[str, list[str]] = defaultdict(list)
        for task in tasks:
            if task not in subjects and not (results.get("group_subtasks") or {}).get(task):
                groups[_outermost(task, results)].append(task)
        for name, members in groups.items():
            logged = [task for task in members if task in logs]
            rows = [row for task in logged for row in _task_rows(task, logs[task], results)]
            if rows:
                table = pa.Table.from_pylist(rows, TASK_SCHEMA)
                shots = results.get("n-shot", {}).get(members[0])
                scores.tasks[name] = Task(shots, in_order(table, source, "metric", "task", "index"))
            else:
                scores.unread.append(name)
    return scores


def _read_mmlu(
    scores: Scores,
    style: str,
    subjects: dict[str, str],
    logs: dict[str, Path],
    results: dict[str, Any],
) -> None:
    shots: set[int | None] = set()
    prompts = None
    if logs:
        files = {subject: logs[task] for task, subject in subjects.items()}
        shots, prompts = _read_questions(scores, files)
    if results:
        _, listed = _subjects(list(results["results"]))
        totals = _totals(results, listed)
        shots = {int(results["n-shot"][task]) for task in listed}
        for subject in sorted(totals.keys() | scores.totals.keys()) if logs else ():
            if totals.get(subject) != scores.totals.get(subject):
                raise UsageError(
                    f"{scores.source}: the sample log of {subject} is missing, cut short or not "
                    "that of the results file. Copy all of lm-eval's output again."
                )
        scores.totals = totals
    if len(shots) > 1:
        raise UsageError(f"{scores.source} mixes numbers of shots. Run lm-eval again with one.")
    if results.get("chat_template"):
        style += ", in a chat template"
    if results.get("system_instruction"):
        style += ", after a system instruction"
    limit = (results.get("config") or {}).get("limit")
    limit = int(limit) if limit and float(limit) >= 1 else None
    scores.asked = Asked("MMLU", style, shots.pop(), limit, prompts)
