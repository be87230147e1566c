"""AdamW, with the learning rates and the weight decay of each way to train."""

import torch
from peft import PeftModel
from transformers import PreTrainedModel

from numerologic_core.tokenization.codec import Codec
from pretrain.model.markers import rows_by_id, stretch_steps
from pretrain.settings import Architecture, TrainSettings

_BETAS = (0.9, 0.99)


def make_optimizer(
    model: PreTrainedModel | PeftModel, codec: Codec, settings: TrainSettings
) -> torch.optim.Optimizer:
    """Make the optimiser of a pretrained model, in which the markers have their own rate."""
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    tables: list[torch.Tensor]
    if isinstance(model, PeftModel):
        tables = [p for name, p in trained.items() if "lora_" not in name]
        all_rows = settings.embeddings == "full"
        table_rate = settings.embedding_lr if all_rows else settings.marker_lr
    else:
        tables, all_rows, table_rate = rows_by_id(model), True, settings.learning_rate
    others = [p for p in trained.values() if not any(p is table for table in tables)]
    groups = [
        {"params": others, "lr": settings.learning_rate},
        {"params": tables, "lr": table_rate},
    ]
    optimizer = torch.optim.AdamW(groups, betas=_BETAS, weight_decay=0, fused=True)
    if all_rows and codec.marker_ids:
        rows = list(codec.marker_ids.values())
        stretch_steps(optimizer, tables, rows, settings.marker_lr / table_rate)
    return optimizer


def make_scratch_optimizer(
    model: PreTrainedModel, shape: Architecture, settings: TrainSettings
) -> torch.optim.Optimizer:
    """Make the optimiser of a new model, which has one rate and decays only its matrices."""
    weights = list(model.parameters())
    groups = [
        {"params": [p for p in weights if p.ndim > 1], "weight_decay": shape.weight_decay},
        {"params": [p for p in weights if p.ndim == 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, lr=settings.learning_rate, betas=_BETAS, fused=True)
