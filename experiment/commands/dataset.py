"""`build`, `verify` and `inspect`."""

from typing import Annotated

from typer import Argument, Option

DatasetPath = Annotated[
    str, Argument(help="A folder, or a gs:// or s3:// URL, that `build` wrote.")
]


def build(
    tokenizer: Annotated[str, Option(help="A model's name on the Hub, or a folder.")],
    tokens: Annotated[str, Option(help="The budget of each arm, such as 22M; or `all`.")],
    out: Annotated[str, Option(help="A folder, or a gs:// or s3:// URL.")],
    source: Annotated[
        str | None,
        Option(help="A file, folder, glob, or hf://, gs:// or s3:// URL. [default: RefinedWeb]"),
    ] = None,
    text_column: Annotated[str | None, Option(help="[default: `content` or `text`]")] = None,
    formats: Annotated[str, Option(help="The arms, with commas between.")] = "plain,numerologic",
    seq_len: Annotated[str, Option(help="Tokens a row.")] = "2048",
    match: Annotated[str, Option(help="What the arms share: `tokens` or `documents`.")] = "tokens",
    validation_docs: Annotated[str, Option(help="How many documents to hold out.")] = "256",
    seed: Annotated[int, Option(help="Orders the files and draws the held-out documents.")] = 0,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Count and list damaged files and lines, and go on.")
    ] = False,
    runner: Annotated[str, Option(help="`local`, `dask` or `dataflow`.")] = "local",
    workers: Annotated[
        int | None, Option(help="Local threads [default: every core], or most Dataflow machines.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan and its cost, and write nothing.")
    ] = False,
    beam_options: Annotated[list[str] | None, Argument(metavar="[-- BEAM OPTIONS]")] = None,
) -> None:
    """Build token-matched datasets, one for each number format."""
    from pipeline.tuning import tune_process

    tune_process(local=runner == "local")

    from pipeline import card
    from pipeline.build import build
    from pipeline.settings import BuildSettings, Execution

    settings = BuildSettings.parse(
        {
            "text_column": text_column,
            "tokenizer": tokenizer,
            "tokens": tokens,
            "formats": formats,
            "seq_len": seq_len,
            "match": match,
            "validation_docs": validation_docs,
            "seed": seed,
        }
        | ({} if source is None else {"source": source})
    )
    execution = Execution.parse(
        {
            "runner": runner,
            "workers": workers,
            "skip_bad": skip_bad,
            "beam_options": beam_options or (),
        }
    )
    if dry_run:
        from pipeline.estimate import print_estimate

        print_estimate(settings, out, execution)
    else:
        card.print_summary(build(settings, out, execution))


def verify(dataset: DatasetPath) -> None:
    """Recheck a dataset's checksums and invariants."""
    from pipeline.verify import verify

    print(verify(dataset))


def inspect(
    dataset: DatasetPath,
    document: Annotated[
        int | None, Option(help="Which to show, from 0. [default: a short one with a number]")
    ] = None,
) -> None:
    """Show one document in every arm, and the corpus's statistics."""
    from pipeline.inspection import print_inspection

    print_inspection(dataset, document)
