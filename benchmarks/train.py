"""Our training step beside stock Trainer + peft: same model, rows, LoRA and optimiser.

    python benchmarks/train.py DATASET [--model NAME] [--arm numerologic] [--batch-tokens 2048]

Stock runs at every batch size that divides the step. Each contender has its own process, for its
own peak memory, and they take turns step by step, so that a busy spell of the machine hits all.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.console import note, print_table
from pretrain.schedule import Schedule, make_schedule
from pretrain.settings import TrainSettings

if TYPE_CHECKING:
    from peft import PeftModel
    from torch.optim import Optimizer

LOSS_TOLERANCE = 1e-3


def _stock(
    model: "PeftModel",
    optimizer: "Optimizer",
    schedule: Schedule,
    rows: int,
    turn: Callable[[float], None],
) -> None:
    import torch
    from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

    class Turns(TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
            if "loss" in logs:
                turn(logs["loss"])

    ids = [torch.tensor(row).long() for batch in schedule.batches() for row in batch.input_ids]
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=model,
            args=TrainingArguments(
                output_dir=folder,
                max_steps=schedule.steps,
                per_device_train_batch_size=rows,
                gradient_accumulation_steps=schedule.batch_rows // rows,
                train_sampling_strategy="sequential",
                bf16=model.dtype == torch.bfloat16,
                logging_steps=1,
                save_strategy="no",
                disable_tqdm=True,
                dataloader_pin_memory=torch.cuda.is_available(),
            ),
            train_dataset=[{"input_ids": row, "labels": row} for row in ids],
            optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, schedule.rate)),
            callbacks=[Turns()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def _contend(options: argparse.Namespace, stock_rows: int | None, pipe: Connection) -> None:
    """Train by the stock Trainer, or by our loop if `stock_rows` is None, one step in each turn."""
    import torch

    from numerologic_core.formats import get_format
    from numerologic_core.modeling.devices import choose_placement
    from numerologic_core.modeling.loading import load_weights
    from numerologic_core.modeling.models import describe
    from numerologic_core.processes import ProcessGroup
    from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec
    from pretrain.loop import fit
    from pretrain.model.adapter import add_adapter
    from pretrain.model.kernels import reusing_memory
    from pretrain.model.optimizer import make_optimizer
    from pretrain.model.preparing import prepare_model
    from pretrain.objective import Objective

    settings, schedule = _plan(options)
    placement, info = choose_placement(), describe(options.model)
    tokenizer = load_tokenizer(info.name)
    add_markers(tokenizer, get_format(options.arm))
    codec = make_codec(tokenizer, get_format(options.arm))
    began = time.perf_counter()

    def turn(loss: float) -> None:
        nonlocal began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if placement.device.type == "cuda":
            peak = torch.cuda.max_memory_allocated()
        pipe.send((time.perf_counter() - began, loss, peak))
        pipe.recv()
        began = time.perf_counter()

    if stock_rows:
        base = load_weights(info.name, info.base_revision, placement)
        model = add_adapter(base, codec, tokenizer, settings)
        _stock(model, make_optimizer(model, codec, settings), schedule, stock_rows, turn)
        return
    group = ProcessGroup()
    prepared, optimizer = prepare_model(info, codec, tokenizer, settings, placement, group)
    objective = Objective(prepared, placement)
    with reusing_memory(placement.device):
        for step in fit(objective, optimizer, schedule, group, settings.micro_batch_tokens):
            turn(step.loss)


def _plan(options: argparse.Namespace) -> tuple[TrainSettings, Schedule]:
    settings = TrainSettings(
        batch_tokens=options.batch_tokens, tokens=options.batch_tokens * options.steps
    )
    return settings, make_schedule(Dataset(options.dataset), options.arm, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="built with --match tokens")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--arm", default="numerologic")
    parser.add_argument("--batch-tokens", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=4, help="the first is a warm-up, not timed")
    options = parser.parse_args()
    _, schedule = _plan(options)
    sizes = [rows for rows in range(1, schedule.batch_rows + 1) if schedule.batch_rows % rows == 0]
    contenders = {"ours": None, **{f"stock, batch size {rows}": rows for rows in sizes}}

    context = multiprocessing.get_context("spawn")
    pipes, workers, steps = {}, [], {}
    for name, rows in contenders.items():
        pipes[name], far_end = context.Pipe()
        workers.append(context.Process(target=_contend, args=(options, rows, far_end), daemon=True))
        workers[-1].start()
        far_end.close()
        steps[name] = [pipes[name].recv()]
    for _ in range(options.steps - 1):
        for name, pipe in pipes.items():
            pipe.send(None)
            steps[name].append(pipe.recv())
            note(f"{name}: {steps[name][-1][0]:.1f} s")
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(None)
        worker.join()

    tokens = schedule.batch_rows * schedule.seq_len
    speeds = {name: tokens / statistics.median(s[0] for s in steps[name][1:]) for name in steps}
    gaps = {
        name: max(abs(a[1] - b[1]) for a, b in zip(steps[name], steps["ours"], strict=True))
        for name in steps
    }
    best = max(speed for name, speed in speeds.items() if name != "ours")
    print_table(
        f"{options.model}, {options.arm}, rows of {schedule.seq_len}, {tokens} tokens per step",
        ["", "Tokens/s", "Against the best stock", "Peak GB", "Last loss", "Largest loss gap"],
        [
            [
                name,
                f"{speeds[name]:.0f}",
                f"{speeds[name] / best:.2f}×",
                f"{steps[name][-1][2] / 1e9:.2f}",
                f"{steps[name][-1][1]:.5f}",
                f"{gaps[name]:.1e}",
            ]
            for name in steps
        ],
    )
    if max(gaps.values()) > LOSS_TOLERANCE:
        raise SystemExit("The losses differ, so the speeds are not of the same work.")


if __name__ == "__main__":
    main()
