"""The headline figures of one scores folder. Comparing folders is `report`'s job."""

import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from evaluation import scores
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import TextTable
from numerologic_core.modeling.heldout import DocumentScore, summarise


class _Figure(NamedTuple):
    key: str
    label: str
    n: int
    value: float
    style: str  # The format specification of `value`.


def _figures(folder: Folder) -> Iterator[_Figure]:
    manifest = scores.ScoresManifest.read(folder)
    if asked := manifest.questions:
        table = manifest.read_table(folder, scores.QUESTIONS)
        parts = [("mmlu", f"{asked.label} ({asked.style}, {asked.shots}-shot): accuracy", table)]
        if asked.style == "cloze":
            uneven = table.filter(table[scores.UNEVEN_NUMBERS])
            parts.append(("mmlu_uneven_numbers", "  where some choices hold more numbers", uneven))
        for key, label, part in parts:
            if correct := part["correct"].to_pylist():
                yield _Figure(key, label, len(correct), sum(correct) / len(correct), ".2%")
    merged = json.loads(manifest.read_file(folder, scores.LM_EVAL_RESULTS).to_pybytes())
    results = merged.get("results", {})
    for task in manifest.tasks:
        log = manifest.read_file(folder, f"{scores.TASKS}/{task}.jsonl").to_pybytes().splitlines()
        for name in dict.fromkeys([task, *(json.loads(line)["task"] for line in log)]):
            for key, value in results.get(name, {}).items():
                if "," in key and "_stderr," not in key and isinstance(value, int | float):
                    metric, n = key.removesuffix(",none"), results[name]["sample_len"]
                    yield _Figure(f"{name}/{metric}", f"{name}: {metric}", n, value, ".4g")
    if heldout := manifest.heldout:
        rows = manifest.read_table(folder, scores.HELDOUT).to_pylist()
        documents = [DocumentScore(**row) for row in rows]
        bound = "" if manifest.model.format == "plain" else " (an upper bound)"
        labels = {"bits_per_byte": f"bits per byte{bound}", "marker_loss": "markers' loss in nats"}
        for key, value in summarise(documents).items():
            label = f"Held-out documents: {labels[key]}"
            yield _Figure(f"heldout_{key}", label, heldout.documents, value, ".4f")


def figures(folder: str | os.PathLike[str]) -> dict[str, float]:
    """Return the headline figures of a scores folder. What was not scored has no key.

    `mmlu` is the accuracy from 0 to 1, and `mmlu_uneven_numbers` that on the flagged cloze
    questions. A task has a key `name/metric` for each metric, as in `arc_easy/acc` or, with a
    filter, `gsm8k/exact_match,strict-match`. Held-out documents have `heldout_bits_per_byte` and,
    in a format with markers, `heldout_marker_loss`.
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
