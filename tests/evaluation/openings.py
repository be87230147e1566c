"""What the opening of an arithmetic, Goat or probe report must be like."""

import re

import pytest
from matplotlib.text import Text

from evaluation.rendering import Plot, Table, drawing, markdown
from evaluation.rendering.terminal import show


def printed(document, capsys, monkeypatch):
    """The terminal's summary, on a screen of 80 columns."""
    monkeypatch.setenv("COLUMNS", "80")
    capsys.readouterr()
    show(document)
    return "".join(capsys.readouterr())


def check_plot(plot, centimetres, arms):
    """It has this width, names all arms, and has no text under 7 points or off its edge."""
    figures = []
    drawing.images(lambda: figures.append(plot.draw()) or figures[0])
    (figure,) = figures
    assert 2.54 * figure.get_figwidth() == pytest.approx(centimetres)
    texts = [text for text in figure.findobj(Text) if text.get_text() and text.get_visible()]
    assert min(text.get_fontsize() for text in texts) >= 7
    assert {*arms} <= {text.get_text() for text in figure.legends[0].texts}
    left, bottom, right, top = figure.get_tightbbox().extents
    assert min(left, bottom, figure.get_figwidth() - right, figure.get_figheight() - top) > -0.01


def check_opening(document, arms):
    """One table and one plot hold all `arms`, and the report's words are plain."""
    table, plot = document.opening
    assert isinstance(table, Table) and isinstance(plot, Plot)
    assert (table.key, plot.key, plot.column.key) == ("main", "main", "main-column")
    assert [row[0] for row in table.rows][: len(arms)] == [*arms]
    check_plot(plot, 16, arms)
    check_plot(plot.column, 7.7, arms)
    assert len(re.findall(r"\.(?: |$)", document.verdict)) in (1, 2)
    assert not re.search(r"Holm|could have detected|Seeds|[a-z]\\_[a-z]", markdown.render(document))
