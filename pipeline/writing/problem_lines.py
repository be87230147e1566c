"""Generated problems as JSON Lines of prompts and completions, for other trainers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.checksums import record_files
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.formats import Plain, get_format
from numerologic_core.problems.problem import Draw
from pipeline.writing.finalize import planned_formats

KIND = "lines"


class LinesManifest(folders.Manifest):
    """Says how many lines each file has."""

    kind: str = KIND
    lines: dict[str, int]


def write_lines(
    draw: Draw, settings: Mapping[str, Any], format_name: str, out: str | Path
) -> LinesManifest:
    """Write `train.jsonl` and `test.jsonl` in a format's text form, unless `out` has them."""
    folder, format = Folder.at(out), get_format(format_name)
    plan = {"problems": settings, "format": format_name, **planned_formats([format_name], folder)}
    output = Output(folder, KIND, plan).or_repair()
    with output.claim() as finished:
        if not finished:
            lines = {}
            for name, problems in zip(("train.jsonl", "test.jsonl"), draw(), strict=True):
                with output.folder.create(name) as stream:
                    for count, (task, prompt, target, _, seen, _) in enumerate(problems, 1):
                        if type(format) is not Plain:
                            whole, prompt = format.encode(prompt + target), format.encode(prompt)
                            target = whole[len(prompt) :]
                        line = {"prompt": prompt, "completion": target}
                        extra = {"task": task, "seen": seen} if name == "test.jsonl" else {}
                        stream.write(json.dumps(line | extra).encode() + b"\n")
                        lines[name] = count
            files = record_files(output.folder, lines)
            output.finish(LinesManifest(versions=folders.versions(), lines=lines, files=files))
    return LinesManifest.read(folder)
