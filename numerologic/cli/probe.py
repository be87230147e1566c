"""`probe`."""

from typing import Annotated

from numerologic.cli.options import MODEL, Device, Dtype, Out, given, option


def probe(
    out: Out,
    model: Annotated[str | None, MODEL] = None,
    recipe: Annotated[
        str | None,
        option("RECIPE|FILE", "Probe a recipe's models instead: `paper`, or a YAML file."),
    ] = None,
    analyses: Annotated[
        str | None,
        option(
            "A,B", "Some of `behaviour`, `representation` and `causes`, or `none`.", "all three"
        ),
    ] = None,
    prompt: Annotated[
        list[str] | None,
        option(
            "TEXT", "A prompt in place of the usual three, as 'Add: {a}+{b}='. Repeat it for more."
        ),
    ] = None,
    pairs: Annotated[str | None, option("N", "Pairs of prompts to patch.", 100)] = None,
    dataset: Annotated[
        str | None,
        option("DATASET", "Also read place values on this dataset's held-out documents."),
    ] = None,
    baseline: Annotated[
        str | None, option("RUN|MODEL", "Compare the place values with this one's.")
    ] = None,
    seed: Annotated[int | None, option("N", "Draws the pairs and the samples of sums.", 0)] = None,
    micro_batch_rows: Annotated[
        str | None, option("N", "Rows in a pass; fewer need less memory.", 256)
    ] = None,
    dtype: Dtype = None,
    device: Device = None,
) -> None:
    """Find how a model represents numbers and adds them."""
    from numerologic.experiments.probe_recipe import targets

    chosen = given(analyses=analyses, prompt=prompt, pairs=pairs, seed=seed, dtype=dtype)
    chosen |= given(micro_batch_rows=micro_batch_rows, device=device)
    folders, settings = targets(model, recipe, out, chosen)

    from evaluation.probe import probe as stage
    from evaluation.probe import report
    from evaluation.rendering.terminal import show
    from numerologic_core.modeling.models import describe

    for name in folders:
        describe(name)  # A gated or misspelt model shows now, and not after the others' hours.
    for name, folder in folders.items():
        show(report.document(stage.probe(name, folder, settings, dataset, baseline)))
