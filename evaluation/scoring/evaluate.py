"""The `evaluate` stage, which scores a model and writes a scores folder."""

import json
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from evaluation import scores
from evaluation.scoring import documents, mmlu, tasks
from evaluation.scoring.questions import Questions, load_questions
from evaluation.scoring.work import Journal, Written, digest, parquet_bytes, run_stage
from evaluation.settings import EvaluateSettings, Style
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError
from numerologic_core.mmlu.files import all_subjects
from numerologic_core.modeling import heldout
from numerologic_core.modeling.models import ModelInfo, describe
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup

if TYPE_CHECKING:
    from numerologic_core.modeling.devices import Placement
    from numerologic_core.modeling.loading import Loaded


@dataclass(frozen=True)
class _Inputs:
    questions: Questions | None
    styles: tuple[Style, ...]
    tasks: list[tasks.LoadedTask]
    texts: list[str]
    sources: list[str]  # Of each text, where the dataset has several.
    heldout: scores.HeldOut | None
    limit: int | None
    arm: str | None

    def plan(self, info: ModelInfo, settings: EvaluateSettings) -> dict[str, Any]:
        """Return the plan. Checksums stand for paths, so that the inputs may move."""
        plan = {
            "model": info.identity,
            "format": info.format,
            "dtype": settings.dtype,
            "four_bit": settings.four_bit or None,  # A plan of version 0.1.0 lacks the key.
            "questions": self.questions
            and self.questions.record.model_dump(exclude={"n", "revision"})
            | {"style": settings.style},
            "tasks": {
                task.name: task.record.model_dump(exclude={"n"}) | {"sha256": task.sha256}
                for task in self.tasks
            },
            "dataset": self.heldout and self.heldout.model_dump(),
        }
        return plan | {"name": self.arm} if self.arm else plan


def check_inputs(settings: EvaluateSettings) -> None:
    """Fetch and read the questions and the tasks, so that a mistake shows before any long work."""
    load_questions(settings)
    tasks.load_tasks(settings)


def _plan_scoring(
    model: AnyPath, out: AnyPath, settings: EvaluateSettings, dataset: AnyPath | None
) -> tuple[_Inputs, Output]:
    """Read and check what is to be scored, and decide the plan of the folder."""
    questions = load_questions(settings)
    data = None if dataset is None else Dataset(dataset)
    if not (questions or settings.other_tasks or data):
        raise UsageError(
            f"{option('tasks', 'none')} leaves nothing to score. Add {option('dataset')}."
        )
    texts = data.validation_texts() if data else []
    if data and not texts:
        raise UsageError(
            f"{data.folder} holds out no documents. Drop {option('dataset')}, or build with "
            f"{option('validation_docs', stage='build')}."
        )
    sources = data.validation_sources() if data else []
    held = scores.HeldOut(
        documents=len(texts),
        window_bytes=heldout.WINDOW_BYTES,
        sha256=digest(json.dumps(texts).encode()),
        sources=[each.name for each in data.manifest.sources] if data and sources else [],
    )
    info = describe(model)
    inputs = _Inputs(
        questions,
        settings.styles,
        tasks.load_tasks(settings),
        texts,
        sources,
        held if data else None,
        settings.limit,
        settings.name,
    )
    tasks.check_window(inputs.tasks, info.context)
    note, subjects = ProcessGroup.launched().note, len(all_subjects())
    if questions and settings.label == "MMLU" and len(questions.test) < subjects:
        note(f"Only {len(questions.test)} of MMLU's {subjects} subjects are there.")
    if data and info.trained and info.dataset != data.manifest.identity:
        note(f"{info.name} was trained on another dataset, which may hold these documents.")
    plan = inputs.plan(info, settings)
    return inputs, Output(Folder.at(out), "scores", plan, ("dtype", "four_bit"))


