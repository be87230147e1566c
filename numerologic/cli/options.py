"""The arguments and options that several commands share, so that they read alike in each."""

from typing import Annotated, Any

import typer

from numerologic_core.errors import UsageError


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def option(metavar: str, help: str, default: object = None) -> Any:
    """`default` words what the stage does without the option, where the parameter's is None."""
    shown = "" if default is None else f"  [default: {default}]"
    return typer.Option(metavar=metavar, help=help + shown)


def flag(name: str, help: str) -> Any:
    """A switch without a `--no-` twin."""
    return typer.Option(name, help=help)


def given(**values: object) -> dict[str, Any]:
    """The options that have a value. The others keep the default of their stage or recipe."""
    return {name: value for name, value in values.items() if value is not None}


def count(name: str, value: str | None) -> int | None:
    """A count such as `22M`, for an option that no settings class reads."""
    from numerologic_core.settings import parse_count

    try:
        return None if value is None else parse_count(value)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


# For a command whose argument may be a text such as "-12", which is then no unknown option.
TAKES_TEXT = {"ignore_unknown_options": True}

MODEL = argument("RUN|MODEL", "A run, milestone, export, model folder or Hub name.")
Model = Annotated[str, MODEL]
Dataset = Annotated[str, argument("DATASET", "A dataset folder, or its gs:// or s3:// URL.")]

OUT_HELP = "The folder to write, or to continue."
Out = Annotated[str, option("DIR", OUT_HELP)]
OutOrUrl = Annotated[
    str, option("DIR|URL", "The folder, or gs:// or s3:// URL, to write or to continue.")
]

Formats = Annotated[str, option("A,B", "The arms' number formats.")]
DTYPE_HELP = "The weights' precision. auto is float32 on a CPU, and bfloat16 or float16 on a GPU."
Device = Annotated[
    str | None,
    option("auto|cpu|cuda:N", "Where to compute. auto is a GPU if there is one.", "auto"),
]
DeviceOrAll = Annotated[
    str | None,
    option(
        "auto|cpu|cuda:N|all",
        "Where to compute. auto is a GPU if there is one; all spreads the model over every GPU.",
        "auto",
    ),
]
FourBit = Annotated[bool, flag("--four-bit", "Hold the base model's layers in NF4.")]
Dtype = Annotated[str | None, option("auto|float32|bfloat16|float16", DTYPE_HELP, "auto")]

RecipeModel = Annotated[str | None, option("NAME|DIR", "A model in place of the recipe's.")]
RecipeFormats = Annotated[
    str | None, option("A,B", "Number formats in place of the recipe's. The first is the baseline.")
]
RecipeSeeds = Annotated[str | None, option("N,N", "Seeds in place of the recipe's.")]
