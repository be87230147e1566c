"""Finding the text columns among a file's columns, and joining several into one document."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, AnyStr

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.source_settings import Reading

Path = tuple[str, ...]  # A column's name, and then those of the fields inside it.
_DEFAULT_NAMES = ("content", "text")


class MissingColumn(UsageError):
    """A file lacks the column that should hold its text."""


def _fields_of_object(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def find_path(
    columns: Mapping[str, Any],
    column_name: str | None,
    fields_of: Callable[[Any], Mapping[str, Any]] = _fields_of_object,
) -> Path | None:
    """Return the path of `column_name`, or of the default one, or None if there is none.

    Letter case does not matter. `doc.text` is a column of that name, or else the field `text` of
    the column `doc`. `fields_of` returns the fields inside one of the values of `columns`.
    """
    for choice in [column_name] if column_name else _DEFAULT_NAMES:
        if choice in columns:
            return (choice,)
        for name in columns:
            if name.strip().lower() == choice.strip().lower():
                return (name,)
    if column_name is None:
        return None
    for dot in (index for index, character in enumerate(column_name) if character == "."):
        outer, inner = column_name[:dot], column_name[dot + 1 :]
        if outer and inner and (path := find_path(columns, outer, lambda _: {})):
            rest = find_path(fields_of(columns[path[0]]), inner, fields_of)
            if rest:
                return path + rest
    return None


def text_paths(
    columns: Sequence[tuple[str, Any]],
    reading: Reading,
    url: str,
    fields_of: Callable[[Any], Mapping[str, Any]] = _fields_of_object,
) -> list[Path]:
    """Return the path of each text column among a file's `columns`, or refuse the file."""
    names, paths = [name for name, _ in columns], []
    for column_name in reading.columns or [None]:
        path = find_path(dict(columns), column_name, fields_of)
        if path is None:
            sought = repr(column_name) if column_name else "'content' or 'text'"
            shown = []
            for name, value in columns:
                shown += [f"{name}.{field}" for field in fields_of(value)] or [name]
            raise MissingColumn(
                f"{url} has no column {sought}. Its header has: {', '.join(shown)[:300]}. "
                f"Name the one with the text in {option('text_column')}."
            )
        if names.count(path[0]) > 1:
            raise UsageError(f"{url} has two columns called {path[0]!r}. Rename one.")
        paths.append(path)
    return paths


def join_cells(cells: Sequence[AnyStr | None]) -> AnyStr | None:
    """Join a row's text cells by line breaks, without the empty ones. All null gives null."""
    present = [cell for cell in cells if cell is not None]
    if not present:
        return None
    line_break: Any = "\n" if isinstance(present[0], str) else b"\n"
    joined: AnyStr = line_break.join(filter(None, present))
    return joined
