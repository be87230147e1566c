"""`train` and `export`."""

from typing import Any

import click

from numerologic.cli import options

_METRICS = {
    "step": ("Steps", ",.0f"),
    "tokens": ("Tokens", ",.0f"),
    "loss": ("Last loss, nats per token", ".3f"),
    "number_loss": ("Last number loss, per digit", ".3f"),
    "heldout_bits_per_byte": ("Held-out bits per source byte", ".3f"),
    "heldout_marker_loss": ("Held-out marker loss, nats", ".3f"),
}


@options.command("pretrain.settings:TrainSettings")
@options.dataset
@click.option("--arm", metavar="FORMAT", required=True, help="The dataset's arm to train on.")
@click.option("--model", metavar="NAME|DIR", required=True, help="The pretrained model.")
@options.out("RUN")
@click.option(
    "--dry-run", is_flag=True, help="Print parameters, steps, memory and disk, and write nothing."
)
@options.own_format
def train(dataset: str, arm: str, model: str, out: str, dry_run: bool, **given: Any) -> None:
    """Train a model on one arm of a dataset. The same command continues a stopped run."""
    from numerologic import api
    from numerologic_core.console import TextTable, show
    from numerologic_core.processes import ProcessGroup

    arm = api.arm_name(arm)
    if dry_run:
        from pretrain.estimate import estimate
        from pretrain.settings import TrainSettings

        title = "Dry run: nothing was written"
        rows = estimate(dataset, arm, model, TrainSettings.parse(given)).rows()
    else:
        title = f"Trained {out}"
        metrics = api.train(dataset, arm=arm, model=model, out=out, **given).metrics
        rows = [
            (label, format(metrics[name], shape))
            for name, (label, shape) in _METRICS.items()
            if name in metrics
        ]
    if ProcessGroup.launched().is_main_process:
        show([TextTable(title, ["Arm", arm], rows)])


@options.command("pretrain.settings:ExportSettings")
@click.argument("run", help="A run, or one of its milestones.")
@options.out()
@options.own_format
def export(run: str, out: str, **given: Any) -> None:
    """Merge a run into one model that stock transformers loads."""
    from numerologic import api
    from numerologic_core.console import show

    exported = api.export(run, out=out, **given)
    show([f"{out} holds a merged model for the {exported.format} format."])
    if exported.format != "plain":
        show(["Stock lm-eval would not use that format. Score it as its README.md shows."])
