"""What every reader yields: batches of texts with their rows, and rows that give no text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from numerologic_core.errors import RunError, UsageError, first_line
from pipeline.sources.ragged import Indices

MAX_DOCUMENT_BYTES = 10 * 2**20
MAX_RECORD = 8 * MAX_DOCUMENT_BYTES  # In characters, of which JSON can spend six on a byte.
READ_BYTES = 4 * 2**20
BATCH_BYTES = 2**20


@dataclass(frozen=True)
class Texts:
    """A batch of a file's texts, with the row of each."""

    texts: pa.LargeBinaryArray  # Not yet screened: null, blank or not UTF-8, as they come.
    rows: Indices


@dataclass(frozen=True)
class Unusable:
    """A row that gives no text: it is damaged where there is a `message`, otherwise oversized."""

    row: int
    message: str | None = None


Record = tuple[int, str | None] | Unusable  # A row's number and its text, if it has one.


class Malformed(ValueError):
    """A file's text cannot be read beyond this point."""

    def __init__(self, problem: str, unit: str = "line"):
        super().__init__(problem)
        self.unit = unit  # What the file's rows are called.


def is_damage(error: Exception) -> bool:
    """Say whether a file's bytes are at fault. A failing disk or network is never skipped."""
    if isinstance(error, UsageError | RunError | MemoryError):
        return False
    if isinstance(error, OSError):
        return error.errno is None and not isinstance(error, ConnectionError | TimeoutError)
    # Which decompressor raises which type is xopen's choice. None of them is built into Python.
    is_library_error = type(error).__module__ != "builtins"
    return is_library_error or isinstance(error, EOFError | UnicodeError)


def damaged(error: Exception, row: int, where: str) -> Unusable:
    """Return the row at which a file is damaged, or raise `error` if it has another cause."""
    if not is_damage(error):
        raise error
    return Unusable(row, f"{where}: {first_line(error)}")


def batches(records: Iterable[Record], url: str) -> Iterator[Texts | Unusable]:
    """Gather records into batches. Damage that ends the file becomes its last row."""
    rows: list[int] = []
    texts: list[bytes | None] = []
    size = row = 0

    def flush() -> Texts:
        batch = Texts(pa.array(texts, pa.large_binary()), np.array(rows, np.int64))
        rows.clear()
        texts.clear()
        return batch

    try:
        for record in records:
            if isinstance(record, Unusable):
                row = record.row
                yield from (flush(), record)
                continue
            row, text = record
            rows.append(row)
            # Bytes that were not UTF-8 stay invalid, to be counted later.
            texts.append(text if text is None else text.encode(errors="surrogatepass"))
            size += len(text or "") + 1
            if size > BATCH_BYTES:
                size = 0
                yield flush()
    except Exception as error:
        unit = error.unit if isinstance(error, Malformed) else "line"
        yield from (flush(), damaged(error, row + 1, f"{url}, from {unit} {row + 1}"))
    yield flush()
