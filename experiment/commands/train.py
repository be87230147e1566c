"""`train`."""

import os
from typing import Annotated, Any

import typer


def _option(metavar: str, help: str, default: object) -> Any:
    return typer.Option(metavar=metavar, help=f"{help}  [default: {default}]", show_default=False)


def train(
    dataset: Annotated[str, typer.Argument(help="A dataset folder: local, gs:// or s3://.")],
    arm: Annotated[str, typer.Option(metavar="FORMAT", help="The dataset's arm to train on.")],
    model: Annotated[str, typer.Option(metavar="NAME|DIR", help="The pretrained model.")],
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder to write or continue.")],
    tokens: Annotated[str | None, _option("N", "Tokens to train on.", "all")] = None,
    passes: Annotated[int | None, _option("N", "Times to read the dataset.", 1)] = None,
    seed: Annotated[int | None, _option("N", "Seeds the adapter and the order of rows.", 0)] = None,
    batch_tokens: Annotated[
        str | None, _option("N", "Tokens a step, over all processes.", "1% of the run, to 65536")
    ] = None,
    lr: Annotated[float | None, _option("RATE", "LoRA's learning rate.", 2e-4)] = None,
    marker_lr: Annotated[float | None, _option("RATE", "The marker rows' rate.", 3e-3)] = None,
    embedding_lr: Annotated[
        float | None, _option("RATE", "The other rows' rate, with --embeddings full.", 2e-5)
    ] = None,
    rank: Annotated[int | None, _option("N", "LoRA's rank, on Q, K, V and O.", 8)] = None,
    alpha: Annotated[int | None, _option("N", "LoRA's scale is alpha / rank.", 16)] = None,
    lora_dropout: Annotated[float | None, _option("P", "Dropout on LoRA's input.", 0)] = None,
    embeddings: Annotated[
        str | None, _option("new-rows|full", "Train the marker rows, or all rows.", "new-rows")
    ] = None,
    four_bit: Annotated[bool, typer.Option("--four-bit", help="Hold the base in NF4.")] = False,
    dtype: Annotated[
        str | None, _option("auto|float32|bfloat16", "auto: bfloat16 if a GPU has it.", "auto")
    ] = None,
    milestone_tokens: Annotated[
        str | None, _option("N", "Keep an adapter every N tokens; 0 for none.", "2M")
    ] = None,
    heldout_docs: Annotated[
        int | None, _option("N", "Documents to score at the start, milestones and end.", 16)
    ] = None,
    checkpoint_seconds: Annotated[
        float | None, _option("S", "Time between checkpoints.", 120)
    ] = None,
    report_to: Annotated[
        list[str] | None, typer.Option(metavar="tensorboard|wandb", help="Also log there.")
    ] = None,
    micro_batch_tokens: Annotated[
        str | None, _option("N", "Tokens in one pass of one process; at least a row.", 2048)
    ] = None,
    gradient_checkpointing: Annotated[
        bool, typer.Option("--gradient-checkpointing", help="Recompute activations to save memory.")
    ] = False,
    fsdp: Annotated[
        bool, typer.Option("--fsdp", help="Shard the base over a launcher's processes.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print parameters, steps and memory, and stop.")
    ] = False,
) -> None:
    """Train a LoRA adapter on one arm of a dataset. The same command continues a stopped run."""
    given = dict(locals())

    from numerologic.console import print_table
    from pretrain.settings import TrainSettings

    names = TrainSettings.model_fields
    settings = TrainSettings.parse({name: given[name] for name in names if given[name] is not None})
    if dry_run:
        from pretrain.estimate import estimate

        title, rows = "Dry run: nothing was written", estimate(dataset, arm, model, settings).rows()
    else:
        from pretrain.train import train

        title, rows = f"Trained {out}", _summary(train(dataset, arm, model, out, settings).metrics)
    if os.environ.get("RANK", "0") == "0":
        print_table(title, ["Arm", arm], rows)


def _summary(metrics: dict[str, float]) -> list[tuple[str, str]]:
    lines = {
        "step": ("Steps", ",.0f"),
        "tokens": ("Tokens", ",.0f"),
        "loss": ("Last loss, nats a token", ".3f"),
        "heldout_bits_per_byte": ("Held-out bits a source byte", ".3f"),
        "heldout_marker_loss": ("Held-out marker loss, nats", ".3f"),
    }
    return [
        (label, format(metrics[name], shape))
        for name, (label, shape) in lines.items()
        if name in metrics
    ]
