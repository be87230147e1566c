"""Users' own formats: an instance, a class in a file, or a package's entry point."""

import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from numerologic_core import user_code
from numerologic_core.formats.base import SAMPLES, Cut, Format, Marker, fingerprint, symbols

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
    origin = f"{point.name} ({point.value})"
    with user_code.trying("format", origin):
        return _checked(point.load()(), origin, point.name)


def from_file(location: str) -> Format:
    """Run the file of `file.py:Class`, and check an instance of the class."""
    format = user_code.instance_from_file(location, "format", "formats.py:Scientific")
    return _checked(format, location)


def from_instance(format: object) -> Format:
    """Check a format that was made in this process."""
    user_code.refuse_class(format, "format")
    return _checked(format, type(format).__name__)


def _checked(format: object, origin: str, name: str | None = None) -> Format:
    """Name a format, and refuse it if `_problem` finds one."""
    if not isinstance(format, Format):
        raise user_code.unusable("format", origin, "it is no subclass of numerologic.Format")
    with user_code.trying("format", origin):
        # Not by assignment, which a frozen dataclass or a property `name` would refuse.
        vars(format)["name"] = name or user_code.name_of(format)
        if problem := _problem(format):
            raise user_code.unusable("format", origin, problem)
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
    return _grammar_problem(format)


def _grammar_problem(format: Format) -> str | None:
    """Name a sample text that the format writes and its grammar forbids, if there is one."""
    if (grammar := format.text_grammar()) is None:
        return None
    for text in (*_NUMBERS, *SAMPLES, _TEXT):
        if not grammar.admits(symbols([piece for span, _ in format.spans(text) for piece in span])):
            return f"it writes {text!r} as {format.encode(text)!r}, which its grammar forbids"
    return None
