"""A document's LaTeX files, which fit an ACL paper and need only booktabs and graphicx."""

from collections.abc import Iterator, Sequence

from evaluation.rendering.cells import Cell
from evaluation.rendering.document import Document, Paragraph, Plot, Table
from evaluation.rendering.latex_escaping import escape, shown
from evaluation.rendering.latex_layout import (
    BLOCK_SPACE,
    CM,
    LEADING,
    PAGE,
    Layout,
    Tabular,
    cell_width,
    difference_size,
    lay_out,
)
from evaluation.rendering.latex_metrics import breakable, wrap

# Captions and paragraphs have the paper's own font, which is taken to be at most this large.
_PROSE_SIZE, _PROSE_LEADING = 11, 13.6
_LONG_WORD = 120.0  # In points. With a longer one, a column's lines could not be justified.


def _prose(text: str) -> str:
    return breakable(text, _PROSE_SIZE, _LONG_WORD)


def _sentences(*parts: str) -> str:
    """Join the parts of a caption, each ended as a sentence."""
    stripped = filter(None, (part.strip() for part in parts))
    return " ".join(part if part.endswith((".", "?", "!")) else f"{part}." for part in stripped)


def _caption_height(caption: str, room: float) -> float:
    """Return the height of a caption and the space above it. Justified lines may be loose."""
    lines = wrap(f"Table 100: {shown(caption)}", _PROSE_SIZE, 0.95 * room)
    return (len(lines) + 1) * _PROSE_LEADING


def _font(size: int) -> str:
    return rf"\fontsize{{{size}}}{{{LEADING[size]}}}\selectfont"


def _stack(lines: Sequence[str], position: str, alignment: str) -> str:
    """Set lines one below another in a cell, level with its row at the top or at the bottom."""
    if len(lines) == 1:
        return lines[0]
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _cell(cell: str, size: int, limit: float, alignment: str) -> str:
    if isinstance(cell, Cell):
        score, *below = escape(cell).split("\n")
        smaller = [f"{_font(difference_size(size))} {line}" for line in below]
        return _stack([score, *smaller], "t", alignment)
    if cell_width(cell, size) <= limit:
        return escape(cell)
    ragged = r"\raggedright" if alignment == "l" else r"\raggedleft"
    text = breakable(cell.strip(), size, limit)
    return rf"\parbox[t]{{{limit:.1f}pt}}{{{ragged}\strut {text}\strut}}"


def _tabular(tabular: Tabular, room: float) -> Iterator[str]:
    alignments = ("l" * tabular.text_columns).ljust(len(tabular.widths), "r")
    if tabular.spread:
        environment = "tabular*"
        yield r"\setlength{\tabcolsep}{0pt}%"
        yield rf"\begin{{tabular*}}{{{room / CM:g}cm}}{{@{{\extracolsep{{\fill}}}}{alignments}}}"
    else:
        environment = "tabular"
        yield r"\setlength{\tabcolsep}{6pt}%"
        yield rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}"
    headings = (
        _stack([escape(line.strip()) for line in lines], "b", alignment)
        for lines, alignment in zip(tabular.header, alignments, strict=True)
    )
    yield from (r"\toprule", " & ".join(headings) + r" \\", r"\midrule")
    for index, row in enumerate(tabular.rows):
        if index and row.starts_group:
            yield r"\midrule"
        elif index and tabular.space:
            yield rf"\addlinespace[{tabular.space:g}pt]"
        columns = zip(row.cells, tabular.widths, alignments, strict=True)
        cells = (_cell(cell, tabular.size, limit, alignment) for cell, limit, alignment in columns)
        yield " & ".join(cells) + r" \\"
    yield from (r"\bottomrule", rf"\end{{{environment}}}%")


def _tabulars(tabulars: Sequence[Tabular], layout: Layout) -> str:
    """Return tabulars one below another, in a group that sets their font size."""
    between = f"\n\\par\\vspace{{{BLOCK_SPACE:g}pt}}\\noindent\n"
    body = between.join("\n".join(_tabular(tabular, layout.width)) for tabular in tabulars)
    return f"{{{_font(layout.size)}\\noindent\n{body}\n\\par}}\n"


def _float(kind: str, body: str, caption: str, label: str) -> str:
    """Return a float with its caption below, as ACL asks."""
    labelled = f"\\label{{{label}}}\n" if label else ""
    return (
        f"\\begin{{{kind}}}[tp]\n\\centering\n{body}"
        f"\\caption{{{_prose(caption)}}}\n{labelled}\\end{{{kind}}}\n"
    )


def _table_files(table: Table, subtitle: str) -> dict[str, str]:
    caption = _sentences(table.title, subtitle, table.note)
    continued = _sentences(f"{table.title} (continued)", subtitle, table.note)
    layout = lay_out(table, lambda room: _caption_height(continued, room))
    kind = "table*" if layout.width == PAGE else "table"
    first, *further = (_tabulars(tabulars, layout) for tabulars in layout.floats)
    floats = [_float(kind, first, caption, f"tab:{table.key}")]
    floats += [_float(kind, body, continued, "") for body in further]
    return {
        f"latex/{table.key}.tex": "\n".join(floats),
        f"latex/tabular/{table.key}.tex": "\n".join([first, *further]),
    }


def _figure_file(plot: Plot, kind: str, subtitle: str) -> dict[str, str]:
    body = f"\\includegraphics[width=\\linewidth]{{plots/{plot.key}.pdf}}\n"
    figure = _float(kind, body, _sentences(plot.caption, subtitle), f"fig:{plot.key}")
    return {f"latex/figure-{plot.key}.tex": figure}


def files(document: Document) -> dict[str, str]:
    """Return by path each table, each paragraph with a key, and the figures of the opening."""
    rendered: dict[str, str] = {}
    for block in document.blocks:
        if isinstance(block, Table):
            rendered |= _table_files(block, document.subtitle)
        elif isinstance(block, Paragraph) and block.key:
            rendered[f"latex/{block.key}.tex"] = _prose(block.text) + "\n"
    for plot in document.opening:
        if isinstance(plot, Plot):
            rendered |= _figure_file(plot, "figure*", document.subtitle)
            if plot.column:
                rendered |= _figure_file(plot.column, "figure", document.subtitle)
    return rendered
