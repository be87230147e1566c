"""`arithmetic`."""

from typing import Annotated

from numerologic.cli.options import Device, Out, RecipeFormats, RecipeModel, RecipeSeeds, argument


def arithmetic(
    recipe: Annotated[
        str,
        argument(
            "RECIPE|FILE",
            "`addition`; `sums`; `table1`, `table2`, `table5`, `table6` or `table7`, each also "
            "with `-small`; or a YAML file.",
        ),
    ],
    out: Out,
    model: RecipeModel = None,
    formats: RecipeFormats = None,
    seeds: RecipeSeeds = None,
    device: Device = None,
) -> None:
    """Compare number formats on generated arithmetic."""
    from numerologic.experiments.arithmetic_recipe import load_arithmetic_recipe

    loaded = load_arithmetic_recipe(recipe, model=model, formats=formats, seeds=seeds)

    from numerologic.experiments.arithmetic import run_arithmetic

    run_arithmetic(loaded, out, device)
