"""`probe`."""

from typing import Annotated

from typer import Argument, Option


def probe(
    out: Annotated[str, Option(metavar="DIR", help="The folder to write, or to continue.")],
    model: Annotated[
        str | None,
        Argument(metavar="RUN|MODEL", help="A run, milestone, export, model folder or Hub name."),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE", help="Probe a recipe's models instead: `paper`, or a YAML file."
        ),
    ] = None,
    analyses: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Some of behaviour, representation and causes, or none.  [default: all]",
        ),
    ] = None,
    prompt: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="A prompt in place of the usual three, as 'Add: {a}+{b}='. Repeat it for more.",
        ),
    ] = None,
    pairs: Annotated[
        str | None, Option(metavar="N", help="Pairs of prompts to patch.  [default: 100]")
    ] = None,
    dataset: Annotated[
        str | None,
        Option(metavar="DIR", help="Also read place values on this dataset's held-out documents."),
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="RUN|MODEL", help="Compare the place values with this one's.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Draws the pairs.  [default: 0]")] = None,
    batch: Annotated[
        str | None,
        Option(metavar="N", help="Rows in a pass; fewer need less memory.  [default: 256]"),
    ] = None,
    dtype: Annotated[
        str | None,
        Option(
            metavar="float32|bfloat16|float16",
            help="[default: float32, or bfloat16 on a GPU that has it]",
        ),
    ] = None,
) -> None:
    """Find how a model represents numbers and adds them."""
    from experiment.probe_recipe import targets

    chosen = {"analyses": analyses, "prompt": prompt, "pairs": pairs, "seed": seed}
    chosen |= {"batch": batch, "dtype": dtype}
    given = {key: value for key, value in chosen.items() if value is not None}
    folders, settings = targets(model, recipe, out, given)

    from evaluation.probe import probe as stage
    from evaluation.probe import report
    from numerologic.console import note
    from numerologic.models import describe

    for name in folders:
        describe(name)  # A gated or misspelt model shows now, and not after the others' hours.
    for name, folder in folders.items():
        report.show(stage.probe(name, folder, settings, dataset, baseline))
        note(f"\nAll tables and plots: {folder}/{report.PAGE}\n")
