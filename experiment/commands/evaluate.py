"""`evaluate`."""

from typing import Annotated

from typer import Argument, Option


def evaluate(
    model: Annotated[
        str,
        Argument(metavar="RUN|MODEL", help="A run, milestone, export, model folder or Hub name."),
    ],
    out: Annotated[str, Option(metavar="SCORES", help="The folder to write, or to continue.")],
    mmlu: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="MMLU as CSV or Parquet files, or a Hub name.  [default: cais/mmlu]",
        ),
    ] = None,
    limit: Annotated[
        str | None, Option(metavar="N", help="Only the first N questions of each subject or task.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="DIR", help="Also score this dataset's held-out documents.")
    ] = None,
    style: Annotated[
        str, Option(metavar="letters|cloze", help="Score the letters A to D, or the choices' text.")
    ] = "letters",
    shots: Annotated[
        str | None,
        Option(
            metavar="N", help="Solved examples before a question.  [default: 0, or a task's own]"
        ),
    ] = None,
    tasks: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="lm-eval tasks, by name or YAML file. MMLU is then scored only if `mmlu` is "
            "among them or --mmlu is given.",
        ),
    ] = None,
    label: Annotated[
        str, Option(metavar="TEXT", help="What tables call the questions of --mmlu.")
    ] = "MMLU",
    dtype: Annotated[
        str | None,
        Option(
            metavar="float32|bfloat16|float16",
            help="[default: float32, or bfloat16 on a GPU that has it]",
        ),
    ] = None,
) -> None:
    """Score a model on MMLU and other tasks, in its own number format."""
    from evaluation import evaluate as stage
    from evaluation.settings import EvaluateSettings
    from evaluation.summary import print_summary
    from evaluation.work import is_first_process

    settings = EvaluateSettings.parse(
        {
            "mmlu": mmlu,
            "limit": limit,
            "style": style,
            "shots": shots,
            "tasks": tasks,
            "label": label,
            "dtype": dtype,
        }
    )
    stage.evaluate(model, out, settings, dataset)
    if is_first_process():
        print_summary(out)
