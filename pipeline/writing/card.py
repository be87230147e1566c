"""What a dataset says of itself: the table of its arms, and its README card."""

import json
import re
from collections.abc import Callable, Sequence

from rich.filesize import decimal

from numerologic_core import console
from numerologic_core.artifacts.dataset import DatasetManifest, SourceCounts, shard_path
from numerologic_core.console import TextTable
from numerologic_core.formats import control_name, controlled_format
from pipeline.curation.curator import CONTAMINATED, FILTERED, HELD_OUT
from pipeline.settings import BuildSettings
from pipeline.sources.entries import NOT_UTF8

_HEADER = ("Arm", "Rows", "Tokens", "Documents", "Source bytes", "Numbers", "Overhead")
_SOURCE_HEADER = (
    "Source",
    "Read",
    "Documents",
    "Filtered",
    "Contaminated",
    "Kept",
    "Tokens",
    "Share",
)
_DAMAGE_SHOWN = 20
_SHARE_TOLERANCE = 0.02  # A share that is further from its weight is remarked on.


def _arm_rows(manifest: DatasetManifest) -> list[list[str]]:
    """Return a table row for each arm. Overhead is its extra tokens over plain, or the first."""
    base = manifest.arms.get("plain") or next(iter(manifest.arms.values()))
    rows = []
    for name, arm in manifest.arms.items():
        counts = (arm.rows, arm.tokens, arm.documents, arm.source_bytes, arm.numbers)
        overhead = arm.read_tokens / base.read_tokens - 1
        rows.append([name, *(f"{count:,}" for count in counts), f"{overhead:+.1%}"])
    return rows


def sources_table(
    title: str, names: Sequence[str], counts: Sequence[SourceCounts], asked: Sequence[float] | None
) -> TextTable:
    """Return the table of what each source gave. Its shares are of the first arm's tokens."""
    total, rows = max(1, sum(each.tokens for each in counts)), []
    for number, (name, each) in enumerate(zip(names, counts, strict=True)):
        figures = (each.read, each.filtered, each.contaminated, each.kept, each.tokens)
        row = [name, decimal(each.read_bytes), *(f"{figure:,}" for figure in figures)]
        rows.append(
            [*row, f"{each.tokens / total:.1%}", *([f"{asked[number]:.1%}"] if asked else [])]
        )
    return TextTable(title, [*_SOURCE_HEADER, *(["Asked"] if asked else [])], rows)


def _sources_table(manifest: DatasetManifest) -> TextTable:
    sources = manifest.sources
    asked = [source.asked_share for source in sources if source.asked_share]
    names, counts = [each.name for each in sources], [each.counts for each in sources]
    return sources_table(f"Sources of {next(iter(manifest.arms))}", names, counts, asked)


def _design_remarks(manifest: DatasetManifest, quote: Callable[[str], str]) -> list[str]:
    """Return a remark for each benchmark, and for each source that has missed its share."""
    remarks = []
    for each in manifest.benchmarks:
        remark = f"Documents dropped for {quote(each.name)}: {each.hits:,}."
        if each.unsearched:
            remark += (
                f" Questions that are too short or too common to search for: {each.unsearched:,} "
                f"of {each.questions:,}."
            )
        remarks.append(remark)
    total = sum(source.counts.tokens for source in manifest.sources)
    for source in manifest.sources:
        share = source.counts.tokens / total
        if source.asked_share and abs(share - source.asked_share) > _SHARE_TOLERANCE:
            remarks.append(
                f"{quote(source.name)} has {share:.1%} of the tokens, and not "
                f"{source.asked_share:.1%}: sources are mixed by whole documents, and some are "
                "long for this budget."
            )
    return remarks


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


