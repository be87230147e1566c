"""`encode`, `decode` and `formats`."""

import sys
from collections.abc import Callable
from typing import Annotated

from numerologic.cli.options import argument, option
from numerologic_core.errors import UsageError
from numerologic_core.formats import FORMATS, Cut, get_format

Text = Annotated[str | None, argument("TEXT", "Without it, standard input is filtered.")]
FormatName = Annotated[
    str, option("FORMAT", "The number format. `numerologic formats` lists them.")
]
_EXAMPLE = "1,234+5678=0.5"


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
        print(printable(f"\n{name}{': ' * bool(format.summary)}{format.summary}\n  {example}"))
    for name in sorted(FORMATS.keys() & installed().keys()):
        note(f"\n{installed()[name].value} is not used: the name {name} is taken. Rename it.")
