"""`run`."""

from typing import Annotated

from typer import Argument, Option


def run(
    recipe: Annotated[str, Argument(help="`demo`, `laptop`, `paper`, or a YAML file.")],
    out: Annotated[str, Option(help="The folder for the dataset, runs, scores and report.")],
    source: Annotated[str | None, Option(help="Text in place of the recipe's.")] = None,
    mmlu: Annotated[str | None, Option(help="A local copy of MMLU.")] = None,
    model: Annotated[str | None, Option(help="A model in place of the recipe's.")] = None,
) -> None:
    """Run a whole experiment from a recipe, skipping the stages that are finished."""
    from experiment.recipe import load_recipe

    loaded = load_recipe(recipe, model=model, source=source, mmlu=mmlu)

    from experiment.chain import run_recipe

    run_recipe(loaded, out)
