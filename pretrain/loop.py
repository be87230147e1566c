"""transformers' Trainer over batches that are already decided. It knows nothing of LoRA."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import PrinterCallback, Trainer, TrainingArguments

from numerologic.dataset import Rows
from pretrain.machine import Machine
from pretrain.objective import IGNORE, Objective
from pretrain.schedule import Schedule

_MAX_GRAD_NORM = 1.0


@dataclass(frozen=True)
class Step:
    """One finished step, over all processes."""

    number: int  # From 1.
    tokens: int
    loss: float
    grad_norm: float
    lr: float
    seconds: float


def micro_batches(rows: Rows, machine: Machine, count: int) -> list[dict[str, Any]]:
    """This process's share of a step, in `count` parts that each know their weight in the loss."""
    ids = rows.input_ids.astype(np.int64)
    targets = np.full_like(ids, IGNORE)
    targets[:, :-1] = ids[:, 1:]
    if rows.loss_mask is not None:
        targets[:, :-1][~rows.loss_mask[:, 1:]] = IGNORE
    counted = targets != IGNORE
    # Gradients are averaged over the processes, and should be summed.
    weight = machine.processes / max(1, int(counted.sum()))
    parts = []
    # Rows of like length share a part, so that little padding is left in it.
    order = np.argsort(-rows.lengths, kind="stable")
    for mine in np.array_split(order[machine.rank :: machine.processes], count):
        used = np.flatnonzero(counted[mine].any(0))
        if len(used):
            # Padding comes last, so causal attention needs no mask, and it can be cut off.
            inputs, wanted = ids[mine, : used[-1] + 2], targets[mine, : used[-1] + 2]
        else:
            # With nothing to learn from, a process must still answer the others.
            inputs, wanted = ids[:1, :2], np.full((1, 2), IGNORE)
        parts.append(
            {"input_ids": torch.tensor(inputs), "targets": torch.tensor(wanted), "weight": weight}
        )
    return parts


def accumulation(schedule: Schedule, processes: int, micro_batch_tokens: int) -> tuple[int, int]:
    """How many parts a process makes of its share of a step, and the most rows in one."""
    share = math.ceil(min(schedule.batch_rows, schedule.rows) / processes)
    parts = math.ceil(share / max(1, micro_batch_tokens // schedule.seq_len))
    return parts, math.ceil(share / parts)


class _Arguments(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """One GPU a process. Given more, the Trainer would split our batches again."""
        return min(1, super().n_gpu)


class _Trainer(Trainer):
    def __init__(self, batches: Iterable[Any], on_step: Callable[..., bool], **options: Any):
        super().__init__(**options)
        self._batches, self._on_step = batches, on_step
        self.loss_is_scaled_for_ga = True
        self.remove_callback(PrinterCallback)

    def get_train_dataloader(self) -> Any:
        return self._batches

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        return model(inputs["input_ids"], inputs["targets"]) * inputs["weight"]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs and not self._on_step(logs):
            self.control.should_training_stop = True


def fit(
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    *,
    done: int,
    micro_batch_tokens: int,
    folder: Path,
    on_step: Callable[[Step], bool],
) -> None:
    """Take the steps after the first `done`, until the last or until `on_step` returns False."""
    machine = objective.machine
    parts, _ = accumulation(schedule, machine.processes, micro_batch_tokens)
    number, tokens, began = done, 0, 0.0

    def batches() -> Iterator[dict[str, Any]]:
        nonlocal number, tokens, began
        for rows in schedule.batches(done):
            number, began = number + 1, time.perf_counter()
            tokens = int(rows.lengths.sum())
            # Any dropout then depends on the step alone, so a checkpoint needs no random state.
            entropy = np.random.SeedSequence([schedule.seed, number, machine.rank])
            torch.manual_seed(int(entropy.generate_state(1)[0]))
            yield from micro_batches(rows, machine, parts)

    def report(logs: dict[str, float]) -> bool:
        figures = logs["loss"], logs["grad_norm"], logs["learning_rate"]
        return on_step(Step(number, tokens, *figures, time.perf_counter() - began))

    arguments = _Arguments(
        output_dir=str(folder),
        max_steps=schedule.steps - done,
        gradient_accumulation_steps=parts,
        max_grad_norm=_MAX_GRAD_NORM,
        seed=schedule.seed,
        use_cpu=machine.device.type == "cpu",
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
    )
    # This tells the Trainer to average the gradients of what is whole, and not to wrap it in DDP.
    objective.is_distributed_loading_by_transformers = machine.fsdp  # type: ignore[assignment]
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: schedule.rate(done + step))
    trainer = _Trainer(
        batches(), report, model=objective, args=arguments, optimizers=(optimizer, rates)
    )
    with machine.reusing_memory():
        trainer.train()
