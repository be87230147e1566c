"""`run`, `status`, `recipes` and `arithmetic`."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from numerologic.cli import options
from numerologic.cli.dataset import show_summary
from numerologic.cli.evaluate import show_report
from numerologic_core.errors import UsageError

LAUNCH_SETTINGS = "numerologic.experiments.running.settings:LaunchSettings"
_RECIPE_OPTIONS = (
    click.argument(
        "recipe", metavar="RECIPE|FILE", help="A name that `numerologic recipes` lists, or a file."
    ),
    options.out(),
    click.option(
        "--model",
        metavar="NAME|DIR",
        help="A model in place of the recipe's. Goat and the probe take several, with commas.",
    ),
    click.option(
        "--formats",
        metavar="A,B",
        help="Number formats in place of the recipe's. The first is the baseline.",
    ),
    click.option("--seeds", metavar="N,N", help="Seeds in place of the recipe's."),
    click.option(
        "--dry-run", is_flag=True, help="Print the jobs, their cost and the power. Write nothing."
    ),
    click.option(
        "--tokens-per-second",
        metavar="N",
        help="For a dry run: how fast one device trains.  [default: from a short trial]",
    ),
    options.own_format,
    options.show_all,
)


def takes_a_recipe(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the recipe, and the options that every kind of recipe takes."""
    for decorate in reversed(_RECIPE_OPTIONS):
        function = decorate(function)
    return function


def run_recipe(
    kind: str | None, dry_run: bool, tokens_per_second: str | None, show_all: bool, **given: Any
) -> None:
    """Run a recipe and print its report, or print its dry run."""
    from numerologic import api
    from numerologic_core.console import show

    rate = options.count("tokens_per_second", tokens_per_second)
    if rate is not None and not (dry_run and rate):
        raise UsageError("--tokens-per-second is for --dry-run, and must be above 0.")
    if dry_run:
        return show(api.request(kind=kind, **given).dry_run(rate))
    report = api.run_recipe(kind=kind, **given)
    if show_all and report.documents and (dataset := Path(report, "dataset")).is_dir():
        show_summary(str(dataset))
        print()
    show_report(report, everything=show_all)


@options.command(LAUNCH_SETTINGS)
@takes_a_recipe
@click.option(
    "--source",
    metavar="PATH|GLOB|URL",
    multiple=True,
    callback=lambda context, parameter, sources: sources or None,
    help="Text in place of the recipe's sources. Repeat it for more.",
)
@click.option("--mmlu", metavar="PATH", help="MMLU's files or Hub name, in place of the recipe's.")
@click.option("--skip-bad", is_flag=True, help="As in `build`: go on past damaged files and lines.")
def run(skip_bad: bool, **given: Any) -> None:
    """Run a whole experiment from a recipe of any kind. Finished jobs are skipped."""
    run_recipe(None, skip_bad=skip_bad or None, **given)


@options.command()
@click.argument("experiment", metavar="DIR", help="The folder that `run` writes.")
def status(experiment: str) -> None:
    """Show each job of an experiment: its state, progress, loss and time left."""
    from numerologic.experiments.running.status import status
    from numerologic_core.console import show

    show(status(experiment))


@options.command(LAUNCH_SETTINGS)
@takes_a_recipe
def arithmetic(**given: Any) -> None:
    """Compare number formats on generated arithmetic."""
    run_recipe("arithmetic", **given)


@options.command()
@click.argument("name", required=False, help="The recipe to print. Without it, all are listed.")
def recipes(name: str | None) -> None:
    """List the packaged recipes, or print one to copy."""
    from numerologic.experiments import recipe_file
    from numerologic.experiments.recipe_file import kind_of_packaged

    if name is not None:
        print(recipe_file.portable_text(name), end="")
        return
    by_kind = groupby(recipe_file.packaged().items(), lambda item: kind_of_packaged(item[1]))
    formatter = click.HelpFormatter(max_width=100)
    for kind, paths in by_kind:
        with formatter.section(kind):
            formatter.write_dl([(name, recipe_file.description(path)) for name, path in paths])
    print(formatter.getvalue(), end="")
