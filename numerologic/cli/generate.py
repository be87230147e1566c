"""`generate`."""

import itertools
import sys
from typing import Annotated

from numerologic.cli.options import (
    DeviceOrAll,
    Dtype,
    FourBit,
    Model,
    argument,
    count,
    flag,
    option,
)


def generate(
    run: Model,
    prompt: Annotated[str, argument("PROMPT", "Ordinary text. Put -- before one like -12.")],
    max_new_tokens: Annotated[
        str | None,
        option("N", "The most tokens to write, markers and counts too.", "64, or what fits"),
    ] = None,
    temperature: Annotated[float, option("T", "Of the sampling; 0 is greedy.")] = 0,
    seed: Annotated[int, option("N", "Seeds the sampling.")] = 0,
    constrain: Annotated[
        bool, flag("--constrain", "Permit only well-formed, rightly counted numbers.")
    ] = False,
    raw: Annotated[
        bool, flag("--raw", "Show what the model wrote, with markers and counts.")
    ] = False,
    dtype: Dtype = None,
    four_bit: FourBit = False,
    device: DeviceOrAll = None,
) -> None:
    """Continue a prompt in ordinary text, whatever the format."""
    import numerologic
    from numerologic_core.console import note, printable
    from numerologic_core.formats import get_format
    from numerologic_core.formats.counted import OneSide
    from numerologic_core.modeling.generation import check_options, readable_pieces

    limit = count("--max-new-tokens", max_new_tokens)
    check_options(prompt, limit, temperature, seed)
    model = numerologic.load(run, device=device, dtype=dtype, four_bit=four_bit)
    format = get_format(model.format)

    written, kept = itertools.tee(
        model.stream(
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
        remedy = "" if isinstance(format, OneSide) else " --constrain prevents both."
        note(
            f"Numbers written: {tally.total()}, of which {tally['malformed']} malformed and "
            f"{tally['miscounted']} miscounted.{remedy}"
        )
