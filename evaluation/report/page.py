"""report.html: one file that needs no network, and can run no script but its own."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from evaluation.report import wording
from evaluation.report.figures import Figure
from evaluation.report.flips import Flip
from evaluation.report.markup import TITLE
from evaluation.report.plots import Plot
from evaluation.report.results import Pair, Results
from evaluation.report.tables import Section
from numerologic_core.console import printable

MOST_FLIPS = 2000  # For each comparison. flips.csv has them all.


def _asset(name: str, package: str = "evaluation.report") -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def render(package: str, **values: Any) -> str:
    """A package's page.html, in the frame and the style that all pages share."""
    templates = {name: _asset(name) for name in ("frame.html", "grid.html")}
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(templates),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(base64=_base64, printable=printable, plural=wording.plural)
    environment.tests["figure"] = lambda cell: isinstance(cell, Figure)
    page = environment.from_string(_asset("page.html", package))
    return page.render(style=_asset("page.css"), **values)


def html(
    results: Results,
    sections: Sequence[Section],
    plots: Sequence[Plot],
    flips: Sequence[tuple[Pair, list[Flip]]],
) -> str:
    script = _asset("page.js")
    return render(
        "evaluation.report",
        title=TITLE,
        setting=wording.setting(results),
        legend=wording.legend(results),
        results=results,
        sections=sections,
        plots=plots,
        flips=flips,
        most_flips=MOST_FLIPS,
        letters=wording.LETTERS,
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
