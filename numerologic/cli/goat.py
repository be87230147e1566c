"""`goat` and its subcommands."""

import sys
from typing import Any

import click

from numerologic.cli import options
from numerologic.cli.run import LAUNCH_SETTINGS, run_recipe, takes_a_recipe

_SETTINGS = "numerologic.experiments.kinds.goat_settings"
_EXPRESSION = "Such as '397 * 4429', in quotes."
_LONGEST_ROW = 4096


@options.command(f"{_SETTINGS}:ChainSettings", takes_text=True)
@click.argument("expression", nargs=-1, required=True, help=_EXPRESSION)
def solve(expression: tuple[str, ...], **given: Any) -> None:
    """Print the training target of an expression."""
    from numerologic.experiments.kinds.goat_settings import ChainSettings
    from numerologic_core.problems.goat.expression import Expression
    from numerologic_core.problems.goat.solver import solve

    print(solve(Expression.read(" ".join(expression)), ChainSettings.parse(given).chain))


@options.command(f"{_SETTINGS}:ChainSettings", takes_text=True)
@click.argument("expression", help=_EXPRESSION)
@click.argument("solution", help="What a model wrote for it.")
def check(expression: str, solution: str, **given: Any) -> None:
    """Name the first wrong step of a solution. Exits 1 if there is one."""
    from numerologic.experiments.kinds.goat_settings import ChainSettings
    from numerologic_core.console import printable
    from numerologic_core.problems.goat.checker import first_fault
    from numerologic_core.problems.goat.expression import Expression

    fault = first_fault(Expression.read(expression), solution, ChainSettings.parse(given).chain)
    print(printable(str(fault)) if fault else "Every step is right.")
    sys.exit(1 if fault else 0)


@options.command(f"{_SETTINGS}:DataSettings")
@options.out("DIR|URL")
def data(out: str, **given: Any) -> None:
    """Generate training examples, and tests that they avoid."""
    from numerologic.experiments.kinds.goat_settings import DataSettings
    from numerologic.experiments.kinds.goat_stages import examples_of
    from numerologic_core.console import show

    settings = DataSettings.parse(given)
    examples = examples_of(settings)
    if settings.tokenizer:
        from pipeline.writing.card import summary
        from pipeline.writing.problems import Layout, build_problems

        layout = Layout(settings.tokenizer, settings.formats, _LONGEST_ROW, targets_only=True)
        show(summary(build_problems(examples.draw, examples.plan, layout, out)))
    else:
        from pipeline.writing.problem_lines import write_lines

        manifest = write_lines(examples.draw, examples.plan, settings.formats[0], out)
        show([f"{name}: {count:,} lines" for name, count in manifest.lines.items()])


@options.command(LAUNCH_SETTINGS)
@takes_a_recipe
def run(**given: Any) -> None:
    """Train, score and report as a recipe says."""
    run_recipe("goat", **given)


@options.command(f"{_SETTINGS}:ScoreSettings")
@options.model()
@options.out()
@options.own_format
@options.show_all
def score(model: str, out: str, show_all: bool, **given: Any) -> None:
    """Score a model on the paper's grid, other shapes or BIG-bench."""
    from evaluation.rendering.terminal import show
    from numerologic.experiments.kinds.goat_settings import ScoreSettings
    from numerologic.experiments.kinds.goat_stages import score

    show(score(model, ScoreSettings.parse(given), out), everything=show_all)


@options.command()
@click.argument(
    "names", metavar="NAME|DIR...", nargs=-1, required=True, help="The models, or their tokenizers."
)
def tokenizers(names: tuple[str, ...]) -> None:
    """Show how each tokenizer cuts numbers, and how consistently."""
    from evaluation.problems.goat.cuts import cut_tables
    from evaluation.rendering.terminal import show_table

    for table in cut_tables(names):
        show_table(table)


goat = click.Group(
    "goat",
    [solve, check, data, run, score, tokenizers],
    help="Tune on arithmetic with chains of thought, after Goat.",
)
