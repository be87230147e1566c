"""`encode`, `decode` and `formats`."""

import sys
from collections.abc import Callable

import click

from numerologic.cli.options import command, own_format
from numerologic_core.errors import UsageError
from numerologic_core.formats import FORMATS, Cut, control_name, format_name, get_format

_text = click.argument("text", required=False, help="Without it, standard input is filtered.")
_format = click.option(
    "--format",
    metavar="FORMAT",
    default="numerologic",
    show_default=True,
    help="The number format, by a name that `numerologic formats` lists or as file.py:Class.",
)
_EXAMPLE = "1,234+5678=0.5"


def _filter(convert: Callable[[str], str], text: str | None) -> None:
    # As bytes, so that line ends and anything that is not UTF-8 pass through unchanged.
    lines = sys.stdin.buffer if text is None else [text.encode(errors="surrogateescape") + b"\n"]
    for line in lines:
        converted = convert(line.decode(errors="surrogateescape"))
        sys.stdout.buffer.write(converted.encode(errors="surrogateescape"))


@command(takes_text=True)
@_text
@_format
@own_format
def encode(text: str | None, format: str) -> None:
    """Rewrite the numbers in a text."""
    _filter(get_format(format_name(format)).encode, text)


@command(takes_text=True)
@_text
@_format
@own_format
def decode(text: str | None, format: str) -> None:
    """Turn rewritten text back into its source."""
    _filter(get_format(format_name(format)).decode, text)


@command()
def formats() -> None:
    """List the number formats, each with an example."""
    from numerologic_core.console import note, printable
    from numerologic_core.formats.own import installed

    print(f"How each format writes {_EXAMPLE}, with | for a forced token boundary:")
    for name in {**FORMATS, **installed()}:
        try:
            format = get_format(name)
        except UsageError as error:
            note(f"\n{error}")
            continue
        example = "".join(
            "|" if isinstance(piece, Cut) else getattr(piece, "text", str(piece))
            for pieces, _ in format.spans(_EXAMPLE)
            for piece in pieces
        )
        heading = f"{name}: {format.summary}" if format.summary else name
        print(printable(f"\n{heading}\n  {example}"))
    print(f"\n{control_name('NAME')}: A filler in place of each token that the format NAME adds.")
    for name in sorted(FORMATS.keys() & installed().keys()):
        note(f"\n{installed()[name].value} is not used: the name {name} is taken. Rename it.")
