"""`run`."""

from typing import Annotated

from numerologic.cli.options import Device, Out, RecipeModel, argument, flag, option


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
    device: Device = None,
    skip_bad: Annotated[
        bool, flag("--skip-bad", "Count and list the source's damaged files and lines, and go on.")
    ] = False,
) -> None:
    """Run a whole experiment from a recipe. Finished stages are skipped."""
    from numerologic.experiments.recipe import load_recipe

    loaded = load_recipe(recipe, model=model, source=source, mmlu=mmlu)

    from numerologic.experiments.run import run_recipe

    run_recipe(loaded, out, device=device, skip_bad=skip_bad)
