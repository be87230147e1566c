"""`evaluate` and `report`."""

from typing import TYPE_CHECKING, Any

import click

from numerologic.cli import options

if TYPE_CHECKING:
    from numerologic.results import Report


@options.command("evaluation.settings:EvaluateSettings")
@options.model()
@options.out("SCORES")
@click.option("--dataset", metavar="DATASET", help="Also score this dataset's held-out documents.")
@options.own_format
def evaluate(model: str, out: str, **given: Any) -> None:
    """Score a model on MMLU and other tasks, in its own format."""
    from evaluation.scoring.summary import summary
    from numerologic import api
    from numerologic_core.console import show
    from numerologic_core.processes import ProcessGroup

    api.evaluate(model, out=out, **given)
    if ProcessGroup.launched().is_main_process:
        show([summary(out)])


@options.command("evaluation.settings:ReportSettings")
@click.argument(
    "scores",
    nargs=-1,
    required=True,
    help="Folders written by `evaluate`, or lm-eval's output folders or results files. Roles come "
    "from their manifests. Where they are not one experiment, the first is the baseline.",
)
@options.out()
@options.show_all
def report(scores: tuple[str, ...], show_all: bool, **given: Any) -> None:
    """Compare scores, and say how sure one can be of the difference."""
    from numerologic import api

    show_report(api.report(scores, **given), everything=show_all)


def show_report(report: "Report", *, everything: bool) -> None:
    """Print a report's verdict and main tables, or with `everything` all its tables."""
    from evaluation.rendering.terminal import show

    for document in report.documents:
        show(document, everything=everything)
