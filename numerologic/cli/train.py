"""`train`."""

from typing import Annotated

from numerologic.cli.options import OUT_HELP, Dataset, Device, Dtype, FourBit, flag, given, option


def train(
    dataset: Dataset,
    arm: Annotated[str, option("FORMAT", "The dataset's arm to train on.")],
    model: Annotated[str, option("NAME|DIR", "The pretrained model.")],
    out: Annotated[str, option("RUN", OUT_HELP)],
    tokens: Annotated[str | None, option("N", "Tokens to train on.", "all")] = None,
    passes: Annotated[int | None, option("N", "Times to read the dataset.", 1)] = None,
    seed: Annotated[int | None, option("N", "Seeds the adapter and the order of rows.", 0)] = None,
    batch_tokens: Annotated[
        str | None,
        option("N", "Tokens a step, over all processes.", "1% of the run, at most 65536"),
    ] = None,
    lr: Annotated[float | None, option("RATE", "LoRA's learning rate.", "2e-4")] = None,
    marker_lr: Annotated[float | None, option("RATE", "The marker rows' rate.", "3e-3")] = None,
    embedding_lr: Annotated[
        float | None, option("RATE", "The other rows' rate, with --embeddings full.", "2e-5")
    ] = None,
    rank: Annotated[int | None, option("N", "LoRA's rank, on Q, K, V and O.", 8)] = None,
    alpha: Annotated[int | None, option("N", "LoRA's scale is alpha / rank.", 16)] = None,
    lora_dropout: Annotated[float | None, option("P", "Dropout on LoRA's input.", 0)] = None,
    embeddings: Annotated[
        str | None, option("new-rows|full", "Train the marker rows, or all rows.", "new-rows")
    ] = None,
    four_bit: FourBit = False,
    dtype: Dtype = None,
    device: Device = None,
    liger: Annotated[
        bool, flag("--liger/--no-liger", "Use Liger's kernels where the GPU and the model allow.")
    ] = True,
    milestone_tokens: Annotated[
        str | None, option("N", "Keep an adapter every N tokens; 0 for none.", "2M")
    ] = None,
    heldout_docs: Annotated[
        str | None,
        option("N", "Held-out documents to score at the start, each milestone and the end.", 16),
    ] = None,
    checkpoint_seconds: Annotated[
        float | None, option("S", "Time between checkpoints.", 120)
    ] = None,
    report_to: Annotated[
        list[str] | None, option("tensorboard|wandb", "Also log there. Repeat it for both.")
    ] = None,
    micro_batch_tokens: Annotated[
        str | None, option("N", "Tokens in one pass of one process; at least a row.", 2048)
    ] = None,
    gradient_checkpointing: Annotated[
        bool, flag("--gradient-checkpointing", "Recompute activations to save memory.")
    ] = False,
    fsdp: Annotated[bool, flag("--fsdp", "Shard the base over a launcher's processes.")] = False,
    dry_run: Annotated[
        bool, flag("--dry-run", "Print parameters, steps, memory and disk, and write nothing.")
    ] = False,
) -> None:
    """Train a LoRA adapter on one arm of a dataset. The same command continues a stopped run."""
    chosen = dict(locals())

    from numerologic_core.console import print_table
    from numerologic_core.processes import ProcessGroup
    from pretrain.settings import TrainSettings

    settings = TrainSettings.parse(
        given(**{name: chosen[name] for name in TrainSettings.model_fields})
    )
    if dry_run:
        from pretrain.estimate import estimate

        title, rows = "Dry run: nothing was written", estimate(dataset, arm, model, settings).rows()
    else:
        from pretrain.train import train

        title, rows = f"Trained {out}", _summary(train(dataset, arm, model, out, settings).metrics)
    if ProcessGroup.launched().is_main_process:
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