def check_scores(
    model: AnyPath, out: AnyPath, settings: EvaluateSettings, dataset: AnyPath | None = None
) -> None:
    """Raise what `evaluate` would if `out` was begun with other settings, and do no work."""
    _, output = _plan_scoring(model, out, settings, dataset)
    output.is_finished()


def evaluate(
    model: AnyPath, out: AnyPath, settings: EvaluateSettings, dataset: AnyPath | None = None
) -> None:
    """Score a model in its own number format, doing only what `out` does not hold yet.

    With `dataset`, its held-out documents are scored as well.
    """
    inputs, output = _plan_scoring(model, out, settings, dataset)
    run_stage(
        output,
        model,
        partial(_score, inputs),
        doing="Scoring",
        device=settings.device,
        dtype=settings.dtype,
        four_bit=settings.four_bit,
    )


def _score(inputs: _Inputs, loaded: "Loaded", placement: "Placement", journal: Journal) -> Written:
    from evaluation.scoring.lm import CodecLM

    lm = CodecLM(loaded, journal.run_batches)
    files: dict[str, bytes | str] = {}
    results = []
    records: dict[str, Any] = {}  # The manifest's account of each table.
    if inputs.questions:
        # The first style's scores are the `questions`, so `cloze` is there only with both styles.
        places = [("questions", scores.QUESTIONS), ("cloze", scores.CLOZE)]
        for style, (key, name) in zip(inputs.styles, places, strict=False):
            questions = inputs.questions.in_style(style)
            lm.label = f"{questions.record.label} ({style})"
            table, result = mmlu.score(lm, questions)
            files[name], records[key] = parquet_bytes(table), questions.record
            results.append(result)
    for task in inputs.tasks:
        lm.label = task.name
        table, log, result = tasks.score(lm, task)
        for sample in log:
            if lm.has_grammar and (normalized := lm.normalized_logprobs(sample["task"], sample)):
                sample[scores.LOGPROBS_NORMALIZED.name] = normalized
        files[f"{scores.TASKS}/{task.name}.parquet"] = parquet_bytes(table)
        files[f"{scores.TASKS}/{task.name}.jsonl"] = "".join(_json(row) + "\n" for row in log)
        results.append(result)
    if inputs.heldout:
        table = documents.score_text(loaded, inputs.texts, journal)
        if inputs.sources:
            indices = list(map(inputs.heldout.sources.index, inputs.sources))
            table = table.append_column(scores.SOURCE, pa.array(indices, scores.SOURCE.type))
        files[scores.HELDOUT] = parquet_bytes(table)
        records["heldout"] = inputs.heldout.model_copy(update={"has_grammar": lm.has_grammar})
        table, records["numbers"] = documents.score_numbers(lm, inputs.texts)
        files[scores.NUMBERS] = parquet_bytes(table)

    manifest = partial(
        scores.ScoresManifest,
        arm=inputs.arm,
        tasks={task.name: task.record for task in inputs.tasks},
        provenance=loaded.info.provenance.on("evaluate", placement.hardware()),
        **records,
        **lm.counts(),
    )
    merged = _merged(results, loaded.info, placement.precision, inputs.limit if results else None)
    files[scores.LM_EVAL_RESULTS] = _json(merged, indent=1) + "\n"
    lm.tell_counts()
    return manifest, files


def _json(value: Any, indent: int | None = None) -> str:
    from lm_eval.utils import handle_non_serializable

    return json.dumps(value, indent=indent, default=handle_non_serializable)


def _merged(results: list[Any], info: ModelInfo, dtype: str, limit: int | None) -> dict[str, Any]:
    """Merge several calls' results into the one file that lm-eval would have written."""
    merged: dict[str, Any] = {}
    for result in results:
        for section, entries in result.items():
            merged.setdefault(section, {}).update(entries)
    config = {
        "model": info.name,
        "model_dtype": dtype,
        "number_format": info.format,
        "limit": limit,
    }
    return merged | {
        "config": config,
        "model_name": info.name,
        "lm_eval_version": version("lm-eval"),
    }
