"""One subject's CSV file, as published or as a spreadsheet, an editor or pandas saved it again."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from numerologic_core.errors import UsageError
from numerologic_core.mmlu import LETTERS
from numerologic_core.text_files import DELIMITERS, csv_layout, read_text

_LONGEST_CELL = 2**17  # The csv module's own limit, which a build in the same process raises.
_OPENING = 2**16  # This many characters are enough to show the delimiter.
_ROW = re.compile(r'(?:"[^"]*"|.)+')  # A line break inside quotes does not end it.
_LAYOUT = "a question, four choices and the answer's letter"
_ANSWER = re.compile(r"\s*\(?([A-Da-d])[.)]?\s*")
_HEADINGS = [
    re.compile(pattern)
    for pattern in (
        "(question|input|prompt)(text)?",
        *(f"(choice|option|answer)?{letter}" for letter in "abcd"),
        "(correct)?(answer|option|choice)(key|letter)?|target|label|correct|key|gold",
    )
]

Row = tuple[int, list[str]]  # The line that a row begins on, and its cells.


@dataclass(frozen=True)
class Question:
    """One question, whose `answer` is the index of the right choice."""

    question: str
    choices: tuple[str, ...]
    answer: int


def checked(question: str, choices: Sequence[str], answer: int, where: str) -> Question:
    """Make a question with Unix line ends. Spaces stay, since MMLU's own are part of it."""
    cells = [re.sub(r"\r+\n?", "\n", cell) for cell in (question, *choices)]
    for name, cell in zip(["the question", *map("choice {}".format, LETTERS)], cells, strict=True):
        if not cell.strip():
            raise UsageError(
                f"{where}: {name} is empty. Fill it in; pandas blanks a cell such as None unless "
                "it reads with keep_default_na=False."
            )
    return Question(cells[0], tuple(cells[1:]), answer)


def read_csv(path: Path) -> list[Question]:
    """Read the questions of one file. A row that is not one is refused by file and line."""
    rows = _rows(read_text(path), path)
    start, columns = _header(rows)
    questions = []
    for line, cells in rows[start:]:
        where = f"{path}, line {line}"
        width = len(rows[start - 1][1]) if start else len(columns)
        if not max(columns) < len(cells) <= width:
            raise UsageError(
                f"{where} has {len(cells)} of {width} cells. A row holds {_LAYOUT}."
                if len(cells) < width
                else f"{where} has {len(cells)} cells, not {width}. A row holds {_LAYOUT}; "
                "put quotes around a cell that holds the separator."
            )
        question, *choices, answer = (cells[column] for column in columns)
        letter = _ANSWER.fullmatch(answer)
        if not letter:  # A digit would be a guess: some count from 0, and some from 1.
            raise UsageError(f"{where}: the answer is {answer[:40]!r}. Write A, B, C or D.")
        questions.append(checked(question, choices, LETTERS.index(letter[1].upper()), where))
    return questions


def _rows(text: str, path: Path) -> list[Row]:
    """Return the rows that hold anything."""
    text = re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a"))
    text = re.sub(r"\Asep=.[,;\t]*(?=\n)", "", text)  # Excel's hint. Its line still counts.
    layout = csv_layout(_opening_rows(text))
    # Strict, or a quote left open would swallow the next row without a word.
    reader = csv.reader(io.StringIO(text, newline=""), strict=True, **layout)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(len(cell) > _LONGEST_CELL for cell in cells):
                raise csv.Error(f"field larger than {_LONGEST_CELL:,} characters")
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: {error}. Check that row's quotes.") from error
    # A sheet may have a margin, or empty columns for looks.
    used = {column for _, cells in rows for column, cell in enumerate(cells) if cell.strip()}
    if len(used) < 6:
        return rows
    return [
        (line, [cell for column, cell in enumerate(cells) if column in used])
        for line, cells in rows
    ]


def _opening_rows(text: str) -> str:
    """Return the first rows that are long enough for a question, which a title or a note is not."""
    rows = (match[0] for match in _ROW.finditer(text, 0, _OPENING))
    long_rows = [row for row in rows if max(map(row.count, DELIMITERS)) >= 5]
    # The first line decides whether a space follows each delimiter, and a header may not show it.
    return "\n".join(long_rows[1:] + long_rows[:1])


def _header(rows: list[Row]) -> tuple[int, list[int]]:
    """Return the first question's row, and the columns of its text, choices and answer."""
    for index, (_, cells) in enumerate(rows[:10]):  # A title may stand above the header.
        names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
        matches = [
            next((column for column, name in enumerate(names) if heading.fullmatch(name)), None)
            for heading in _HEADINGS
        ]
        columns = [column for column in matches if column is not None]
        if len(columns) == len(matches):
            return index + 1, columns
        if len(cells) == 6 and matches[0] == 0 and not _ANSWER.fullmatch(cells[-1]):
            return index + 1, list(range(6))
        if names[-6:] == list("012345") and not any(names[:-6]):  # pandas, with or without index.
            return index + 1, list(range(len(names) - 6, len(names)))
        if any(map(_ANSWER.fullmatch, cells)):
            break
    return 0, list(range(6))
