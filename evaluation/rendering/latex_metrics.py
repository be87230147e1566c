"""How wide LaTeX will set a text, and where its lines may break.

Lengths are in TeX's points. Each is an upper bound for both Times, which ACL papers use, and
Computer Modern, which is LaTeX's default.
"""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from evaluation.rendering.latex_escaping import SIGNS, escape, shown

# Computer Modern has a wider design for each small size. A character that is w ems wide at
# 10 pt is at most `slope * w + extra` ems wide there.
_DESIGNS = {7: (1.105, 0.017), 8: (1.0625, 0.0), 9: (1.028, 0.0), 11: (1.0, 0.0)}
# A word may break after a separator, but not within `0.25`, `2e-4` or the dashes of `--flag`.
_SEPARATORS = re.compile(
    r"""(?<=[^-/][/_=|>\]])(?![/,.;)])  # In a path or a setting, or after a marker.
    | (?<=\w[-.,:])(?=[^\W\d])  # Before a letter.
    | (?<=[^\We]-)(?=\d)  # In a name such as Llama-2.""",
    re.VERBOSE,
)


@cache
def _font_metrics() -> tuple[dict[str, float], dict[tuple[str, str], float]]:
    """Return in ems the width of each character, and the space that some pairs add."""
    import matplotlib  # It is slow to import.

    widths: dict[str, float] = {}
    kerns = {(mark, " "): 0.112 for mark in ".:?!"}  # TeX's wider space after a sentence.
    for font in ("ptmr8a", "cmr10"):
        afm = Path(matplotlib.get_data_path(), "fonts", "afm", f"{font}.afm").read_text("latin-1")
        characters = {}
        for code, units, name in re.findall(r"^C (\d+) ; WX ([\d.]+) ; N (\w+)", afm, re.M):
            if 32 < int(code) < 127:
                character = characters[name] = chr(int(code))
                widths[character] = max(widths.get(character, 0), float(units) / 1000)
        for left, right, units in re.findall(r"^KPX (\w+) (\w+) ([\d.]+)", afm, re.M):
            if left in characters and right in characters:
                pair = characters[left], characters[right]
                kerns[pair] = max(kerns.get(pair, 0), float(units) / 1000)
    return widths | {" ": 0.334} | {sign: ems for sign, (_, ems) in SIGNS.items()}, kerns


@lru_cache(maxsize=1 << 16)
def width(text: str, size: int) -> float:
    """Return the width of one line, as `shown` gives it, in a font of `size` points."""
    widths, kerns = _font_metrics()
    ems = sum(kerns.get(pair, 0) for pair in pairwise(text))
    for character in text:
        if character in widths:
            ems += widths[character]
        else:  # An accent may stand beside its letter, as in `ď`. None is wider than `Æ`.
            ems += widths.get(unicodedata.normalize("NFD", character)[0], 0.8) + 0.2
    slope, extra = _DESIGNS[size]
    return size * (slope * ems + extra * len(text))


def _pieces(word: str, size: int, limit: float) -> list[str]:
    """Cut a word that is wider than `limit` at its separators, or failing that anywhere."""
    if width(word, size) <= limit:
        return [word]
    pieces = []
    for part in _SEPARATORS.split(word):
        pieces.append("")
        for character in part:
            if pieces[-1] and width(pieces[-1] + character, size) > limit:
                pieces.append("")
            pieces[-1] += character
    return pieces


def wrap(text: str, size: int, limit: float) -> list[str]:
    """Break shown text into lines no wider than `limit`. Joined, they are the text again."""
    if width(text, size) <= limit:
        return [text]
    lines = [""]
    for word in text.split(" "):
        for piece in _pieces(word, size, limit):
            if piece and lines[-1].strip() and width(lines[-1] + piece, size) > limit:
                lines.append("")
            lines[-1] += piece
        lines[-1] += " "
    lines[-1] = lines[-1][:-1]
    return lines


@lru_cache(maxsize=1 << 12)
def narrowest(text: str, size: int, lines: int, most: float) -> float:
    """Return the least width at which shown text takes so many lines, or else `most`.

    Below `most`, words break only at their separators.
    """
    parts = (part for word in text.split(" ") for part in _SEPARATORS.split(word))
    whole = width(text, size)
    limit = max(whole / lines, *(width(part, size) for part in parts))
    while limit < most and len(wrap(text, size, limit)) > lines:
        limit += size / 2
    return min(limit, whole, most)


def breakable(text: str, size: int, limit: float) -> str:
    """Return LaTeX for running text, in which no word is wider than `limit` without a break."""

    def piece_source(piece: str) -> str:
        if piece.startswith("-"):  # Or a line might end on the dashes of an option.
            return rf"\mbox{{{escape(piece)}}}"
        return escape(piece)

    return " ".join(
        r"\allowbreak{}".join(map(piece_source, _pieces(word, size, limit)))
        for word in shown(text).split(" ")
    )