def unmatched_controls(manifest: DatasetManifest) -> list[str]:
    """Return a remark for each derived control that may not have its format's count of tokens."""
    remarks = []
    for name, arm in manifest.arms.items():
        origin = controlled_format(name)
        if origin is None or name != control_name(origin):
            continue
        if origin not in manifest.arms:
            remarks.append(f"{origin} is not an arm, so {name} was not checked against its tokens.")
        elif excess := arm.read_tokens - manifest.arms[origin].read_tokens:
            remarks.append(
                f"{name} differs from {origin} by {excess:+,} tokens "
                f"({excess / manifest.arms[origin].read_tokens:+.3%}) on the same text, since "
                f"{origin} writes some numbers in fewer tokens than their plain digits take."
            )
    return remarks


def _remarks(manifest: DatasetManifest, quote: Callable[[str], str] = str) -> list[str]:
    """Return the remarks on a dataset, with the names that users chose passed through `quote`."""
    on_purpose = (HELD_OUT, FILTERED, CONTAMINATED)
    left_out = {why: n for why, n in manifest.corpus.left_out.items() if why not in on_purpose}
    remarks = [f"Held out: {manifest.validation_documents:,} documents.", *twin_arms(manifest)]
    if manifest.extends:
        remarks.append(f"Adds arms to a dataset of {', '.join(manifest.extends.arms)}.")
    remarks += unmatched_controls(manifest)
    remarks += _design_remarks(manifest, quote)
    if left_out:
        counts = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        advice = " Save the source as UTF-8 to keep those." if NOT_UTF8 in left_out else ""
        remarks.append(f"Left out of every arm: {counts}.{advice}")
    if manifest.corpus.damaged:
        count, listed = manifest.corpus.damaged_count, len(manifest.corpus.damaged)
        remarks.append(f"Skipped as damaged: {count:,}. manifest.json lists {listed:,}.")
    return remarks


def summary(manifest: DatasetManifest) -> list[TextTable | str]:
    """Return the tables of the arms and the sources, and the remarks, for `console.show`."""
    title = f"Rows of {manifest.seq_len:,} tokens, matched on {manifest.match}"
    table = TextTable(title, _HEADER, _arm_rows(manifest))
    sources = [_sources_table(manifest)] if manifest.sources else []
    return [table, *sources, *_remarks(manifest), *manifest.corpus.damaged[:_DAMAGE_SHOWN]]


def _code(value: object) -> str:
    """Return a user's text as a Markdown code span, whatever it holds."""
    text = console.printable(" ".join(str(value).splitlines()))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    table = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return [*(f"| {' | '.join(row)} |" for row in table), ""]


def _setting(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(each if isinstance(each, str) else json.dumps(each) for each in value)
    return str(value)


def render(manifest: DatasetManifest, settings: BuildSettings) -> str:
    """Return the dataset's README, in Markdown."""
    licence = manifest.source.licence
    lines = ["---", f"license: {json.dumps(licence)}", "---", ""] if licence else []
    lines += [
        f"# One text in these number formats: {', '.join(manifest.arms)}",
        "",
        "Built by `numerologic`. `load_from_disk` and `load_dataset` open an arm's folder, and",
        "`AutoTokenizer.from_pretrained` opens `tokenizers/<arm>`.",
        "",
    ]
    for source in manifest.each_source:
        pinned = f" at {_code(source.revision)}" if source.revision else ""
        terms = _code(source.licence) if source.licence else "not stated by the source"
        lines += [
            f"- Source: {_code(source.location)}{pinned}",
            f"- Licence: {terms}. The ids decode to the source's text, so its terms apply to them.",
        ]
    remarks = _remarks(manifest, _code)
    lines += [*(f"- {remark}" for remark in remarks), "", *_markdown(_HEADER, _arm_rows(manifest))]
    if manifest.sources:
        _, header, rows = _sources_table(manifest)
        lines += _markdown(header, [[_code(n).replace("|", "\\|"), *row] for n, *row in rows])
    lines += ["## Settings", ""]
    for key, value in settings.model_dump(exclude_none=True).items():
        lines.append(f"- {key}: {_code(_setting(value))}")
    return "\n".join(lines) + "\n"
