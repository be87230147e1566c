"""`inspect`: one document in every arm, side by side, and the corpus's statistics."""

from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from numerologic_core import console
from numerologic_core.artifacts.dataset import Dataset, Shard, index_path, shard_path
from numerologic_core.errors import UsageError
from numerologic_core.formats import NUMBER
from pipeline.verify import codecs_of
from pipeline.writing import card
from pipeline.writing.shards import MANY_DIGITS

_SHOWN_CHARACTERS = 4000
_SEARCHED = 100  # Documents, for a short one with a number.


def print_inspection(location: str | Path, document: int | None = None) -> None:
    dataset = Dataset(location)
    _print_document(dataset, document)
    card.print_summary(dataset.manifest)
    corpus = dataset.manifest.corpus
    total = sum(corpus.numbers_by_digits.values())
    print()
    console.print_table(
        f"{total:,} numbers in {corpus.documents:,} documents read ({corpus.source_bytes:,} bytes)",
        ["Digits", "Numbers", "Share"],
        [
            [f"{digits}{'+' * (digits == MANY_DIGITS)}", f"{count:,}", f"{count / total:.1%}"]
            for digits, count in corpus.numbers_by_digits.items()
        ],
    )


def _locate(dataset: Dataset, document: int) -> tuple[Shard, int]:
    place = document
    for shard in dataset.manifest.shards:
        if 0 <= place < shard.documents:
            return shard, place
        place -= shard.documents
    raise UsageError(
        f"--document: there is no document {document}. Give 0 to {document - place - 1}."
    )


def _print_document(dataset: Dataset, document: int | None) -> None:
    shard, place = _locate(dataset, document or 0)
    index = dataset.read_table(index_path(shard.name))
    codecs = codecs_of(dataset)
    ids = {
        arm: np.concatenate(
            [u.input_ids.ravel() for u in dataset.read_shard(shard_path(arm, shard.name))]
        )
        for arm in codecs
    }

    def ids_of(entry: dict[str, Any], arm: str) -> list[int]:
        return list(ids[arm][entry[f"{arm}_start"] :][: entry[f"{arm}_tokens"]].tolist())

    if document is None:
        arm, codec = next(iter(codecs.items()))
        texts = [codec.decode(ids_of(entry, arm)) for entry in index[:_SEARCHED].to_pylist()]
        fitting = [n for n, text in enumerate(texts) if NUMBER.search(text[:_SHOWN_CHARACTERS])]
        document = place = min(fitting, key=lambda n: max(len(texts[n]), 600), default=0)
    (entry,) = index[place : place + 1].to_pylist()
    table = Table(box=box.SQUARE, expand=True)
    cells = []
    for arm, codec in codecs.items():
        own = ids_of(entry, arm)
        whole = len(own) > 1 and own[-1] == codec.eos_id
        table.add_column(
            f"{arm}: {len(own):,} tokens{'' if whole else ', cut'}", overflow="fold", ratio=1
        )
        text = codec.text_form(own) or "(past the end of this arm's unit)"
        cells.append(
            console.printable(text[:_SHOWN_CHARACTERS]) + " …" * (len(text) > _SHOWN_CHARACTERS)
        )
    table.add_row(*cells)
    print(
        console.printable(
            f"Document {document}: {entry['file']}, row {entry['row']}, in {shard.name}"
        )
    )
    console.make_console().print(table)
    print()
