"""`encode` and `decode`."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from numerologic.formats import FORMATS, get_format

Text = Annotated[str | None, typer.Argument(help="Without it, standard input is filtered.")]
FormatName = Annotated[str, typer.Option(help=f"One of: {', '.join(FORMATS)}.")]


def _filter(convert: Callable[[str], str], text: str | None) -> None:
    # As bytes, so that line ends and anything that is not UTF-8 pass through unchanged.
    lines = sys.stdin.buffer if text is None else [text.encode(errors="surrogateescape") + b"\n"]
    for line in lines:
        converted = convert(line.decode(errors="surrogateescape"))
        sys.stdout.buffer.write(converted.encode(errors="surrogateescape"))


def encode(text: Text = None, format: FormatName = "numerologic") -> None:
    """Rewrite the numbers in a text."""
    _filter(get_format(format).encode, text)


def decode(text: Text = None, format: FormatName = "numerologic") -> None:
    """Turn rewritten text back into its source."""
    _filter(get_format(format).decode, text)
