"""`export`."""

from typing import Annotated

from numerologic.cli.options import argument, option


def export(
    run: Annotated[str, argument("RUN", "A run, or one of its milestones.")],
    out: Annotated[str, option("DIR", "The model folder to write.")],
    dtype: Annotated[
        str, option("float32|bfloat16|float16", "The weights' precision.")
    ] = "float32",
    device: Annotated[str, option("cpu|auto|cuda:N", "Where to merge.")] = "cpu",
) -> None:
    """Merge a run into one model that stock transformers loads."""
    from numerologic_core.console import printable
    from pretrain.export import export

    manifest = export(run, out, dtype=dtype, device=device)
    print(printable(f"{out} holds a merged model for the {manifest.format} format."))
