"""A document as Markdown, in which any text stays text."""

import re
from collections.abc import Iterator

from evaluation.rendering.cells import Cell
from evaluation.rendering.document import Document, Listing, Plot, Table
from numerologic_core.console import printable

# Marks that mean something anywhere; those that begin a block; and what GitHub makes a link of.
_MARKS = re.compile(r"[\\`*_\[\]<>|&~$@#]|^[-+=]|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)


def escape(text: str) -> str:
    """Return Markdown that shows `text` as it is, on one line."""
    if isinstance(text, Cell):
        return text
    escaped = _MARKS.sub(r"\\\g<0>", printable(text).replace("\n", " "))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def _paragraphs(block: str | Table | Plot) -> Iterator[str]:
    if isinstance(block, Table):
        header, *rows = (f"| {' | '.join(map(escape, r))} |" for r in (block.header, *block.rows))
        yield f"### {escape(block.title)}"
        yield "\n".join([header, f"|:--|{'--:|' * (len(block.header) - 1)}", *rows])
        yield escape(block.note)
    elif isinstance(block, Plot):
        yield f"![{block.key}](plots/{block.key}.png)\n\n{escape(block.caption)}"
    else:
        yield escape(block)


def render(document: Document) -> str:
    """Return the document without its listings. It links to the plots' PNG files."""
    paragraphs = [f"# {escape(document.title)}", escape(document.subtitle)]
    if document.verdict:
        paragraphs.append(f"**Verdict.** {escape(document.verdict)}")
    paragraphs += map(escape, document.findings)
    notes = [f"- {escape(note)}" for note in (*document.notes, document.legend) if note]
    paragraphs.append("\n".join(notes))
    for section in document.sections:
        if blocks := [block for block in section.blocks if not isinstance(block, Listing)]:
            paragraphs.append(f"## {escape(section.title)}")
            paragraphs += (text for block in blocks for text in _paragraphs(block))
    return "\n\n".join(filter(None, paragraphs)) + "\n"
