"""The training loop, over batches that are already decided. It knows nothing of LoRA."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from numerologic_core.artifacts.dataset import Rows
from numerologic_core.processes import ProcessGroup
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


class MicroBatch(NamedTuple):
    """The rows that one process puts through the model at once."""

    input_ids: Tensor
    labels: Tensor  # The id that follows each input, or `IGNORE`.
    weight: float  # Turns its summed loss into its part of the step's mean.


def micro_batches(rows: Rows, group: ProcessGroup, count: int) -> list[MicroBatch]:
    """Cut this process's share of a step into `count` micro-batches."""
    ids = rows.input_ids.astype(np.int64)
    labels = np.full_like(ids, IGNORE)
    labels[:, :-1] = ids[:, 1:]
    if rows.loss_mask is not None:
        labels[:, :-1][~rows.loss_mask[:, 1:]] = IGNORE
    counted = labels != IGNORE
    weight = 1 / max(1, int(counted.sum()))
    batches = []
    # Rows of like length share a micro-batch, so that little padding is left in it.
    order = np.argsort(-rows.lengths, kind="stable")
    for chosen in np.array_split(order[group.rank :: group.size], count):
        used = np.flatnonzero(counted[chosen].any(0))
        if len(used):
            # Padding comes last, so causal attention needs no mask, and it can be cut off.
            inputs, chosen_labels = ids[chosen, : used[-1] + 2], labels[chosen, : used[-1] + 2]
        else:
            # With nothing to learn from, a process must still send the others its FSDP shards.
            inputs, chosen_labels = ids[:1, :2], np.full((1, 2), IGNORE)
        batches.append(MicroBatch(torch.tensor(inputs), torch.tensor(chosen_labels), weight))
    return batches


def accumulation(schedule: Schedule, processes: int, micro_batch_tokens: int) -> tuple[int, int]:
    """Return a process's number of micro-batches in a step, and the most rows in one."""
    share = math.ceil(min(schedule.batch_rows, schedule.rows) / processes)
    count = math.ceil(share / max(1, micro_batch_tokens // schedule.seq_len))
    return count, math.ceil(share / count)


def _backward(
    objective: Objective, batches: list[MicroBatch], scaler: torch.GradScaler, group: ProcessGroup
) -> float:
    """Leave the step's gradients, summed over all processes, and return its mean loss."""
    device = objective.placement.device
    total = torch.zeros((), device=device)
    objective.train().zero_grad()
    for input_ids, labels, weight in batches:
        loss = objective(input_ids.to(device), labels.to(device)) * weight
        scaler.scale(loss).backward()
        total += loss.detach()
    for parameter in objective.parameters():
        if parameter.grad is not None:
            group.add_up(parameter.grad)
    group.add_up(total)
    return total.item()


def fit(
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    group: ProcessGroup,
    micro_batch_tokens: int,
    done: int = 0,
) -> Iterator[Step]:
    """Take the steps after the first `done`, and yield each one when it is finished."""
    placement = objective.placement
    count, _ = accumulation(schedule, group.size, micro_batch_tokens)
    trained = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: schedule.rate(done + step))
    scaler = torch.GradScaler(placement.device.type, enabled=placement.dtype == torch.float16)

    for number, rows in enumerate(schedule.batches(done), done + 1):
        began = time.perf_counter()
        batches = micro_batches(rows, group, count)
        while True:
            # Any dropout then depends on the step alone, so a checkpoint needs no random state.
            entropy = np.random.SeedSequence([schedule.seed, number, group.rank])
            torch.manual_seed(int(entropy.generate_state(1)[0]))
            loss = _backward(objective, batches, scaler, group)
            scaler.unscale_(optimizer)
            grad_norm = torch.nn.utils.clip_grad_norm_(trained, _MAX_GRAD_NORM).item()
            scaler.update()
            # After an overflow in float16 the scale is halved and the step is taken again.
            # Skipping it, as is usual, would let two arms train on different text.
            if math.isfinite(grad_norm) or not math.isfinite(loss) or scaler.get_scale() <= 1:
                break
        lr = float(rates.get_last_lr()[0])
        optimizer.step()
        rates.step()
        objective.zero_grad()
        seconds = time.perf_counter() - began
        yield Step(number, int(rows.lengths.sum()), loss, grad_norm, lr, seconds)
