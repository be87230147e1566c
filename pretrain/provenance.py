"""What a run records of its data, its optimiser and its hardware, for a report's methods."""

import torch

from numerologic_core.artifacts.provenance import (
    DataRecord,
    FormatRecord,
    OptimizerRecord,
    Provenance,
)
from pretrain.loop import MAX_GRAD_NORM
from pretrain.objective import Objective
from pretrain.schedule import FINAL_RATE, Schedule


def provenance_of(
    schedule: Schedule, objective: Objective, optimizer: torch.optim.Optimizer
) -> Provenance:
    """Describe a run that is about to take its first step."""
    dataset, groups = schedule.dataset, optimizer.param_groups
    return Provenance(
        data=DataRecord.of(dataset, schedule.arm),
        format=FormatRecord.of(dataset.format(schedule.arm)),
        optimizer=OptimizerRecord(
            name=type(optimizer).__name__,
            betas=optimizer.defaults["betas"],
            weight_decay=max(group["weight_decay"] for group in groups),
            max_grad_norm=MAX_GRAD_NORM,
            warmup_steps=schedule.warmup_steps,
            final_rate=FINAL_RATE,
            trained_parameters=sum(p.numel() for group in groups for p in group["params"]),
            loss_weight=objective.term.weight if objective.term else None,
        ),
        versions={"build": dataset.manifest.versions},
        hardware={"train": [objective.placement.hardware()]},
    )
