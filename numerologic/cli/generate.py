"""`generate`."""

import itertools
import sys
from typing import Any

import click

from numerologic.cli import options


@options.command("numerologic_core.settings:ModelSettings")
@options.model()
@click.argument("prompt", help="Ordinary text. Put -- before one like -12.")
@click.option(
    "--max-new-tokens",
    metavar="N",
    help="The most tokens to write, markers and counts too.  [default: 64, or what fits]",
)
@click.option("--temperature", metavar="T", default=0.0, help="Of the sampling; 0 is greedy.")
@click.option("--seed", metavar="N", default=0, help="Seeds the sampling.")
@click.option("--constrain", is_flag=True, help="Permit only well-formed, rightly counted numbers.")
@click.option("--raw", is_flag=True, help="Show what the model wrote, with markers and counts.")
@options.own_format
def generate(
    model: str,
    prompt: str,
    max_new_tokens: str | None,
    temperature: float,
    seed: int,
    constrain: bool,
    raw: bool,
    **loading: Any,
) -> None:
    """Continue a prompt in ordinary text, whatever the format."""
    from numerologic import api
    from numerologic_core.console import note, printable
    from numerologic_core.formats import get_format
    from numerologic_core.modeling.generation import check_options
    from numerologic_core.modeling.reading import readable_pieces

    limit = options.count("max_new_tokens", max_new_tokens)
    check_options(prompt, limit, temperature, seed)
    loaded = api.load(model, **loading)
    format = get_format(loaded.format)

    written, kept = itertools.tee(
        loaded.stream(
            prompt,
            max_new_tokens=limit,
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
            f"{tally['miscounted']} miscounted. --constrain prevents both."
        )
