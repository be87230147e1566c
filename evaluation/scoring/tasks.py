"""Any lm-eval task but MMLU: by name, from a YAML file, or of the numeracy suite."""

import difflib
import hashlib
import json
import numbers
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from evaluation.numeracy import SUITE, parse
from evaluation.scores import TASK_SCHEMA, Task, has_number
from evaluation.scoring import harness
from evaluation.scoring.numeracy import NUMERACY_TASKS
from evaluation.scoring.task_data import LocalData
from evaluation.settings import EvaluateSettings
from numerologic_core.errors import RunError, UsageError, did_you_mean, first_line
from numerologic_core.options import option

_MEANS = ("mean", "nanmean")


@dataclass(frozen=True)
class LoadedTask:
    """One of the tasks that were asked for: a task, a group or a tag, with its data fetched."""

    name: str
    loaded: dict[str, Any]
    record: Task
    sha256: str  # Of its own file, its questions and, where they are not fetched, its examples.


def load_tasks(settings: EvaluateSettings) -> list[LoadedTask]:
    """Load every task but MMLU with its data, and refuse any that could not be scored."""
    _check_task_data(settings)
    tasks = [_load(spec, settings) for spec in settings.other_tasks]
    names = [name for task in tasks for name in {task.name, *task.loaded["tasks"]}]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(
                f"{option('tasks')} holds {name} twice. Drop one, or rename it in its file."
            )
    return tasks


def _check_task_data(settings: EvaluateSettings) -> None:
    for name, path in settings.task_data.items():
        flag = option("task_data", f"{name}={path}")
        if name == "mmlu":
            raise UsageError(f"{flag}: give MMLU's files as {option('mmlu', path)}.")
        if name not in settings.other_tasks:
            hint = did_you_mean(name, settings.other_tasks) or " Add it there."
            raise UsageError(f"{flag}: {name} is not among {option('tasks')}.{hint}")


def task_names(settings: EvaluateSettings) -> dict[str, str]:
    """Return for each of `settings.other_tasks` its name in a scores folder. No data is fetched."""
    names = {}
    for spec in settings.other_tasks:
        if _is_file(spec):
            with harness.isolated():
                names[spec] = _stored_name(_find(spec)[1])
        else:
            names[spec] = _stored_name(spec)
    return names


def _stored_name(name: object) -> str:
    """Return a task's name in a form that can be a file's."""
    return re.sub(r"[^\w.+=-]|^\.", "_", str(name))


def _is_file(spec: str) -> bool:
    return Path(spec).suffix.lower() in (".yaml", ".yml") or "/" in spec


@cache
def _stock_manager() -> Any:
    """Indexing lm-eval's own tasks takes ten seconds, so it is done once, and only for a name."""
    from lm_eval.tasks import TaskManager

    return TaskManager()


@cache
def _numeracy_manager() -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=NUMERACY_TASKS, include_defaults=False)


def _find(spec: str) -> tuple[Any, str, bytes]:
    """Return the manager that can build `spec`, its name there, and its file's content."""
    if not _is_file(spec):
        if spec.startswith(SUITE) and spec in _numeracy_manager().task_index:
            return _numeracy_manager(), spec, b""
        manager = _stock_manager()
        if spec not in manager.task_index:
            known = [*manager.all_tasks, *_numeracy_manager().all_tasks]
            close = difflib.get_close_matches(spec.lower(), known, n=3)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise UsageError(f"lm-eval has no task {spec!r}.{hint} `lm-eval ls tasks` lists them.")
        return manager, spec, b""
    path = Path(spec).expanduser()
    if not path.is_file():
        raise UsageError(f"There is no task file at {spec}. Check the path.")
    from lm_eval.tasks import TaskManager

    try:
        yaml.compose(path.read_bytes())  # lm-eval's index would skip a broken file in silence.
        with TemporaryDirectory() as folder:  # It indexes only folders, and only `.yaml` files.
            Path(folder, "task.yaml").write_text(yaml.safe_dump({"include": str(path.resolve())}))
            own = TaskManager(include_path=folder, include_defaults=False).task_index
        if not own:
            raise ValueError("it names no task or group")
        name, entry = next(iter(own.items()))
        entry.yaml_path = path.resolve()
        manager = TaskManager(include_defaults=False)
        if "group" in entry.cfg:  # Its members are known by name, or are files beside it.
            beside = TaskManager(include_path=path.resolve().parent, include_defaults=False)
            for other in (_stock_manager(), _numeracy_manager(), beside):
                manager.task_index.update(other.task_index)
        manager.task_index.update(own)
        return manager, name, path.read_bytes()
    except Exception as error:  # lm-eval checks nothing, so a bad file can raise anything.
        reason = " ".join(str(error).split())[:300]
        raise UsageError(
            f"{spec} is not an lm-eval task file: {reason}. It must be YAML with `task: NAME`."
        ) from error


