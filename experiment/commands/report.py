"""`report`."""

from typing import Annotated

import typer


def report(
    scores: Annotated[
        list[str],
        typer.Argument(
            help="Folders written by `evaluate`, or lm-eval's output folders or results files. "
            "Roles come from their manifests; without those, the first is the baseline."
        ),
    ],
    out: Annotated[str, typer.Option(help="The folder for the report's files.")],
    categories: Annotated[
        str, typer.Option(help="How subjects are grouped: lm-eval or hendrycks.")
    ] = "lm-eval",
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a report of other scores in --out.")
    ] = False,
) -> None:
    """Compare scores, and say how sure one can be of the difference."""
    from evaluation.report import report as write_report

    write_report(scores, out, categories=categories, replace=replace)
