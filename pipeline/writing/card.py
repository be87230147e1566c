"""What a dataset says of itself: the table of its arms, and its README card."""

import json
import re

from numerologic_core import console
from numerologic_core.artifacts.dataset import DatasetManifest, shard_path
from numerologic_core.artifacts.folders import CARD
from numerologic_core.console import TextTable
from pipeline.settings import BuildSettings
from pipeline.sources.chunks import HELD_OUT, NOT_UTF8

NAME = CARD
_HEADER = ("Arm", "Rows", "Tokens", "Documents", "Source bytes", "Numbers", "Overhead")
_DAMAGE_SHOWN = 20


def _arm_rows(manifest: DatasetManifest) -> list[list[str]]:
    """Return a table row for each arm. Overhead is its extra tokens over plain, or the first."""
    base = manifest.arms.get("plain") or next(iter(manifest.arms.values()))
    rows = []
    for name, arm in manifest.arms.items():
        counts = (arm.rows, arm.tokens, arm.documents, arm.source_bytes, arm.numbers)
        overhead = arm.read_tokens / base.read_tokens - 1
        rows.append([name, *(f"{count:,}" for count in counts), f"{overhead:+.1%}"])
    return rows


def twin_arms(manifest: DatasetManifest) -> list[str]:
    """Return a remark for each arm that has the same ids as an earlier one.

    That happens to a format that only cuts numbers, where the tokenizer already cuts them so.
    """
    first: dict[tuple[str, ...], str] = {}
    remarks = []
    for arm in manifest.arms:
        files = (manifest.files.get(shard_path(arm, shard.name)) for shard in manifest.shards)
        twin = first.setdefault(tuple(file.sha256 for file in files if file), arm)
        if twin != arm:
            remarks.append(f"{arm} has the same ids as {twin}, so it will train the same model.")
    return remarks


def _remarks(manifest: DatasetManifest) -> list[str]:
    left_out = {why: n for why, n in manifest.corpus.left_out.items() if why != HELD_OUT}
    remarks = [f"Held out: {manifest.validation_documents:,} documents.", *twin_arms(manifest)]
    if left_out:
        counts = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        advice = " Save the source as UTF-8 to keep those." if NOT_UTF8 in left_out else ""
        remarks.append(f"Left out of every arm: {counts}.{advice}")
    if manifest.corpus.damaged:
        count, listed = manifest.corpus.damaged_count, len(manifest.corpus.damaged)
        remarks.append(f"Skipped as damaged: {count:,}. manifest.json lists {listed:,}.")
    return remarks


def summary(manifest: DatasetManifest) -> list[TextTable | str]:
    """Return the table of the arms and the remarks on the dataset, for `console.show`."""
    title = f"Rows of {manifest.seq_len:,} tokens, matched on {manifest.match}"
    table = TextTable(title, _HEADER, _arm_rows(manifest))
    return [table, *_remarks(manifest), *manifest.corpus.damaged[:_DAMAGE_SHOWN]]


def _code(value: object) -> str:
    """Return a user's text as a Markdown code span, whatever it holds."""
    text = console.printable(" ".join(str(value).splitlines()))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def render(manifest: DatasetManifest, settings: BuildSettings) -> str:
    """Return the dataset's README, in Markdown."""
    source = manifest.source
    licence = _code(source.licence) if source.licence else "not stated by the source"
    table = [_HEADER, ["---"] + ["---:"] * (len(_HEADER) - 1), *_arm_rows(manifest)]
    lines = [
        *(["---", f"license: {json.dumps(source.licence)}", "---", ""] if source.licence else []),
        f"# One text in these number formats: {', '.join(manifest.arms)}",
        "",
        "Built by `numerologic`. `load_from_disk` and `load_dataset` open an arm's folder, and",
        "`AutoTokenizer.from_pretrained` opens `tokenizers/<arm>`.",
        "",
        f"- Source: {_code(source.location)}"
        + (f" at {_code(source.revision)}" if source.revision else ""),
        f"- Licence: {licence}. The ids decode to the source's text, so its terms apply here too.",
        *(f"- {remark}" for remark in _remarks(manifest)),
        "",
        *(f"| {' | '.join(row)} |" for row in table),
        "",
        "## Settings",
        "",
        *(
            f"- {key}: {_code(','.join(value) if isinstance(value, tuple) else value)}"
            for key, value in settings.model_dump(exclude_none=True).items()
        ),
    ]
    return "\n".join(lines) + "\n"
