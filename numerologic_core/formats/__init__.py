"""Number formats, by name."""

from numerologic_core.errors import unknown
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

__all__ = ["DIGITS", "NUMBER", "Cut", "Format", "Marker", "Piece", "Plain"]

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


def get_format(name: str) -> Format:
    """The format of that name: ours, or else one that an installed package registers."""
    if name in FORMATS:
        return FORMATS[name]
    from numerologic_core.formats import installed  # Only now: it reads every package's metadata.

    if name not in installed.registered():
        raise unknown("number format", name, {**FORMATS, **installed.registered()})
    return installed.load(installed.registered()[name])


def encode(text: str, format: str = "numerologic") -> str:
    """Rewrite every number in `text`: `42` becomes `<sn>2<mn>42<en>`."""
    return get_format(format).encode(text)


def decode(text: str, format: str = "numerologic") -> str:
    """Undo `encode`."""
    return get_format(format).decode(text)
