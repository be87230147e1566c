"""One subject's CSV file, as published or as a spreadsheet, an editor or pandas saved it again."""

import codecs
import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from numerologic_core.console import note
from numerologic_core.errors import UsageError

LETTERS = "ABCD"
_DELIMITERS = ",;\t|"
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
    rows = _rows(_decode(path), path)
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


def _decode(path: Path) -> str:
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    else:
        # A stray byte in a UTF-8 file is damage: reading all of it as cp1252 would garble the rest.
        has_utf8 = not content.decode(errors="ignore").isascii()
        encodings = ["utf-8-sig"] if has_utf8 else ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            if encoding == "cp1252":
                note(f"{path} is not UTF-8, so it is read as Windows-1252.")
            return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a"))
    raise UsageError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")


def _rows(text: str, path: Path) -> list[Row]:
    """Return the rows that hold anything, split so that most of them are questions."""
    text = re.sub(r"\Asep=.[,;\t]*(?=\n)", "", text)  # Excel's hint. Its line still counts.

    def fit(delimiter: str) -> tuple[int, int]:
        rows, _ = _split(text, delimiter)
        whole = [cells for _, cells in rows if len(cells) >= 6]
        answered = sum(any(map(_ANSWER.fullmatch, cells)) for cells in whole)
        return answered, sum(len(cells) for _, cells in rows)

    delimiter = max(_DELIMITERS, key=fit)
    rows, error = _split(text, delimiter)
    # Typed as `a, b, c`: where even the answers have a space before them, it is no part of a cell.
    if 2 * sum(cells[-1].startswith(" ") for _, cells in rows) > len(rows):
        rows, error = _split(text, delimiter, skipinitialspace=True)
    if error:
        raise UsageError(f"{path}, {error}. Check that row's quotes.")
    # A sheet may have a margin, or empty columns for looks.
    used = {column for _, cells in rows for column, cell in enumerate(cells) if cell.strip()}
    if len(used) < 6:
        return rows
    return [
        (line, [cell for column, cell in enumerate(cells) if column in used])
        for line, cells in rows
    ]


def _split(text: str, delimiter: str, skipinitialspace: bool = False) -> tuple[list[Row], str]:
    """Return the rows up to the first that cannot be parsed, and what is wrong with that one."""
    lines = io.StringIO(text, newline="")
    # Strict, or a quote left open would swallow the next row without a word.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skipinitialspace, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        return rows, f"line {line}: {error}"
    return rows, ""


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
