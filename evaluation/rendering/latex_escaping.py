"""Text as LaTeX, in which any text stays text."""

import re
import unicodedata

from evaluation.rendering.cells import MISSING, Cell

# The LaTeX of each sign, which needs no package, and the most ems that it takes in Times or
# Computer Modern.
SIGNS = {
    "\\": (r"\textbackslash{}", 0.52),
    "~": (r"\textasciitilde{}", 0.62),
    "^": (r"\textasciicircum{}", 0.62),
    "<": (r"\textless{}", 0.794),
    ">": (r"\textgreater{}", 0.794),
    "|": (r"\textbar{}", 0.3),
    '"': (r"\texttt{\char34}", 0.6),
    "`": (r"\textasciigrave{}", 0.5),
    "_": (r"\_", 0.78),
    "{": (r"\{", 0.52),
    "}": (r"\}", 0.52),
    "²": (r"\textsuperscript{2}", 0.55),
    "±": (r"$\pm$", 0.794),
    "−": ("$-$", 0.794),
    "×": (r"$\times$", 0.794),
    "≥": (r"$\geq$", 0.794),
    "≤": (r"$\leq$", 0.794),
    "≈": (r"$\approx$", 0.794),
    "→": (r"$\rightarrow$", 1.02),
    "·": (r"$\cdot$", 0.3),
    "†": (r"$\dagger$", 0.46),
    "‡": (r"$\ddagger$", 0.46),
    "α": (r"$\alpha$", 0.67),
    "β": (r"$\beta$", 0.64),
    "…": (r"\dots{}", 1.5),
    "–": (r"{\textendash}", 0.5),
    "—": (r"{\textemdash}", 1.02),
    "‘": (r"{\textquoteleft}", 0.34),
    "’": (r"{\textquoteright}", 0.34),
    "“": (r"{\textquotedblleft}", 0.52),
    "”": (r"{\textquotedblright}", 0.5),
}
_LATEX = {
    **{mark: f"\\{mark}" for mark in "#$%&"},
    # At the start of a row, the line break before would take these as its own arguments.
    **{mark: f"{{{mark}}}" for mark in "[]*"},
    **{sign: source for sign, (source, _) in SIGNS.items()},
}
# In a number, a plus matches the minus.
_IN_NUMBERS = str.maketrans(_LATEX | {"+": "$+$", "<": "$<$"})
# Grave, acute, circumflex, tilde, macron, breve, dot, diaeresis, ring, caron and cedilla.
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327")


def _shown_character(character: str) -> str:
    if character in SIGNS or (character.isascii() and character.isprintable()):
        return character
    parts = unicodedata.normalize("NFD", character)
    accented = 0xC0 <= ord(character) < 0x180 and parts[0].isascii() and set(parts[1:]) <= _ACCENTS
    if accented or character in "ßæÆøØ":
        return character
    return f"[U+{ord(character):04X}]"  # pdflatex would stop at it.


def shown(text: str) -> str:
    """Return the characters that will be seen, of which pdflatex can set every one.

    Any other becomes its code, such as `[U+6771]`. A `Cell` gets a true minus and keeps its lines.
    """
    if text is MISSING:
        return "–"
    if isinstance(text, Cell):
        return text.replace("-", "−").replace(" ± ", "±")
    if text.isascii() and text.isprintable():
        return text
    return "".join(map(_shown_character, unicodedata.normalize("NFC", text)))


def escape(text: str) -> str:
    """Return LaTeX that shows `text` as it is. A `Cell` has the text's own upright figures."""
    if text is MISSING:
        return "--"
    if isinstance(text, Cell):
        return shown(text).translate(_IN_NUMBERS)
    escaped = "".join(_LATEX.get(character, character) for character in shown(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Or pairs would join into dashes or quotes.
