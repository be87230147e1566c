"""`probe`."""

from typing import Any

import click

from numerologic.cli import options
from numerologic.cli.evaluate import show_report


@options.command("evaluation.probe.settings:ProbeSettings")
@options.model(required=False)
@options.out()
@click.option(
    "--recipe", metavar="RECIPE|FILE", help="Probe a recipe's models instead: `paper`, or a file."
)
@click.option(
    "--dataset", metavar="DATASET", help="Also read place values on this dataset's held-out text."
)
@click.option("--baseline", metavar="RUN|MODEL", help="Compare the place values with this one's.")
@options.own_format
@options.show_all
def probe(show_all: bool, **given: Any) -> None:
    """Find how a model represents numbers and adds them."""
    from numerologic import api

    show_report(api.probe(**given), everything=show_all)
