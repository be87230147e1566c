"""A document as one HTML page that needs no network, and can run no script but its own."""

import base64
import hashlib
from importlib import resources

import jinja2

from evaluation.rendering.cells import Cell
from evaluation.rendering.document import Document, Listing, Paragraph, Plot, Table
from numerologic_core.console import printable


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def render(document: Document) -> str:
    """Return the page, with its style, script and plots inside it."""
    template, style, script = (
        resources.files(__package__).joinpath(f"page.{extension}").read_text(encoding="utf-8")
        for extension in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = _base64
    environment.globals["is_a"] = isinstance
    environment.globals |= {kind.__name__: kind for kind in (Cell, Listing, Paragraph, Plot, Table)}
    comparisons = dict.fromkeys(block.comparison for block in document.blocks if block.comparison)
    script_hash = _base64(hashlib.sha256(script.encode()).digest())
    page = environment.from_string(template)
    parts = {"style": style, "script": script, "hash": script_hash}
    return printable(page.render(document=document, comparisons=list(comparisons), **parts))
