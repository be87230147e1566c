"""`report`."""

from typing import Annotated

from numerologic.cli.options import argument, flag, option


def report(
    scores: Annotated[
        list[str],
        argument(
            "SCORES",
            "Folders written by `evaluate`, or lm-eval's output folders or results files. "
            "Roles come from their manifests; without those, the first is the baseline.",
        ),
    ],
    out: Annotated[str, option("DIR", "The folder to write.")],
    categories: Annotated[
        str, option("lm-eval|hendrycks", "How subjects are grouped.")
    ] = "lm-eval",
    replace: Annotated[
        bool, flag("--replace", "Replace a report of other scores in --out.")
    ] = False,
) -> None:
    """Compare scores, and say how sure one can be of the difference."""
    from evaluation.rendering.terminal import show
    from evaluation.report import report as write_report

    show(write_report(scores, out, categories=categories, replace=replace))
