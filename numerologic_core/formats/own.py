"""Users' own formats: an instance, a class in a file, or a package's entry point."""

import re
import runpy
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from numerologic_core.errors import UsageError, did_you_mean, first_line
from numerologic_core.formats.base import Cut, Format, Marker, fingerprint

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
    if not file or not class_name.isidentifier():
        raise UsageError(
            f"Cannot read the format {location}. Write the path of a Python file, a colon and the "
            "name of a class in it, as in formats.py:Scientific."
        )
    if not (path := Path(file).expanduser()).is_file():
        raise UsageError(f"There is no file {file}, for the format {location}. Check the path.")

    def make() -> object:
        classes = {k: v for k, v in runpy.run_path(str(path)).items() if isinstance(v, type)}
        if class_name not in classes:
            hint = did_you_mean(class_name, classes)
            raise UsageError(f"{file} has no class {class_name}.{hint}")
        return classes[class_name]()

    return _checked(make, location)


def from_instance(format: object) -> Format:
    """Check a format that was made in this process."""
    if isinstance(format, type):
        raise UsageError(f"Give an instance of the format, {format.__name__}(), and not its class.")
    return _checked(lambda: format, type(format).__name__)


def _checked(make: Callable[[], object], origin: str, name: str | None = None) -> Format:
    """Make a format, name it, and refuse it if `_problem` finds one."""
    refusal = f"The format {origin} cannot be used"
    try:
        format = make()
        if not isinstance(format, Format):
            raise UsageError(f"{refusal}: it is no subclass of numerologic.Format.")
        # `ScientificNotation` is called `scientific-notation`, unless it has a name.
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", type(format).__name__.strip("_"))
        # Not by assignment, which a frozen dataclass or a property `name` would refuse.
        vars(format)["name"] = name or getattr(format, "name", words.lower())
        if problem := _problem(format):
            raise UsageError(f"{refusal}: {problem}.")
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # Anything can go wrong in a user's code.
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise UsageError(f"{refusal}: it raised {cause}.") from error
    return format


def _problem(format: Format) -> str | None:
    """Say what is wrong with a format, or return None if it is fit for use."""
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
    if fingerprint(format) != fingerprint(format):
        return "it does not write the same text in the same way every time"
    return None
