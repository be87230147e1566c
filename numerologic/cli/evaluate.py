"""`evaluate`."""

from typing import Annotated

from numerologic.cli.options import OUT_HELP, DeviceOrAll, Dtype, FourBit, Model, given, option


def evaluate(
    model: Model,
    out: Annotated[str, option("SCORES", OUT_HELP)],
    mmlu: Annotated[
        str | None, option("PATH", "MMLU as CSV or Parquet files, or a Hub name.", "cais/mmlu")
    ] = None,
    limit: Annotated[
        str | None, option("N", "Only the first N questions of each subject or task.", "all")
    ] = None,
    dataset: Annotated[
        str | None, option("DATASET", "Also score this dataset's held-out documents.")
    ] = None,
    style: Annotated[
        str, option("letters|cloze", "Score the letters A to D, or the choices' text.")
    ] = "letters",
    shots: Annotated[
        str | None, option("N", "Solved examples before each question.", "0, or a task's own")
    ] = None,
    tasks: Annotated[
        list[str] | None,
        option(
            "A,B",
            "lm-eval tasks, by name or YAML file. MMLU is then scored only if `mmlu` is among "
            "them or --mmlu is given. `none` scores only --dataset.",
        ),
    ] = None,
    label: Annotated[str, option("TEXT", "What tables call the questions of --mmlu.")] = "MMLU",
    dtype: Dtype = None,
    four_bit: FourBit = False,
    device: DeviceOrAll = None,
) -> None:
    """Score a model on MMLU and other tasks, in its own format."""
    from evaluation.scoring import evaluate as stage
    from evaluation.scoring.summary import summary
    from evaluation.settings import EvaluateSettings
    from numerologic_core.console import print_table
    from numerologic_core.processes import ProcessGroup

    settings = EvaluateSettings.parse(
        given(
            mmlu=mmlu,
            limit=limit,
            style=style,
            shots=shots,
            tasks=tasks,
            label=label,
            dtype=dtype,
            four_bit=four_bit,
            device=device,
        )
    )
    stage.evaluate(model, out, settings, dataset)
    if ProcessGroup.launched().is_main_process:
        print_table(*summary(out))
