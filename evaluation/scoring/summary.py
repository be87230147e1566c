"""One scores folder at a glance. Comparing folders is `report`'s job."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from evaluation import scores
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import print_table
from numerologic_core.modeling.heldout import DocumentScore, summarise


def _table(folder: Folder, name: str) -> pa.Table:
    return pq.read_table(pa.BufferReader(folder.read(name)))


def print_summary(location: str | Path) -> None:
    folder = Folder.at(location)
    manifest = scores.ScoresManifest.read(folder)
    rows = []
    if asked := manifest.questions:
        table = _table(folder, scores.QUESTIONS)
        correct = table["correct"].to_pylist()
        name = f"{asked.label} ({asked.style}, {asked.shots}-shot): accuracy"
        rows.append([name, f"{asked.n:,}", f"{sum(correct) / asked.n:.2%}"])
        if asked.style == "cloze":
            flags = table[scores.UNEVEN_NUMBERS].to_pylist()
            flagged = [right for right, flag in zip(correct, flags, strict=True) if flag]
            if flagged:
                name = "  where some choices hold more numbers"
                rows.append([name, f"{len(flagged):,}", f"{sum(flagged) / len(flagged):.2%}"])
    results = json.loads(folder.read(scores.LM_EVAL_RESULTS))
    for task in manifest.tasks:
        log = folder.read(f"{scores.TASKS}/{task}.jsonl").splitlines()
        members = dict.fromkeys(json.loads(line)["task"] for line in log)
        for name in {task: None} | members:
            found = results["results"].get(name, {})
            rows += [
                [
                    f"{name}: {metric.removesuffix(',none')}",
                    f"{found['sample_len']:,}",
                    f"{value:.4g}",
                ]
                for metric, value in found.items()
                if "," in metric and "_stderr," not in metric and isinstance(value, int | float)
            ]
    if held := manifest.heldout:
        found = summarise(
            [DocumentScore(**row) for row in _table(folder, scores.HELDOUT).to_pylist()]
        )
        bound = "" if manifest.model.format == "plain" else " (an upper bound)"
        names = {"bits_per_byte": f"bits per byte{bound}", "marker_loss": "markers' loss in nats"}
        rows += [
            [f"Held-out documents: {names[key]}", f"{held.documents:,}", f"{value:.4f}"]
            for key, value in found.items()
            if key in names
        ]
    title = f"{manifest.model.name} ({manifest.model.format} format, {manifest.dtype})"
    print_table(title, ["Measure", "n", "Score"], rows)
