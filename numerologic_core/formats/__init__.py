"""Number formats, by name."""

from functools import cache
from pathlib import Path
from typing import TypeGuard

from numerologic_core.errors import UsageError, unknown
from numerologic_core.formats import own
from numerologic_core.formats.base import DIGITS, NUMBER, Cut, Format, Marker, Piece, fingerprint
from numerologic_core.formats.control import PREFIX, Control
from numerologic_core.formats.counted import (
    END,
    MIDDLE,
    START,
    Counted,
    CountToken,
    Grouped,
    OneSide,
)
from numerologic_core.formats.digits import DigitGroups, Plain, Reversed
from numerologic_core.formats.fillers import RandomWhitespace, Whitespace
from numerologic_core.options import option
from numerologic_core.user_code import is_location

__all__ = ["DIGITS", "NUMBER", "Cut", "Format", "Marker", "Piece", "Plain", "fingerprint"]

_BRACES = Counted("braces", "The count, in ordinary characters.", "{", ":", "}")
FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        Plain(),
        Counted("numerologic", "The digit count first, between markers.", START, MIDDLE, END),
        _BRACES,
        Counted("prefix-only", "numerologic without its end marker.", START, MIDDLE, ""),
        CountToken(),
        Grouped("grouped", "numerologic, counting across thousands commas.", START, MIDDLE, END),
        Whitespace(),
        RandomWhitespace(),
        DigitGroups("digits", "A token for each digit, whatever the tokenizer.", 1),
        DigitGroups("triples", "Cut into threes, away from the point.", 3),
        Reversed(),
        OneSide(_BRACES, "operands"),
        OneSide(_BRACES, "result"),
    )
}

# The formats that this process has been given as instances or as `file.py:Class`, by name.
_given: dict[str, Format] = {}
_locations: dict[str, str | None] = {}


def control_name(format: str) -> str:
    """Return the name of the filler control that takes as many ids as the named format."""
    return PREFIX + format


def controlled_format(name: str) -> str | None:
    """Return the name of the format that a control stands beside, or None if it is no control.

    This looks only at the name, and loads no code.
    """
    if name in (Whitespace.name, RandomWhitespace.name):
        return "numerologic"
    if name.startswith(PREFIX):
        return name.removeprefix(PREFIX) or None
    return None


def lacks_markers(name: str | None) -> bool:
    """Say whether a format is built in and adds no token. Of any other, no code is loaded."""
    return name in FORMATS and not FORMATS[name].markers


def given_locations() -> dict[str, str | None]:
    """Return the absolute `file.py:Class` of each format given to this process, by name.

    A format that was given as an instance has None.
    """
    return {name: _locations.get(name) for name in _given}


def is_name(format: object) -> TypeGuard[str]:
    """Say whether a user gave a format by its name, and not as an instance or `file.py:Class`."""
    return isinstance(format, str) and not is_location(format)


def format_name(format: str | Format) -> str:
    """Return the name of a format that a user gives as a name, an instance or `file.py:Class`.

    From then on, this process knows the last two by their name, in place of an earlier or an
    installed format of that name. Only a user's own words may come here, since a file is run: a
    name that is stored in a folder goes to `stored_format`.
    """
    if is_name(format):
        return get_format(format).name
    if isinstance(format, Control):
        return control_name(format_name(format.origin))
    if (FORMATS | _given).get(getattr(format, "name", "")) is format:
        return format.name
    made = own.from_file(format) if isinstance(format, str) else own.from_instance(format)
    if made.name in FORMATS:
        raise UsageError(
            f"The format {type(made).__name__} cannot be called {made.name}, which is a built-in "
            'format. Give its class a name of its own, as with name = "mine".'
        )
    if made.name.startswith(PREFIX):
        raise UsageError(
            f"The format {type(made).__name__} cannot be called {made.name}, since a name that "
            f"begins with {PREFIX} means the filler control of another format. Rename it."
        )
    _given[made.name] = made
    _locations[made.name] = None
    if isinstance(format, str):
        file, _, class_name = format.rpartition(":")
        _locations[made.name] = f"{Path(file).expanduser().absolute()}:{class_name}"
    return made.name


def is_unpackaged(name: str) -> bool:
    """Say whether only this process knows a format, so that a remote worker would not find it."""
    return name.removeprefix(PREFIX) in _given


def own_format_names() -> list[str]:
    """Return the names of the user's formats: those given to this process, and installed ones."""
    return list({**_given, **own.installed()})


def get_format(name: str) -> Format:
    """Return the built-in, given or installed format of that name, or the control of one.

    No file is ever run.
    """
    if name.startswith(PREFIX):
        return _control_for(get_format(name.removeprefix(PREFIX)))
    if format := FORMATS.get(name) or _given.get(name):
        return format
    if name not in own.installed():
        raise unknown("number format", name, [*FORMATS, *own_format_names()])
    return own.from_entry_point(own.installed()[name])


def _control_for(format: Format) -> Control:
    if type(format) is Plain:
        raise UsageError("The format plain adds no tokens, so it has no control. It is its own.")
    if origin := controlled_format(format.name):
        raise UsageError(f"{format.name} is already a control, for {origin}, and so has none.")
    return Control(format)


def fingerprint_of(name: str) -> str:
    """Return the fingerprint of the format of that name, as it behaves now."""
    if name.removeprefix(PREFIX) in FORMATS:
        return _built_in_fingerprint(name)
    return fingerprint(get_format(name))  # A notebook may have changed it since the last call.


@cache
def _built_in_fingerprint(name: str) -> str:
    return fingerprint(get_format(name))


def stored_format(name: str, stored_fingerprint: str | None, folder: object) -> Format:
    """Return the format that a folder names, if it still does what it did for that folder.

    A folder of version 0.1.0 has no fingerprint.
    """
    origin = name.removeprefix(PREFIX)  # A control has no code but that of its format.
    if origin not in FORMATS and origin not in own_format_names():
        control = "" if origin == name else "the control for "
        given = f" The formats that you gave are called: {', '.join(_given)}." if _given else ""
        raise UsageError(
            f"{folder} is in {control}the number format {origin!r}, which is neither built in nor "
            f"installed. Give its code with {option('own_format', 'file.py:Class')}.{given}"
        )
    format = get_format(name)
    if stored_fingerprint not in (None, fingerprint_of(name)):
        raise UsageError(
            f"The format {origin} has been edited: it no longer writes numbers as it did for "
            f"{folder}. Restore the old code, or give the new one another name and build again."
        )
    return format


def encode(text: str, format: str | Format = "numerologic") -> str:
    """Rewrite every number in `text`: `42` becomes `<sn>2<mn>42<en>`."""
    return get_format(format_name(format)).encode(text)


def decode(text: str, format: str | Format = "numerologic") -> str:
    """Turn the numbers that `encode` rewrote back into their source."""
    return get_format(format_name(format)).decode(text)
