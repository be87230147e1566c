"""A document in the terminal: detail first, so that the verdict is what stays on the screen."""

import re
import shutil
import textwrap

from evaluation.rendering.document import Document, Table
from numerologic_core.console import note, print_table, printable


def _say(text: str, prefix: str = "", end: str = "\n") -> None:
    width = min(max(shutil.get_terminal_size().columns, 40), 100)
    wrapper = textwrap.TextWrapper(width, prefix, " " * len(prefix), break_on_hyphens=False)
    # A line never ends inside "p = 0.04": textwrap does not break at a no-break space.
    glued = re.sub(" ([=<]) ", "\xa0\\1\xa0", printable(text))
    print(wrapper.fill(glued).replace("\xa0", " "), end=end, flush=True)


def show_table(table: Table) -> None:
    """Print one table and its note."""
    print_table(table.title, table.header, table.rows)
    if table.note:
        _say(table.note, end="\n\n")


def show(document: Document) -> None:
    """Print a document's summary and verdict, and tell on standard error where its page is."""
    for block in (document.subtitle, *document.summary):
        if isinstance(block, Table):
            show_table(block)
        else:
            _say(block, end="\n\n")
    for text in document.notes:
        _say(text, "- ")
    if document.notes:
        print()
    if document.verdict:
        _say(document.verdict, "Verdict: ")
    for finding in document.findings:
        _say(finding, "- ")
    note(f"\nAll tables and plots: {document.location}/{document.stem}.html")
