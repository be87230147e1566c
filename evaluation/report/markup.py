"""Tables as Markdown and LaTeX. Whatever is not one of our figures is escaped."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from evaluation.report import wording
from evaluation.report.figures import MISSING, Figure
from evaluation.report.results import Results
from evaluation.report.tables import Section, Table

if TYPE_CHECKING:
    from evaluation.report.plots import Plot

TITLE = "NumeroLogic report"

# Marks that mean something anywhere; those that begin a block; and what GitHub makes a link of.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$@#]|^[-+=]|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)


def markdown_text(text: str) -> str:
    if isinstance(text, Figure):
        return text
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", _MARKDOWN.sub(r"\\\g<0>", text))


def markdown_table(table: Table) -> Iterator[str]:
    yield f"### {markdown_text(table.title)}\n"
    yield f"| {' | '.join(map(markdown_text, table.header))} |"
    yield f"|:--|{'--:|' * (len(table.header) - 1)}"
    for row in table.rows:
        yield f"| {' | '.join(map(markdown_text, row))} |"
    yield f"\n{markdown_text(table.note)}\n" if table.note else ""


def markdown(results: Results, sections: Sequence[Section], plots: Sequence["Plot"]) -> str:
    lines = [f"# {TITLE}\n", f"{markdown_text(wording.setting(results))}.\n"]
    lines += [f"**Verdict.** {markdown_text(results.verdict)}\n"]
    lines += [f"{markdown_text(finding)}\n" for finding in results.findings]
    lines += [f"- {markdown_text(note)}" for note in [*results.notes, wording.legend(results)]]
    lines += [""]
    for section in sections:
        lines.append(f"## {section.title}\n")
        for plot in plots:
            if plot.section == section.key:
                lines.append(f"![{markdown_text(plot.caption)}](plots/{plot.key}.png)\n")
        for table in section.tables:
            lines += markdown_table(table)
    return "\n".join(lines)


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
}
# Grave, acute, circumflex, tilde, macron, breve, dot, diaeresis, ring, caron and cedilla.
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327")


def _latex_character(character: str) -> str:
    if character.isascii() and character.isprintable():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    accented = 0xC0 <= ord(character) < 0x180 and parts[0].isascii() and set(parts[1:]) <= _ACCENTS
    if accented or character in "ßæÆøØ":
        return character
    return f"{{[}}U+{ord(character):04X}{{]}}"  # pdflatex would stop at it.


def latex_text(text: str) -> str:
    if text is MISSING:
        return "--"
    if isinstance(text, Figure):
        return "$" + re.sub(r",(?=\d)", "{,}", text).replace("<", "{<}") + "$"
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Or pairs would join into dashes or quotes.


def latex(table: Table) -> str:
    """A float that needs only the booktabs package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    size = r"\scriptsize" if len(table.rows) > 40 else r"\footnotesize"
    lines = [
        r"\begin{table}[htbp]",
        rf"\centering{size}\setlength{{\tabcolsep}}{{3pt}}",
        rf"\caption{{{latex_text(f'{table.title}. {table.note}'.strip())}}}",
        rf"\label{{tab:{table.key}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
    ]
    for place, row in enumerate(table.rows):
        lines += [r"\midrule"] * (place in table.rules) + [line(row)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
