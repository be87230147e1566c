"""report.html: one file that needs no network, and can run no script but its own."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

import jinja2

from evaluation.report import wording
from evaluation.report.figures import Figure
from evaluation.report.flips import Flip
from evaluation.report.markup import TITLE
from evaluation.report.plots import Plot
from evaluation.report.results import Pair, Results
from evaluation.report.tables import Section
from numerologic.console import printable

MOST_FLIPS = 2000  # For each comparison. flips.csv has them all.


def _asset(name: str) -> str:
    return resources.files("evaluation.report").joinpath(name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def html(
    results: Results,
    sections: Sequence[Section],
    plots: Sequence[Plot],
    flips: Sequence[tuple[Pair, list[Flip]]],
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(base64=_base64, printable=printable, plural=wording.plural)
    environment.tests["figure"] = lambda cell: isinstance(cell, Figure)
    script = _asset("page.js")
    return environment.from_string(_asset("page.html")).render(
        title=TITLE,
        setting=wording.setting(results),
        legend=wording.legend(results),
        results=results,
        sections=sections,
        plots=plots,
        flips=flips,
        most_flips=MOST_FLIPS,
        letters=wording.LETTERS,
        style=_asset("page.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
