"""What a results file of lm-eval says, in the layouts of releases 0.3 and 0.4."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from evaluation.report.reading.scores import Logged
from evaluation.report.slices import CATEGORY_OF
from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.run import CONFIG_KEY

# Release 0.3 called MMLU so. Its prompt changed with the task's version, and is not taken for ours.
OLD_STYLE = "hendrycksTest"
# What a subject's task is called in each style. Older releases put `continuation` first.
_TASK_NAMES = {
    "letters": ("mmlu_{}",),
    "cloze": ("mmlu_{}_continuation", "mmlu_continuation_{}"),
    OLD_STYLE: ("hendrycksTest-{}",),
}
_SMALLEST_SUBJECT = 100  # Questions.


def mmlu_tasks(tasks: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return the style in which MMLU was run, and its tasks with their subjects."""
    for style, patterns in _TASK_NAMES.items():
        names = {each.format(subject): subject for subject in CATEGORY_OF for each in patterns}
        if subjects := {task: names[task] for task in tasks if task in names}:
            return style, subjects
    return "letters", {}


class ResultsFile:
    """A parsed results file, or `{}` for none. A method raises on a structure that it lacks."""

    def __init__(self, content: dict[str, Any]):
        self.content = content
        self._config = content.get("config") or {}

    def tasks(self) -> list[str]:
        """Return the names of the tasks that were scored, without those of their groups."""
        members = self.content.get("group_subtasks") or {}
        groups = {*self.content.get("groups", ()), *filter(members.get, members)}
        return [task for task in self.content["results"] if task not in groups]

    def outermost(self, task: str) -> str:
        """Return the name under which the user asked for a task: its top group's, or its own."""
        groups = self.content.get("group_subtasks") or {}
        parents = {child: group for group, children in groups.items() for child in children}
        while task in parents:
            task = parents.pop(task)
        return task

    def means(self, task: str) -> set[str]:
        """Return the task's metrics that are a mean over its questions."""
        listed = self.content.get("configs", {}).get(task, {}).get("metric_list") or []
        own = {entry["metric"] for entry in listed if entry.get("aggregation") == "mean"}
        return {"acc", "acc_norm", "exact_match", *own}

    def shots(self, task: str) -> int | None:
        """Return the task's number of solved examples. Release 0.3 has one for all tasks."""
        shots = self.content.get("n-shot", {}).get(task, self._config.get("num_fewshot"))
        return None if shots is None else int(shots)

    def limit(self) -> int | None:
        """Return the most questions that were asked of a task, if that was set as a count."""
        limit = self._config.get("limit")
        return int(limit) if limit and float(limit) >= 1 else None

    def size(self, task: str) -> int | None:
        """Return how many questions of a task were asked, which older releases do not record."""
        sizes = self.content.get("n-samples", {}).get(task)
        return int(sizes["effective"]) if sizes else None

    def total(self, task: str) -> tuple[int, int]:
        """Return how many questions of an MMLU subject were answered right, and how many asked."""
        metrics = {
            name.removesuffix(",none"): v for name, v in self.content["results"][task].items()
        }
        accuracy, limit = float(metrics["acc"]), self.limit()
        n: float | None = self.size(task)
        if n is None and limit and limit <= _SMALLEST_SUBJECT:
            n = limit
        if n is None:
            error = metrics.get("acc_stderr")
            if not isinstance(error, float) or not error:
                raise ValueError(f"it does not tell how many questions of {task} were asked")
            n = accuracy * (1 - accuracy) / error**2 + 1  # lm-eval's standard error, solved for n.
        right = accuracy * n
        if not 0 <= right <= n or n < 1 or any(abs(x - round(x)) > 0.1 for x in (right, n)):
            raise ValueError(f"the accuracy of {task} is not a count out of {n:g}")
        return round(right), round(n)

    def style(self, name: str, tasks: Sequence[str]) -> str:
        """Return the style `name` with all else that changed the prompts of these tasks."""
        if name == OLD_STYLE:
            versions = sorted({str(self.content["versions"][task]) for task in tasks})
            name += f" version {' and '.join(versions)}"
        if self.content.get("chat_template"):
            name += ", in a chat template"
        if self.content.get("system_instruction"):
            name += ", after a system instruction"
        return name

    def model_name(self) -> str | None:
        """Return the model's name or path, which release 0.3 has only among its arguments."""
        arguments = self._config.get("model_args") or {}
        if isinstance(arguments, str):
            arguments = dict(re.findall(r"(\w+)=([^,]*)", arguments))
        name = (
            self.content.get("model_name") or arguments.get("peft") or arguments.get("pretrained")
        )
        return str(name) if name else None

    def logged(self) -> Logged:
        """Return the model's commit and precision and the libraries' versions, where stated."""
        keys = {"lm-eval": "lm_eval_version", "transformers": "transformers_version"}
        stated = {name: self.content.get(key) for name, key in keys.items()}
        return Logged(
            revision=str(self._config.get("model_sha") or "") or None,
            dtype=str(self._config.get("model_dtype") or "").removeprefix("torch.") or None,
            versions={name: str(version) for name, version in stated.items() if version},
        )

    def missed_format(self) -> str | None:
        """Return the model's number format if lm-eval scored it without, as far as can be told.

        That takes the model's folder, or its config in the Hub's cache, on this machine.
        """
        name = self.model_name()
        if not name or "number_format" in self._config:
            return None
        try:
            if Path(name, MANIFEST).is_file():
                run = json.loads(Path(name, MANIFEST).read_bytes())
            else:
                config: object = Path(name, "config.json")
                if not Path(name).is_dir():
                    config = try_to_load_from_cache(name, "config.json")
                if not isinstance(config, str | Path) or not Path(config).is_file():
                    return None
                run = json.loads(Path(config).read_bytes())[CONFIG_KEY]
            return None if run["format"] == "plain" else str(run["format"])
        except (OSError, ValueError, LookupError, TypeError):
            return None  # It is not a model of ours.
