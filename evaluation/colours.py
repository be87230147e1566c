"""The colours of plots, with one for each arm in every kind of report."""

import zlib
from collections.abc import Iterable

GREY, BLUE, ORANGE = "#666666", "#0072b2", "#d55e00"
# Okabe and Ito's colours and then Paul Tol's, which were chosen for any colour vision.
PALETTE = (
    *(GREY, BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#663333", "#44aa99", "#aa4499", "#117733"),
)
_FORMATS = """untouched plain numerologic braces whitespace random-whitespace prefix-only
    count-token braces-operands braces-result grouped triples digits reversed"""
# Goat's arms, which never stand in one report with arms that are named by a format alone.
_CHAINS = "full none no-split no-expansion no-adding no-middle"
_FIXED = {
    **dict(zip(_FORMATS.split(), PALETTE, strict=True)),
    **dict(zip(_CHAINS.split(), PALETTE[1:], strict=False)),
    "tuned": BLUE,
    "0-shot": GREY,
}


def arm_colours(arms: Iterable[str]) -> dict[str, str]:
    """Return a colour for each arm of one report.

    A built-in arm's colour is fixed. Any other's follows from its name, and moves on to the next
    free one only if another arm of the report has it.
    """
    arms = sorted(arms)
    colours = {arm: _FIXED[arm] for arm in arms if arm in _FIXED}
    spare = PALETTE[3:]
    for arm in arms:
        start = zlib.crc32(ascii(arm).encode()) % len(spare)
        free = (each for each in spare[start:] + spare[:start] if each not in colours.values())
        colours.setdefault(arm, next(free, spare[start]))
    return colours
