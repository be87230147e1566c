"""Reading the questions that a build keeps out: MMLU, a copy of it, or files of questions."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from numerologic_core.errors import UsageError
from numerologic_core.mmlu import HUB_MMLU
from numerologic_core.mmlu.files import fetch, holds_mmlu, read_split
from numerologic_core.options import option
from pipeline.settings import MMLU
from pipeline.source_settings import Reading
from pipeline.sources.files.listing import SourceFile, list_source
from pipeline.sources.names import short_names
from pipeline.sources.reading import readers
from pipeline.sources.reading.columns import MissingColumn

MOST_BYTES = 2**26  # Of the questions of one benchmark. MMLU's are 7 MB.
_COLUMNS = ("question", "problem", "prompt", "text", "content")


class Question(NamedTuple):
    """One question of a benchmark."""

    label: str
    text: str
    choices: tuple[str, ...] = ()


def checksum(questions: Sequence[Question]) -> str:
    """Return a checksum of the questions of one benchmark."""
    return hashlib.sha256(json.dumps(questions).encode()).hexdigest()


def read_benchmarks(locations: tuple[str, ...]) -> dict[str, list[Question]]:
    """Return the questions of each benchmark, by its name. Every copy of MMLU is called `mmlu`."""
    benchmarks: dict[str, list[Question]] = {}
    for location, name in zip(locations, short_names(locations), strict=True):
        if location in (MMLU, HUB_MMLU) or (
            os.path.exists(location) and holds_mmlu(Path(location))
        ):
            name, questions = MMLU, _read_mmlu(HUB_MMLU if location == MMLU else location)
        else:
            questions = _read_files(location)
        if not questions:
            raise UsageError(f"{option('decontaminate', location)} holds no questions.")
        benchmarks.setdefault(name, []).extend(questions)
    return benchmarks


def _read_mmlu(location: str) -> list[Question]:
    path, _ = fetch(location, ["test"], "decontaminate")
    return [
        Question(f"{subject}, question {index}", row.question, row.choices)
        for subject, rows in read_split(path, "test").items()
        for index, row in enumerate(rows)
    ]


def _read_files(location: str) -> list[Question]:
    try:
        files = list_source(location).files
    except UsageError as error:
        raise UsageError(f"{option('decontaminate')}: {error}") from error
    questions, size = [], 0
    for question in (question for file in files for question in _read_file(file)):
        questions.append(question)
        size += len(question.text)
        if size > MOST_BYTES:
            raise UsageError(
                f"{location} has over {MOST_BYTES >> 20} MiB of questions, which is the limit of "
                f"{option('decontaminate')}. Check that it is a benchmark, and not a corpus."
            )
    return questions


def _read_file(file: SourceFile) -> Iterator[Question]:
    """Yield the texts of the first of `_COLUMNS` that the file has."""
    for column in _COLUMNS:
        try:
            for item in readers.read(readers.Part(file=file), Reading(text_column=column)):
                yield from _questions(item, file)
            return
        except MissingColumn:
            continue
    raise UsageError(
        f"{file.url} has no column of questions. Call that column one of: {', '.join(_COLUMNS)}."
    )


def _questions(item: readers.Texts | readers.Unusable, file: SourceFile) -> Iterator[Question]:
    if isinstance(item, readers.Unusable):
        cause = item.message or f"{file.url}, row {item.row} is too long for a question"
        raise UsageError(f"Cannot read the questions: {cause.rstrip('.')}.")
    for row, content in zip(item.rows.tolist(), item.texts.to_pylist(), strict=True):
        try:
            text = (content or b"").decode()
        except UnicodeDecodeError:
            raise UsageError(f"{file.url}, row {row} is not UTF-8. Save it as UTF-8.") from None
        if text.strip():
            yield Question(f"{file.name}, row {row}", text)
