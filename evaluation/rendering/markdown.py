"""A document as Markdown, in which any text stays text."""

import html
import re
from collections.abc import Iterator

from evaluation.rendering.cells import Cell
from evaluation.rendering.document import Block, Document, Paragraph, Plot, Table
from numerologic_core.console import printable

# Marks that mean something anywhere; those that begin a block; and what GitHub makes a link of.
_MARKS = re.compile(r"[\\`*_\[\]<>|&~$@#]|^[-+=]|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)


def escape(text: str) -> str:
    """Return Markdown that shows `text` as it is, on one line."""
    if isinstance(text, Cell):
        return text.replace("\n", "<br>")
    escaped = _MARKS.sub(r"\\\g<0>", printable(text).replace("\n", " "))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def _paragraphs(block: Block) -> Iterator[str]:
    if isinstance(block, Table) and block.printed:
        header, *rows = (f"| {' | '.join(map(escape, r))} |" for r in (block.header, *block.rows))
        figures = len(block.header) - block.text_columns
        yield f"### {escape(block.title)}"
        yield "\n".join([header, f"|{':--|' * block.text_columns}{'--:|' * figures}", *rows])
        yield escape(block.note)
    elif isinstance(block, Plot):
        yield f"![{block.key}](plots/{block.key}.png)\n\n{escape(block.caption)}"
    elif isinstance(block, Paragraph):
        yield escape(block.text)


def render(document: Document) -> str:
    """Return the document without its listings. It links to the plots' PNG files."""
    paragraphs = [f"# {escape(document.title)}", escape(document.subtitle)]
    if document.verdict:
        paragraphs.append(f"**Verdict.** {escape(document.verdict)}")
    paragraphs += (text for block in document.opening for text in _paragraphs(block))
    paragraphs.append("\n".join(f"- {escape(note)}" for note in document.notes))
    paragraphs.append(escape(document.legend))
    for section in document.sections:
        if texts := [text for block in section.blocks for text in _paragraphs(block)]:
            paragraphs += [f"<details><summary>{html.escape(section.title)}</summary>", *texts]
            paragraphs.append("</details>")
    return "\n\n".join(filter(None, paragraphs)) + "\n"
