"""`arithmetic`."""

from typing import Annotated

from typer import Argument, Option


def arithmetic(
    recipe: Annotated[
        str,
        Argument(
            help="`addition`; `sums`; `table1`, `table2`, `table5`, `table6` or `table7`, each "
            "also with `-small`; or a YAML file."
        ),
    ],
    out: Annotated[str, Option(help="The folder for the datasets, runs, answers and report.")],
    model: Annotated[
        str | None, Option(help="A pretrained model in place of the recipe's.")
    ] = None,
    formats: Annotated[
        str | None, Option(help="Formats in place of the recipe's. The first is the baseline.")
    ] = None,
    seeds: Annotated[str | None, Option(help="Seeds in place of the recipe's, as 0,1,2.")] = None,
) -> None:
    """Train on generated arithmetic in several number formats, and compare their answers."""
    from experiment.arithmetic_recipe import load_arithmetic_recipe

    loaded = load_arithmetic_recipe(recipe, model=model, formats=formats, seeds=seeds)

    from experiment.arithmetic import run_arithmetic

    run_arithmetic(loaded, out)
