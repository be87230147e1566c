"""`inspect`: one document in every arm, side by side, and the corpus's statistics."""

from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from numerologic_core.artifacts.dataset import (
    Corpus,
    Dataset,
    DatasetManifest,
    Shard,
    index_path,
    shard_path,
)
from numerologic_core.console import TextTable, printable
from numerologic_core.errors import UsageError
from numerologic_core.formats import NUMBER
from numerologic_core.options import option
from pipeline.verify import codecs_of
from pipeline.writing import card
from pipeline.writing.counts import MANY_DIGITS

_SHOWN_CHARACTERS = 4000
_HITS_SHOWN = 20
_SEARCHED = 100  # Documents, for a short one with a number.


def inspect(location: str | Path, document: int | None = None) -> list[TextTable | Table | str]:
    """Return one document in every arm, and the dataset's statistics, for `console.show`.

    Documents are counted from 0. The default is a short one with a number.
    """
    dataset = Dataset(location)
    heading, arms = _side_by_side(dataset, document)
    manifest = dataset.manifest
    parts = [heading, arms, "", *card.summary(manifest), "", _numbers_by_length(manifest.corpus)]
    if manifest.corpus.by_density:
        parts += ["", _by_density(manifest.corpus)]
    return [*parts, *_hits(manifest)]


def _by_density(corpus: Corpus) -> TextTable:
    """Return the distribution of the number density, and what each threshold would keep."""
    all_documents, all_bytes, _ = corpus.by_density[0]
    denser = [documents for documents, _, _ in list(corpus.by_density.values())[1:]]
    rows = []
    for (threshold, counts), beyond in zip(corpus.by_density.items(), [*denser, 0], strict=True):
        documents, size, numbers = counts
        shares = f"{documents / all_documents:.1%}", f"{size / all_bytes:.1%}"
        mean = f"{1000 * numbers / size:.1f}" if size else "-"
        rows.append([str(threshold), f"{documents - beyond:,}", f"{documents:,}", *shares, mean])
    title = f"Numbers per 1,000 bytes, and what {option('min_numbers_per_kb')} would keep"
    header = [
        "Density",
        "Up to the next",
        "Would keep",
        "Of documents",
        "Of bytes",
        "Their density",
    ]
    return TextTable(title, header, rows)


def _hits(manifest: DatasetManifest) -> list[str]:
    """Return the first documents that were dropped for a benchmark, each with its question."""
    lines = []
    for hit in manifest.hits[:_HITS_SHOWN]:
        place = f"{hit.file}, row {hit.row}"
        if len(manifest.sources) > 1:
            place = f"{manifest.sources[hit.source].name}: {place}"
        lines += [
            "",
            f"Dropped {place}, for {hit.benchmark}: {hit.label}",
            f"  Question: {' '.join(hit.question.split())}",
            f"  Shared:   {hit.words}",
        ]
    if len(manifest.hits) > _HITS_SHOWN:
        lines += ["", f"manifest.json lists {len(manifest.hits):,} hits."]
    return lines


def _numbers_by_length(corpus: Corpus) -> TextTable:
    total = sum(corpus.numbers_by_digits.values())
    return TextTable(
        f"{total:,} numbers in {corpus.documents:,} documents read ({corpus.source_bytes:,} bytes)",
        ["Digits", "Numbers", "Share"],
        [
            [f"{digits}+" if digits == MANY_DIGITS else str(digits), f"{n:,}", f"{n / total:.1%}"]
            for digits, n in corpus.numbers_by_digits.items()
        ],
    )


def _locate(dataset: Dataset, document: int) -> tuple[Shard, int]:
    """Return the shard that holds a document, and the document's row in that shard's index."""
    row = document
    for shard in dataset.manifest.shards:
        if 0 <= row < shard.documents:
            return shard, row
        row -= shard.documents
    raise UsageError(
        f"{option('document')}: there is no document {document}. Give 0 to {document - row - 1}."
    )


def _side_by_side(dataset: Dataset, document: int | None) -> tuple[str, Table]:
    """Return a line that says where a document comes from, and a table of its arms."""
    shard, row = _locate(dataset, document or 0)
    index = dataset.read_table(index_path(shard.name))
    codecs = codecs_of(dataset)
    shard_ids = {}
    for arm in codecs:
        chunks = dataset.read_shard(shard_path(arm, shard.name))
        shard_ids[arm] = np.concatenate([chunk.input_ids.ravel() for chunk in chunks])

    def ids_of(entry: dict[str, Any], arm: str) -> list[int]:
        return list(shard_ids[arm][entry[f"{arm}_start"] :][: entry[f"{arm}_tokens"]].tolist())

    if document is None:
        arm, codec = next(iter(codecs.items()))
        texts = [codec.decode(ids_of(entry, arm)) for entry in index[:_SEARCHED].to_pylist()]
        fitting = [n for n, text in enumerate(texts) if NUMBER.search(text[:_SHOWN_CHARACTERS])]
        document = row = min(fitting, key=lambda n: max(len(texts[n]), 600), default=0)
    (entry,) = index[row : row + 1].to_pylist()
    table = Table(box=box.SQUARE, expand=True)
    cells = []
    for arm, codec in codecs.items():
        ids = ids_of(entry, arm)
        cut = "" if len(ids) > 1 and ids[-1] == codec.eos_id else ", cut"
        table.add_column(f"{arm}: {len(ids):,} tokens{cut}", overflow="fold", ratio=1)
        text = codec.text_form(ids) or "(past the end of this arm's chunk)"
        if len(text) > _SHOWN_CHARACTERS:
            text = f"{text[:_SHOWN_CHARACTERS]} …"
        cells.append(printable(text))
    table.add_row(*cells)
    source = f"{dataset.manifest.sources[entry['source']].name}: " if "source" in entry else ""
    return (
        f"Document {document}: {source}{entry['file']}, row {entry['row']}, in {shard.name}",
        table,
    )
