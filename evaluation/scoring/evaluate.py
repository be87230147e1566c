"""Model in, scores folder out."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from evaluation import scores
from evaluation.scoring import mmlu, tasks
from evaluation.scoring.questions import Questions, all_subjects, load_questions
from evaluation.scoring.work import UNITS, Journal, Unit, digest
from evaluation.settings import EvaluateSettings
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import PARTIAL, Folder
from numerologic_core.console import note
from numerologic_core.errors import UsageError
from numerologic_core.modeling import heldout
from numerologic_core.modeling.models import ModelInfo, describe
from numerologic_core.processes import ProcessGroup

if TYPE_CHECKING:
    from numerologic_core.modeling.loading import Loaded

_DOCUMENTS_A_UNIT = 8


@dataclass(frozen=True)
class _Inputs:
    questions: Questions | None
    tasks: list[tasks.LoadedTask]
    texts: list[str]
    heldout: scores.HeldOut | None

    def plan(self, info: ModelInfo, settings: EvaluateSettings) -> dict[str, Any]:
        """Checksums stand for paths, so that the model and the questions may move."""
        return {
            "model": info.identity,
            "format": info.format,
            "dtype": settings.dtype,
            "four_bit": settings.four_bit or None,  # A plan of version 1 lacks the key.
            "questions": self.questions
            and self.questions.record.model_dump(exclude={"n", "revision"}),
            "tasks": {
                task.name: task.record.model_dump(exclude={"n"}) | {"sha256": task.sha256}
                for task in self.tasks
            },
            "dataset": self.heldout and self.heldout.model_dump(),
        }


def check_inputs(settings: EvaluateSettings) -> None:
    """Fetch and read the questions and the tasks, so that a mistake shows before any long work."""
    load_questions(settings)
    tasks.load_tasks(settings)


def evaluate(
    model: str | Path,
    out: str | Path,
    settings: EvaluateSettings,
    dataset: str | Path | None = None,
) -> None:
    """Score a model in its own number format, doing only what `out` does not hold yet.

    With `dataset`, its held-out documents are scored as well.
    """
    folder = Folder.at(out)
    questions = load_questions(settings)
    data = None if dataset is None else Dataset(dataset)
    if not (questions or settings.other_tasks or data):
        raise UsageError("--tasks none leaves nothing to score. Add --dataset.")
    texts = data.validation_texts() if data else []
    if data and not texts:
        raise UsageError(
            f"{dataset} holds out no documents. Drop --dataset, or build with --validation-docs."
        )
    held = scores.HeldOut(
        documents=len(texts),
        window_bytes=heldout.WINDOW_BYTES,
        sha256=digest(json.dumps(texts).encode()),
    )
    info = describe(model)
    inputs = _Inputs(questions, tasks.load_tasks(settings), texts, held if data else None)
    tasks.check_window(inputs.tasks, info.context)
    plan = inputs.plan(info, settings)

    output = Output(folder, "scores", plan, changeable=("dtype", "four_bit"))
    group = ProcessGroup.launched()
    if group.size == 1 and output.is_finished():  # Known without waiting for torch.
        note(f"{folder} is already finished.")
        return

    from numerologic_core.modeling.devices import choose_placement, scoring_remedy
    from numerologic_core.modeling.loading import load_model

    placement = choose_placement(settings.device, settings.dtype, four_bit=settings.four_bit)
    with placement.scoring(scoring_remedy(placement)):
        group.connect(placement.device)
        if group.any_rank(group.is_main_process and output.is_finished()):
            group.note(f"{folder} is already finished.")
            return
        if questions and settings.label == "MMLU" and len(questions.test) < len(all_subjects()):
            group.note(
                f"Only {len(questions.test)} of MMLU's {len(all_subjects())} subjects are there."
            )
        if data and info.trained and info.dataset != data.manifest.identity:
            group.note(
                f"{info.name} was trained on another dataset, which may hold these documents."
            )
        group.note(f"Scoring on {placement}.")
        # Before the claim: a model that does not load leaves no folder behind.
        loaded = load_model(model, placement)
        with output.claim() if group.is_main_process else nullcontext():
            _score(loaded, inputs, folder, group, placement.precision)
        del loaded  # So that leaving the block frees the model.
        group.wait()


def _score(
    loaded: "Loaded", inputs: _Inputs, folder: Folder, group: ProcessGroup, precision: str
) -> None:
    from evaluation.scoring.kernels import prepack
    from evaluation.scoring.lm import CodecLM

    prepack(loaded.model)
    journal = Journal(folder, group, precision)
    lm = CodecLM(loaded, journal)
    files: dict[str, pa.Table | str] = {}
    results = []
    if inputs.questions:
        lm.label = inputs.questions.record.label
        files[scores.QUESTIONS], found = mmlu.score(lm, inputs.questions)
        results.append(found)
    for task in inputs.tasks:
        lm.label = task.name
        table, log, found = tasks.score(lm, task)
        files[f"{scores.TASKS}/{task.name}.parquet"] = table
        files[f"{scores.TASKS}/{task.name}.jsonl"] = "".join(_json(row) + "\n" for row in log)
        results.append(found)
    if inputs.heldout:
        files[scores.HELDOUT] = _score_heldout(loaded, inputs.texts, journal)
    if not group.is_main_process:
        return

    manifest = scores.ScoresManifest(
        versions=folders.versions("torch", "transformers", "tokenizers", "peft", "lm-eval"),
        model=scores.Scored.model_validate(asdict(loaded.info)),
        dtype=precision,
        questions=inputs.questions.record if inputs.questions else None,
        heldout=inputs.heldout,
        tasks={task.name: task.record for task in inputs.tasks},
    ).model_copy(update=lm.counts())
    files[scores.LM_EVAL_RESULTS] = _json(_merged(results, manifest), indent=1) + "\n"
    for name, content in files.items():
        if isinstance(content, str):
            folder.write(name, content)
        else:
            with folder.create(name) as stream:
                pq.write_table(content, stream)
    manifest.write(folder)
    folder.remove(UNITS, *(name for name in folder.sizes() if name.endswith(PARTIAL)))
    _tell_counts(manifest, loaded.info.context)


def _score_heldout(loaded: "Loaded", texts: list[str], journal: Journal) -> pa.Table:
    def compute(part: list[str], on_progress: Callable[[int], None]) -> list[dict[str, Any]]:
        found = heldout.score_documents(loaded.model, loaded.codec, part, on_progress=on_progress)
        return [asdict(score) for score in found]

    units = []
    for start in range(0, len(texts), _DOCUMENTS_A_UNIT):
        part = texts[start : start + _DOCUMENTS_A_UNIT]
        size = sum(len(text.encode()) for text in part)
        units.append(Unit(digest(json.dumps(part).encode()), size, partial(compute, part)))
    rows = [row for part in journal.run("Scoring held-out documents", units) for row in part]
    rows = [row | {"document": place} for place, row in enumerate(rows)]
    return pa.Table.from_pylist(rows, scores.HELDOUT_SCHEMA)


def _json(value: Any, indent: int | None = None) -> str:
    from lm_eval.utils import handle_non_serializable

    return json.dumps(value, indent=indent, default=handle_non_serializable)


def _merged(results: list[dict[str, Any]], manifest: scores.ScoresManifest) -> dict[str, Any]:
    """Several calls' results as the one file that lm-eval would have written."""
    merged: dict[str, Any] = {}
    for found in results:
        for section, entries in found.items():
            merged.setdefault(section, {}).update(entries)
    limits = [part.limit for part in (manifest.questions, *manifest.tasks.values()) if part]
    return merged | {
        "config": {
            "model": manifest.model.name,
            "model_dtype": manifest.dtype,
            "number_format": manifest.model.format,
            "limit": limits[0] if limits else None,
        },
        "model_name": manifest.model.name,
        "lm_eval_version": manifest.versions.get("lm-eval"),
    }


def _tell_counts(manifest: scores.ScoresManifest, window: int) -> None:
    if manifest.truncated_prompts:
        note(
            f"Prompts cut on the left to fit the window of {window:,} tokens: "
            f"{manifest.truncated_prompts:,}, of which {manifest.truncated_by_rewriting:,} only "
            "because their numbers are rewritten."
        )
    if manifest.boundary_numbers:
        note(
            "Prompts that end inside a number, which was then scored whole: "
            f"{manifest.boundary_numbers:,}."
        )
