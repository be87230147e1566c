"""The headline figures of one scores folder. Comparing folders is `report`'s job."""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from evaluation import numeracy, scores
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import TextTable
from numerologic_core.modeling.heldout import DocumentScore, summarise, summarise_normalized


class _Figure(NamedTuple):
    key: str
    label: str
    n: int
    value: float
    style: str  # The format specification of `value`.


def _figures(folder: Folder) -> Iterator[_Figure]:
    manifest = scores.ScoresManifest.read(folder)
    if manifest.questions:
        table = manifest.read_table(folder, scores.QUESTIONS)
        yield from _accuracies("mmlu", manifest.questions, table)
    if manifest.cloze:
        table = manifest.read_table(folder, scores.CLOZE)
        yield from _accuracies("mmlu_cloze", manifest.cloze, table)
    merged = json.loads(manifest.read_file(folder, scores.LM_EVAL_RESULTS).to_pybytes())
    results = merged.get("results", {})
    for task in manifest.tasks:
        log = manifest.read_file(folder, f"{scores.TASKS}/{task}.jsonl").to_pybytes().splitlines()
        for name in _shown([task, *(json.loads(line)["task"] for line in log)], results):
            for key, value in results.get(name, {}).items():
                if "," in key and "_stderr," not in key and isinstance(value, int | float):
                    metric, n = key.removesuffix(",none"), results[name]["sample_len"]
                    yield _Figure(f"{name}/{metric}", f"{name}: {metric}", n, value, ".4g")
    if manifest.heldout:
        table = manifest.read_table(folder, scores.HELDOUT)
        yield from _bits(manifest.model.format, manifest.heldout, table)
    if manifest.numbers:
        yield from _preferences(manifest.read_table(folder, scores.NUMBERS).to_pylist())


def _shown(names: list[str], results: dict[str, Any]) -> list[str]:
    """Return a task and its subtasks, but of the numeracy suite's 144 only their groups."""
    task, *subtasks = names
    if numeracy.parse(task) or not any(map(numeracy.parse, subtasks)):
        return list(dict.fromkeys(names))
    return [name for name in results if name.startswith(task) and not numeracy.parse(name)]


def _accuracies(key: str, asked: scores.QuestionSet, table: pa.Table) -> Iterator[_Figure]:
    parts = [(key, f"{asked.label} ({asked.style}, {asked.shots}-shot): accuracy", table)]
    if asked.style == "cloze":
        uneven = table.filter(table[scores.UNEVEN_NUMBERS])
        parts.append(("mmlu_uneven_numbers", "  where some choices hold more numbers", uneven))
    for name, label, part in parts:
        if correct := part["correct"].to_pylist():
            yield _Figure(name, label, len(correct), sum(correct) / len(correct), ".2%")


def _bits(format: str, heldout: scores.HeldOut, table: pa.Table) -> Iterator[_Figure]:
    bound = "" if format == "plain" else " (an upper bound)"
    labels = {"bits_per_byte": f"Held-out documents: bits per byte{bound}"}
    if heldout.has_grammar:
        labels["bits_per_byte_normalized"] = "  under the format's grammar"
    labels["marker_loss"] = "Held-out documents: markers' loss in nats"
    rows = table.drop_columns([scores.SOURCE.name] if heldout.sources else []).to_pylist()
    documents = [DocumentScore(**row) for row in rows]
    means = summarise(documents) | summarise_normalized(documents)
    for key, label in labels.items():
        if key in means:
            yield _Figure(f"heldout_{key}", label, heldout.documents, means[key], ".4f")


def _preferences(rows: list[dict[str, Any]]) -> Iterator[_Figure]:
    labels = {
        "magnitude": "Held-out numbers: preferred to another magnitude",
        "digit": "Held-out numbers: preferred to another digit",
    }
    for key, label in labels.items():
        if right := [row[f"{key}_margin"] > 0 for row in rows if not row["is_year"]]:
            yield _Figure(f"numbers_{key}", label, len(right), sum(right) / len(right), ".2%")


def figures(folder: str | os.PathLike[str]) -> dict[str, float]:
    """Return the headline figures of a scores folder. What was not scored has no key.

    `mmlu` is the accuracy from 0 to 1, and `mmlu_uneven_numbers` that on the flagged cloze
    questions. With both styles, `mmlu` is that of the letters, and `mmlu_cloze` the other. A task
    has a key `name/metric` for each metric, as in `arc_easy/acc` or, with a filter,
    `gsm8k/exact_match,strict-match`. Held-out documents have `heldout_bits_per_byte`, in a format
    with a grammar `heldout_bits_per_byte_normalized`, and in one with markers
    `heldout_marker_loss`. `numbers_magnitude` and `numbers_digit` are the shares of their numbers,
    years aside, that the model prefers to a corruption.
    """
    return {figure.key: float(figure.value) for figure in _figures(Folder.at(folder))}


def summary(folder: str | os.PathLike[str]) -> TextTable:
    """Return the same figures as a table for the terminal."""
    manifest = scores.ScoresManifest.read(Folder.at(folder))
    rows = [
        [figure.label, f"{figure.n:,}", format(figure.value, figure.style)]
        for figure in _figures(Folder.at(folder))
    ]
    title = f"{manifest.model.name} ({manifest.model.format} format, {manifest.dtype})"
    return TextTable(title, ["Measure", "n", "Score"], rows)
