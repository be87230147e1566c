"""`run`."""

from typing import Annotated

from experiment.commands.options import Out, RecipeModel, argument, option


def run(
    recipe: Annotated[
        str, argument("RECIPE|FILE", "`demo`, `laptop`, `study`, `paper`, or a YAML file.")
    ],
    out: Out,
    source: Annotated[str | None, option("PATH|GLOB|URL", "Text in place of the recipe's.")] = None,
    mmlu: Annotated[
        str | None, option("PATH", "MMLU's files, or a Hub name, in place of the recipe's.")
    ] = None,
    model: RecipeModel = None,
) -> None:
    """Run a whole experiment from a recipe. Finished stages are skipped."""
    from experiment.recipe import load_recipe

    loaded = load_recipe(recipe, model=model, source=source, mmlu=mmlu)

    from experiment.run import run_recipe

    run_recipe(loaded, out)
