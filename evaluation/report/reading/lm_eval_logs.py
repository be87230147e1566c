"""Reading what lm-eval's own command writes: a results file, its sample logs, or both."""

import hashlib
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from evaluation.report.reading.lm_eval_results import OLD_STYLE, ResultsFile, mmlu_tasks
from evaluation.report.reading.scores import Asked, Scores, check_choices, one_line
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


def _task_rows(task: str, file: Path, means: set[str]) -> Iterator[dict[str, Any]]:
    """Yield a row for each question and each of the metrics `means`."""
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


def _read_task(
    scores: Scores, name: str, members: list[str], logs: dict[str, Path], results: ResultsFile
) -> None:
    """Read a task, or a group of tasks, if every member has its log."""
    missing = [task for task in members if task not in logs]
    if missing and len(missing) < len(members):
        scores.notes.append(f"{name} lacks the sample logs of {', '.join(missing)}.")
    rows = []
    for task in [] if missing else members:
        own = list(_task_rows(task, logs[task], results.means(task)))
        if own and results.size(task) not in (None, len({row["index"] for row in own})):
            raise _mismatch(scores, task)
        rows += own
    if not rows:
        return scores.unread.append(name)
    scores.add_task(name, results.shots(members[0]), pa.Table.from_pylist(rows, TASK_SCHEMA))


def _mismatch(scores: Scores, task: str) -> UsageError:
    return UsageError(
        f"{scores.source}: the sample log of {task} is cut short or not that of the results "
        "file. Copy all of lm-eval's output again."
    )


def read_run(source: str, results_file: Path | None, log_files: Sequence[Path]) -> Scores:
    """Read one run of lm-eval from its results file, any of its sample logs, or both."""
    logs = {match["task"]: file for file in log_files if (match := _LOG.fullmatch(file.name))}
    with _expecting("a results file", results_file or source):
        content: dict[str, Any] = {}
        if results_file:
            with _opened(results_file, MAX_RESULTS_BYTES) as stream:
                content = json.load(stream)
        results = ResultsFile(content)
        tasks = sorted({*logs, *(results.tasks() if results_file else ())})
        fallback = results_file.stem if results_file else log_files[0].parent.name
        scores = Scores(source, one_line(results.model_name() or fallback), logged=results.logged())
        if format := results.missed_format():
            scores.missed_format = one_line(format)
        style, subjects = mmlu_tasks(tasks)
        if subjects:
            _read_mmlu(scores, style, subjects, logs, results)
        elif not logs:
            raise UsageError(
                f"{source} has no results for `mmlu`, `mmlu_continuation` or `{OLD_STYLE}`. To "
                "compare other tasks, run lm-eval with --log_samples."
            )
        groups: dict[str, list[str]] = defaultdict(list)
        for task in tasks:
            if task not in subjects:
                groups[results.outermost(task)].append(task)
        for name, members in groups.items():
            _read_task(scores, name, members, logs, results)
        style, in_cloze = mmlu_tasks([task for task in tasks if task not in subjects])
        if style == "cloze" and in_cloze.keys() <= logs.keys():
            scores.cloze = Scores(source, scores.name)
            _read_mmlu(scores.cloze, style, in_cloze, logs, results)
    return scores


def _read_mmlu(
    scores: Scores,
    style: str,
    subjects: dict[str, str],
    logs: dict[str, Path],
    results: ResultsFile,
) -> None:
    """Read MMLU question by question if every subject has its log, and otherwise as totals."""
    shots: set[int | None] = set()
    prompts = None
    files = {subject: logs[task] for task, subject in subjects.items() if task in logs}
    if files:
        shots, prompts = _read_questions(scores, files)
    if results.content:
        _, listed = mmlu_tasks([task for task in results.tasks() if task in subjects])
        totals = {subject: results.total(task) for task, subject in listed.items()}
        shots = {results.shots(task) for task in listed}
        for subject in files:
            if totals.get(subject) != scores.totals.get(subject):
                raise _mismatch(scores, subject)
        scores.totals = totals
    if files and (missing := sorted(scores.totals.keys() - files.keys())):
        scores.questions = prompts = None
        scores.notes.append(
            f"MMLU is read from the results file alone, since {len(missing)} of its "
            f"{len(scores.totals)} sample logs are missing: {', '.join(missing)}."
        )
    if style == OLD_STYLE:
        mean = statistics.fmean(right / n for right, n in scores.totals.values())
        scores.notes.append(
            f"The mean over subjects, often quoted from lm-eval 0.3, is {mean:.2%}. The tables "
            "give the mean over questions, as later releases do."
        )
    if len(shots) > 1 or None in shots:
        raise UsageError(
            f"{scores.source} does not state one number of shots. Run lm-eval again with one."
        )
    style = results.style(style, list(subjects))
    scores.asked = Asked("MMLU", one_line(style), shots.pop(), results.limit(), prompts)