def _load(spec: str, settings: EvaluateSettings) -> LoadedTask:
    with harness.isolated():
        manager, name, content = _find(spec)
        digest, count = hashlib.sha256(content), 0
        try:
            if path := settings.task_data.get(spec):
                config = manager.task_index[name].cfg
                loaded = LocalData(name, config, path, settings.shots).load(manager)
            else:
                loaded = dict(manager.load([name]))
            harness.set_shots(loaded, settings.shots)
            for task in loaded["tasks"].values():
                _check(task)
                for _, doc in task.doc_iterator(limit=settings.limit):
                    digest.update(_as_bytes(doc))
                    count += 1
                if task.get_config("num_fewshot") and (path or parse(task.task_name)):
                    digest.update(_as_bytes(list(task.fewshot_docs())))
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            raise _explain(error, spec) from error
    if not count:
        raise UsageError(f"The task {spec} has no questions. Check its data and its split.")
    shots = {task.get_config("num_fewshot") for task in loaded["tasks"].values()}
    record = Task(shots=shots.pop() if len(shots) == 1 else None, limit=settings.limit, n=count)
    return LoadedTask(_stored_name(name), loaded, record, digest.hexdigest())


def _as_bytes(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=_type_name).encode()


def _type_name(value: object) -> str:
    return type(value).__name__  # `str` of an object may hold its address.


def _explain(error: Exception, spec: str) -> UsageError:
    from datasets.exceptions import DatasetNotFoundError

    if isinstance(error, ConnectionError):
        return UsageError(
            f"Cannot fetch the data of the task {spec}: {first_line(error)}. Check the network "
            f"and HF_HUB_OFFLINE, or give a local copy with {option('task_data')}."
        )
    if isinstance(error, DatasetNotFoundError):
        return UsageError(
            f"Cannot fetch the data of the task {spec}: {first_line(error)} "
            "For a private or gated data set, run `hf auth login` or set HF_TOKEN."
        )
    return UsageError(
        f"The task {spec} does not load ({type(error).__name__}: {first_line(error)}). "
        f"Check its file, its data and {option('shots')}."
    )


def _check(task: Any) -> None:
    """Refuse now what lm-eval would refuse after the tasks before it have run."""
    if getattr(task, "UNSAFE_CODE", False):
        raise UsageError(
            f"The task {task.task_name} runs code that the model writes, which `evaluate` never "
            f"does. Drop it from {option('tasks')}."
        )
    if getattr(task, "MULTIMODAL", False):
        raise UsageError(
            f"The task {task.task_name} needs images or sound. Drop it from {option('tasks')}."
        )
    if not task.get_config("process_results"):
        _check_metrics(task)
    if shots := task.get_config("num_fewshot"):
        if shots > (examples := len(task.fewshot_docs())):
            raise UsageError(
                f"The task {task.task_name} has {examples:,} solved examples, and is to show "
                f"{shots}. Set a smaller {option('shots')}."
            )
        task.fewshot_context(task.eval_docs[0], shots)
        task.set_fewshot_seed(seed=harness.SEED)  # That drew from it.


def _check_metrics(task: Any) -> None:
    from lm_eval.api.registry import get_metric

    for entry in task.get_config("metric_list") or []:
        name = entry["metric"]
        if isinstance(name, str) and not get_metric(name, entry.get("hf_evaluate") is True):
            raise UsageError(
                f"The task {task.task_name} uses the metric {name!r}, which lm-eval does not have, "
                "and `evaluate` fetches no code. Check its spelling. If it is on the Hub and you "
                f"trust it, fetch it once with `evaluate.load({name!r})` in Python."
            )


def check_window(tasks: list[LoadedTask], window: int) -> None:
    """Refuse a generation task whose answers alone would fill the model's window."""
    for entry in tasks:
        for name, task in entry.loaded["tasks"].items():
            if task.OUTPUT_TYPE == "generate_until":
                from evaluation.scoring.answers import Options

                Options.of(task.get_config("generation_kwargs") or {}, window, name)


def score(lm: Any, entry: LoadedTask) -> tuple[pa.Table, list[dict[str, Any]], dict[str, Any]]:
    """Return the rows of the task's table, lm-eval's sample log, and its results."""
    try:
        results = harness.run(lm, entry.loaded, entry.record.limit)
    except (UsageError, RunError, OSError, MemoryError):
        raise
    except Exception as error:  # A task brings its own templates, filters and metrics.
        raise RunError(
            f"The task {entry.name} failed ({type(error).__name__}: {first_line(error)})."
        ) from error
    rows, log = [], []
    for name, samples in results.pop("samples").items():
        task = entry.loaded["tasks"][name]
        # Perplexity, BLEU and the like are no mean of a value for each question.
        means = {
            metric
            for metric, aggregate in task.aggregation().items()
            if getattr(aggregate, "__name__", None) in _MEANS
        }
        for sample in samples:
            log.append({"task": name} | sample)
            question = {
                "task": name,
                "index": sample["doc_id"],
                "doc_hash": sample["doc_hash"],
                "prompt_hash": sample["prompt_hash"],
                "has_numbers": has_number(sample),
            }
            rows += [
                question | {"metric": f"{metric},{sample['filter']}", "value": float(value)}
                for metric in sample["metrics"]
                if metric in means and isinstance(value := sample[metric], numbers.Real | np.bool_)
            ]
    return pa.Table.from_pylist(rows, TASK_SCHEMA), log, results
