"""Users' own formats, which their packages register as entry points."""

import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from numerologic_core.errors import UsageError, first_line
from numerologic_core.formats.base import Cut, Format, Marker

GROUP = "numerologic.formats"
# A name becomes a folder of the dataset, beside these.
_NAME = re.compile(r"(?!(?:index|tokenizers|work)$)[a-z][a-z0-9-]{0,39}")
_NUMBERS = ("0", "7", "42", "100", "007", "3.14", "0.50", "1234567", "12345678901234567890123.5")
_TEXT = "-12, 1,234 or 1.2.3 (H2O): .5 and 5.\n"


@cache
def registered() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP)}


@cache
def load(point: EntryPoint) -> Format:
    """The format of an entry point, refused unless it gives back what it was given."""
    try:
        format = point.load()()
        problem = _problem(point.name, format)
    except Exception as error:  # Anything can go wrong in a user's code.
        problem = f"it raised {type(error).__name__}: {first_line(error)}"
    if problem:
        raise UsageError(f"The format {point.name} ({point.value}) cannot be used: {problem}.")
    format.name = point.name
    return format


def _problem(name: str, format: object) -> str | None:
    if not _NAME.fullmatch(name):
        return "name it with a-z, 0-9 and hyphens, and not index, tokenizers or work"
    if not isinstance(format, Format):
        return "it is no subclass of numerologic.Format"
    if not all(isinstance(mark, Marker) and mark.text and mark.like for mark in format.markers):
        return "each of its markers must be a Marker with a text, and characters that it is like"
    for number in _NUMBERS:
        for piece in format.write(number):
            if not (isinstance(piece, str) or piece == Cut() or piece in format.markers):
                return f"it writes {piece!r}, which is not text, a Cut or one of its markers"
    for text in (*_NUMBERS, _TEXT):
        if (read := format.decode(written := format.encode(text))) != text:
            return f"it writes {text!r} as {written!r}, and decodes that as {read!r}"
    return None
