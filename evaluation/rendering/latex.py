"""A table as LaTeX, in which any text stays text."""

import re
import unicodedata
from collections.abc import Sequence

from evaluation.rendering.cells import MISSING, Cell
from evaluation.rendering.document import Document, Table

_LATEX = {
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    # At the start of a row, the line break before would take these as its own arguments.
    **{mark: f"{{{mark}}}" for mark in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "²": r"\textsuperscript{2}",
}
# Grave, acute, circumflex, tilde, macron, breve, dot, diaeresis, ring, caron and cedilla.
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327")


def _latex_character(character: str) -> str:
    if character in _LATEX or (character.isascii() and character.isprintable()):
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    accented = 0xC0 <= ord(character) < 0x180 and parts[0].isascii() and set(parts[1:]) <= _ACCENTS
    if accented or character in "ßæÆøØ":
        return character
    return f"{{[}}U+{ord(character):04X}{{]}}"  # pdflatex would stop at it.


def escape(text: str) -> str:
    """Return LaTeX that shows `text` as it is. A `Cell` is set as mathematics."""
    if text is MISSING:
        return "--"
    if isinstance(text, Cell):
        return "$" + re.sub(r",(?=\d)", "{,}", text).replace("<", "{<}") + "$"
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Or pairs would join into dashes or quotes.


def render(table: Table) -> str:
    """Return a float that needs only the booktabs package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    size = r"\scriptsize" if len(table.rows) > 40 else r"\footnotesize"
    lines = [
        r"\begin{table}[htbp]",
        rf"\centering{size}\setlength{{\tabcolsep}}{{3pt}}",
        rf"\caption{{{escape(f'{table.title}. {table.note}'.strip())}}}",
        rf"\label{{tab:{table.key}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
    ]
    for index, row in enumerate(table.rows):
        if table.starts_group(index):
            lines.append(r"\midrule")
        lines.append(line(row))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def files(document: Document) -> dict[str, str]:
    """Return a document's LaTeX files by their paths."""
    tables = (block for block in document.blocks if isinstance(block, Table))
    return {f"latex/{table.key}.tex": render(table) for table in tables}
