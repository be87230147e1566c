"""Turning results into terminal text, Markdown, HTML, LaTeX and CSV. It knows no experiment."""

from evaluation.rendering.cells import Cell
from evaluation.rendering.document import CsvFile, Document, Paragraph, Plot, Section, Table

__all__ = ["Cell", "CsvFile", "Document", "Paragraph", "Plot", "Section", "Table"]
