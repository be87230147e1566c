"""`export`."""

from typing import Annotated

import typer


def export(
    run: Annotated[str, typer.Argument(help="A run, or one of its milestones.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The model folder to write.")],
    dtype: Annotated[
        str, typer.Option(metavar="float32|bfloat16|float16", help="The weights' precision.")
    ] = "float32",
) -> None:
    """Merge a run into one model that stock transformers loads."""
    from numerologic.console import printable
    from pretrain.export import export

    manifest = export(run, out, dtype=dtype)
    print(printable(f"{out} holds a merged model for the {manifest.format} format."))
