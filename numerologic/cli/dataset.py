"""`build`, `verify` and `inspect`."""

from typing import Annotated

from numerologic.cli.options import Dataset, Formats, OutOrUrl, argument, count, flag, given, option


def build(
    tokenizer: Annotated[str, option("NAME|DIR", "The model whose tokenizer is used.")],
    tokens: Annotated[str, option("N|all", "The budget of each arm, such as 22M.")],
    out: OutOrUrl,
    source: Annotated[
        str | None,
        option(
            "PATH|GLOB|URL",
            "The text: local, or at an hf://, gs:// or s3:// URL.",
            "tiiuae/falcon-refinedweb",
        ),
    ] = None,
    config: Annotated[
        str | None, option("NAME", "The config of a data set on the Hub.", "its default one")
    ] = None,
    split: Annotated[
        str | None, option("NAME", "The split of a data set on the Hub.", "train")
    ] = None,
    text_column: Annotated[
        str | None, option("NAME", "The column that holds the text.", "content, else text")
    ] = None,
    formats: Formats = "plain,numerologic",
    seq_len: Annotated[str, option("N", "Tokens a row.")] = "2048",
    match: Annotated[str, option("tokens|documents", "What the arms share.")] = "tokens",
    validation_docs: Annotated[str, option("N", "Documents to hold out.")] = "256",
    seed: Annotated[int, option("N", "Orders the files and draws the held-out documents.")] = 0,
    skip_bad: Annotated[
        bool, flag("--skip-bad", "Count and list damaged files and lines, and go on.")
    ] = False,
    runner: Annotated[str, option("local|dask|dataflow", "Where the job runs.")] = "local",
    workers: Annotated[
        int | None,
        option(
            "N",
            "Local threads, local Dask processes, or the most Dataflow machines.",
            "locally, every core",
        ),
    ] = None,
    dry_run: Annotated[
        bool, flag("--dry-run", "Print the plan and its cost, and write nothing.")
    ] = False,
    beam_options: Annotated[
        list[str] | None, argument("-- BEAM OPTIONS", "Passed to Beam, as --name=value.")
    ] = None,
) -> None:
    """Build token-matched datasets, one for each number format."""
    from pipeline.job.tuning import tune_process

    tune_process()

    from numerologic_core.console import show
    from pipeline.build import build
    from pipeline.settings import BuildSettings, Execution
    from pipeline.writing import card

    settings = BuildSettings.parse(
        given(
            source=source,
            config=config,
            split=split,
            text_column=text_column,
            tokenizer=tokenizer,
            tokens=tokens,
            formats=formats,
            seq_len=seq_len,
            match=match,
            validation_docs=validation_docs,
            seed=seed,
        )
    )
    execution = Execution.parse(
        given(runner=runner, workers=workers, skip_bad=skip_bad, beam_options=beam_options)
    )
    if dry_run:
        from pipeline.estimate import estimate

        show(estimate(settings, out, execution))
    else:
        show(card.summary(build(settings, out, execution)))


def verify(dataset: Dataset) -> None:
    """Recheck a dataset's checksums and invariants."""
    from pipeline.verify import verify

    print(verify(dataset))


def inspect(
    dataset: Dataset,
    document: Annotated[
        str | None, option("N", "The document to show, from 0.", "a short one with a number")
    ] = None,
) -> None:
    """Show one document in every arm, and the corpus's statistics."""
    from numerologic_core.console import show
    from pipeline.inspect import inspect

    show(inspect(dataset, count("--document", document)))
