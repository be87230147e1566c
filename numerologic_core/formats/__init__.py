"""Number formats, by name."""

from numerologic_core.errors import UsageError, unknown
from numerologic_core.formats.base import DIGITS, NUMBER, Cut, Format, Marker, Piece, Plain
from numerologic_core.formats.counted import (
    END,
    MIDDLE,
    START,
    Counted,
    CountToken,
    Grouped,
    OneSide,
)
from numerologic_core.formats.digits import Chunks, Reversed
from numerologic_core.formats.fillers import RandomWhitespace, Whitespace
from numerologic_core.formats.fingerprint import fingerprint
from numerologic_core.options import option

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
        Chunks("digits", "A token for each digit, whatever the tokenizer.", 1),
        Chunks("triples", "Cut into threes, away from the point.", 3),
        Reversed(),
        OneSide(_BRACES, "operands"),
        OneSide(_BRACES, "result"),
    )
}

# The formats that this process has been given as instances or as `file.py:Class`, by name.
_given: dict[str, Format] = {}


def format_name(format: str | Format) -> str:
    """Return the name of a format that a user gives as a name, an instance or `file.py:Class`.

    From then on, this process knows the last two by their name. Only a user's own words may come
    here, since a file is run: a name that is stored in a folder goes to `stored_format`.
    """
    if isinstance(format, str) and ":" not in format and not format.endswith(".py"):
        return get_format(format).name
    if isinstance(format, Format) and format in FORMATS.values():
        return format.name
    from numerologic_core.formats import own

    made = own.from_file(format) if isinstance(format, str) else own.from_instance(format)
    if made.name in FORMATS:
        raise UsageError(f"{made.name} is a built-in format. Give yours another `name`.")
    _given[made.name] = made
    return made.name


def is_unpackaged(name: str) -> bool:
    """Say whether only this process knows a format, so that a remote worker would not find it."""
    return name in _given


def own_format_names() -> list[str]:
    """Return the names of the user's formats: those given to this process, and installed ones."""
    from numerologic_core.formats import own  # Only now: it reads every package's metadata.

    return list({**_given, **own.installed()})


def get_format(name: str) -> Format:
    """Return the built-in, given or installed format of that name. No file is ever run."""
    if format := FORMATS.get(name) or _given.get(name):
        return format
    from numerologic_core.formats import own

    if name not in own.installed():
        raise unknown("number format", name, [*FORMATS, *own_format_names()])
    return own.from_entry_point(own.installed()[name])


def stored_format(name: str, stored_fingerprint: str | None, folder: object) -> Format:
    """Return the format that a folder names, if it still does what it did for that folder.

    A folder of version 1 has no fingerprint.
    """
    if name not in FORMATS and name not in own_format_names():
        raise UsageError(
            f"{folder} is in the number format {name!r}, which is neither built in nor installed. "
            f"Give its code with {option('own_format', 'file.py:Class')}."
        )
    format = get_format(name)
    if stored_fingerprint not in (None, fingerprint(format)):
        raise UsageError(
            f"The format {name} has been edited: it no longer writes numbers as it did for "
            f"{folder}. Restore the old code, or give the new one another name and build again."
        )
    return format


def encode(text: str, format: str | Format = "numerologic") -> str:
    """Rewrite every number in `text`: `42` becomes `<sn>2<mn>42<en>`."""
    return get_format(format_name(format)).encode(text)


def decode(text: str, format: str | Format = "numerologic") -> str:
    """Undo `encode`."""
    return get_format(format_name(format)).decode(text)
