"""`run`, `recipes` and `arithmetic`."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from numerologic.cli import options
from numerologic.cli.dataset import show_summary
from numerologic.cli.evaluate import show_report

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
    click.option("--device", metavar="auto|cpu|cuda:N", help="Where every stage computes."),
    options.own_format,
)


def takes_a_recipe(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the recipe, and the options that every kind of recipe takes."""
    for decorate in reversed(_RECIPE_OPTIONS):
        function = decorate(function)
    return function


@options.command()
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
def run(recipe: str, **given: Any) -> None:
    """Run a whole experiment from a recipe of any kind. Finished stages are skipped."""
    from numerologic import api

    report = api.run(recipe, **given)
    if (dataset := Path(report, "dataset")).is_dir():
        show_summary(str(dataset))
        print()
    show_report(report)


@options.command()
@takes_a_recipe
def arithmetic(**given: Any) -> None:
    """Compare number formats on generated arithmetic."""
    from numerologic import api

    show_report(api.run_recipe(kind="arithmetic", **given))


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
