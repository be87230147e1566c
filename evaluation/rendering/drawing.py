"""What all plots share: the style, the colours, and saving the same bytes every time."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"
OTHERS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9")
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
_KINDS: dict[str, Any] = {"png": None, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save inside this. The user's own matplotlib settings play no part."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def colours_of(names: Sequence[str]) -> dict[str, str]:
    """Grey for the first, which is the baseline."""
    return dict(zip(names, cycle([GREY, BLUE, ORANGE, *OTHERS]), strict=False))


def legend(figure: Figure, handles: dict[str, Any]) -> None:
    """One legend below all panels."""
    figure.legend(
        list(handles.values()),
        list(handles),
        loc="outside lower center",
        ncols=min(len(handles), 4),
    )


def saved(figure: Figure) -> dict[str, bytes]:
    """The figure as PNG, PDF and SVG, by extension."""
    files = {}
    for kind, metadata in _KINDS.items():
        out = io.BytesIO()
        figure.savefig(out, format=kind, dpi=160, metadata=metadata)
        files[kind] = out.getvalue()
        figure.set_layout_engine("none")  # Laying out is the slow part, and is done.
    return files
