"""Turning results into terminal text, Markdown, HTML, LaTeX and CSV. It knows no experiment."""
