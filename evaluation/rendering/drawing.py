"""What all plots share: the style, the legend, and saving the same bytes every time."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

# The widths in inches of an ACL paper's column (7.7 cm) and of its page's text (16 cm).
COLUMN_INCHES, PAGE_INCHES = 7.7 / 2.54, 16 / 2.54
SMALL_TEXT = 7.5  # In points. A paper's figures need at least 7.
_DPI = 160
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A name with dollars in it is still a name.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "numerologic",
}
# Without dates, the same scores give the same bytes.
_METADATA: dict[str, Any] = {"png": None, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


def with_legend(
    figure: Figure, handles: dict[str, Any], *, size: float = 9, grow: bool = False
) -> Figure:
    """Put one legend of `size` points below all panels, and return the figure.

    With `grow`, the figure gets taller by the legend's height, so that the panels keep theirs.
    """
    # A character is about 0.53 of the size wide, and each entry's line and gap take 8 of them.
    across = int(72 * figure.get_figwidth() / (0.53 * size))
    longest = max((len(line) for label in handles for line in label.split("\n")), default=0)
    columns = max(1, min(len(handles), 4, across // (8 + longest)))
    figure.legend(
        [*handles.values()], [*handles], loc="outside lower center", ncols=columns, fontsize=size
    )
    if grow:
        lines = math.ceil(sum(label.count("\n") + 1 for label in handles) / columns)
        figure.set_figheight(figure.get_figheight() + (1.6 * lines + 1) * size / 72)
    return figure


def count_axis(axes: Axes, label: str) -> None:
    """Make the x axis one of large counts: from zero, with a few ticks such as `2M`."""
    axes.set(xlabel=label, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def images(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """Draw a figure, and return it as PNG, PDF and SVG. The user's matplotlibrc plays no part."""
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        with matplotlib.rc_context({"figure.constrained_layout.use": True}):
            figure = draw()
        figure.set_dpi(_DPI)
        # Lay it out once, since a figure that keeps its engine is drawn twice for each file.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        for extension, metadata in _METADATA.items():
            out = io.BytesIO()
            figure.savefig(out, format=extension, dpi=_DPI, metadata=metadata)
            files[extension] = out.getvalue()
    return files
