"""Users' own formats: an instance, a class in a file, or a package's entry point."""

import re
import runpy
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from numerologic_core.errors import UsageError, first_line
from numerologic_core.formats.base import Cut, Format, Marker

GROUP = "numerologic.formats"
# A name becomes a folder of the dataset, beside these.
_NAME = re.compile(r"(?!(?:index|tokenizers|work)$)[a-z][a-z0-9-]{0,39}")
_NUMBERS = ("0", "7", "42", "100", "007", "3.14", "0.50", "1234567", "12345678901234567890123.5")
_TEXT = "-12, 1,234 or 1.2.3 (H2O): .5 and 5.\n"


@cache
def installed() -> dict[str, EntryPoint]:
    """Return the entry points of the formats that installed packages register, by name."""
    return {point.name: point for point in entry_points(group=GROUP)}


@cache
def from_entry_point(point: EntryPoint) -> Format:
    """Load and check an installed package's format."""
    return _checked(lambda: point.load()(), f"{point.name} ({point.value})", point.name)


def from_file(location: str) -> Format:
    """Run the file of `file.py:Class`, and check an instance of the class."""
    file, _, class_name = location.rpartition(":")
    path = Path(file).expanduser()
    if not path.is_file() or not class_name.isidentifier():
        raise UsageError(
            f"Cannot find the format {location}. Write the path of a Python file, a colon and the "
            "name of a class in it, as in formats.py:Scientific."
        )

    def make() -> object:
        defined = runpy.run_path(str(path))
        if class_name not in defined:
            raise UsageError(f"{file} defines no class {class_name}. Check the name.")
        return defined[class_name]()

    return _checked(make, location)


def from_instance(format: Format) -> Format:
    """Check a format that was made in this process."""
    return _checked(lambda: format, type(format).__name__)


def _checked(make: Callable[[], object], origin: str, name: str | None = None) -> Format:
    """Make a format and name it. It is refused unless it decodes what it writes."""
    try:
        format = make()
        if isinstance(format, Format):
            # `ScientificNotation` is called `scientific-notation`, unless it has a name.
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", type(format).__name__.strip("_"))
            format.name = name or getattr(format, "name", words.lower())
            if not (problem := _problem(format)):
                return format
        else:
            problem = "it is no subclass of numerologic.Format"
    except UsageError:
        raise
    except Exception as error:  # Anything can go wrong in a user's code.
        raise UsageError(
            f"The format {origin} cannot be used: it raised {type(error).__name__}: "
            f"{first_line(error)}."
        ) from error
    raise UsageError(f"The format {origin} cannot be used: {problem}.")


def _problem(format: Format) -> str | None:
    if not _NAME.fullmatch(format.name):
        return "name it with a-z, 0-9 and hyphens, and not index, tokenizers or work"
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
