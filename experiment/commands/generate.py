"""`generate`."""

import itertools
import sys
from typing import Annotated

import typer


def generate(
    run: Annotated[str, typer.Argument(help="A run, milestone, export or untouched model.")],
    prompt: Annotated[str, typer.Argument(help="Ordinary text. Put -- before one like -12.")],
    max_new_tokens: Annotated[
        int | None,
        typer.Option(metavar="N", help="Markers and counts too. [default: 64, or what fits]"),
    ] = None,
    temperature: Annotated[float, typer.Option(metavar="T", help="0 is greedy.")] = 0,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the sampling.")] = 0,
    constrain: Annotated[
        bool, typer.Option("--constrain", help="Permit only well-formed, rightly counted numbers.")
    ] = False,
    raw: Annotated[
        bool, typer.Option("--raw", help="Show what the model wrote, with markers and counts.")
    ] = False,
    dtype: Annotated[
        str | None, typer.Option(help="float32, bfloat16 or float16. [default: as in evaluate]")
    ] = None,
) -> None:
    """Continue a prompt, in ordinary text, with a model of any number format."""
    import numerologic
    from numerologic.console import note, printable
    from numerologic.formats import get_format
    from numerologic.formats.counted import OneSide
    from numerologic.generation import check_options, readable_pieces

    check_options(prompt, max_new_tokens, temperature, seed)
    model = numerologic.load(run, dtype=dtype)
    format = get_format(model.format)

    written, kept = itertools.tee(
        model.stream(
            prompt,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            seed=seed,
            constrain=constrain,
            raw=True,
        )
    )
    for piece in written if raw else readable_pieces(format, written):
        print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    print()
    tally = format.audit("".join(kept))
    if tally["malformed"] or tally["miscounted"]:
        note(
            f"Numbers written: {tally.total()}, of which {tally['malformed']} malformed and "
            f"{tally['miscounted']} miscounted."
            + " --constrain prevents both."
            * (not isinstance(format, OneSide))
        )
