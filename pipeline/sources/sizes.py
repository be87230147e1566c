"""Estimating how much text files hold, since compression and other columns make sizes mislead."""

import io
from collections.abc import Sequence
from typing import IO

import pyarrow.compute as pc

from pipeline.source_settings import Reading
from pipeline.sources.files.kinds import file_kind
from pipeline.sources.files.listing import SourceFile
from pipeline.sources.reading import readers
from pipeline.sources.reading.arrow_files import parquet_text_bytes
from pipeline.sources.strata import MOST_STRATA

_OPENING_BYTES = 2**20


class _Opening(SourceFile, frozen=True):
    """The first bytes of a file, as if there were no more."""

    def open(self) -> IO[bytes]:
        with super().open() as stream:
            return io.BytesIO(stream.read(_OPENING_BYTES))


def _text_per_byte(file: SourceFile, reading: Reading) -> float:
    """Measure a file by its Parquet footer or by its opening. Damage is left for the build."""
    if file_kind(file.name)[0] == "parquet":
        with file.open() as stream:
            text = parquet_text_bytes(stream, file.url, reading)
        measured = file.size
    else:
        items = readers.read(readers.Part(file=_Opening(**dict(file))), reading)
        batches = (item.texts for item in items if isinstance(item, readers.Texts))
        text = sum(pc.sum(pc.binary_length(texts)).as_py() or 0 for texts in batches)
        measured = min(file.size, _OPENING_BYTES)
    return text / measured if text else file.expected_text / max(file.size, 1)


def stand_ins(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Return the file that is measured for each: itself, or among many the largest of its kind."""
    if len(files) <= MOST_STRATA:
        return list(files)
    largest = {file_kind(file.name): file for file in sorted(files, key=lambda file: file.size)}
    return [largest[file_kind(file.name)] for file in files]


def text_sizes(files: Sequence[SourceFile], reading: Reading) -> list[float]:
    """Return about how many bytes of text each file holds, and at least 1."""
    measured = stand_ins(files)
    rates = {file: _text_per_byte(file, reading) for file in dict.fromkeys(measured)}
    return [max(1.0, file.size * rates[each]) for file, each in zip(files, measured, strict=True)]
