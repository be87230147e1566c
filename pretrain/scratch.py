"""A new GPT and its optimiser, for training from scratch."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from transformers.utils import logging

from numerologic_core.errors import UsageError
from numerologic_core.modeling.devices import Placement
from numerologic_core.modeling.vocabulary import grow_vocabulary
from numerologic_core.options import option
from numerologic_core.tokenization.codec import Codec
from pretrain.adapter import BETAS, initialise_markers
from pretrain.settings import Architecture, TrainSettings


def make_gpt(
    shape: Architecture,
    codec: Codec,
    tokenizer: PreTrainedTokenizerFast,
    settings: TrainSettings,
    placement: Placement,
) -> tuple[GPT2LMHeadModel, torch.optim.Optimizer]:
    """Make a GPT and its optimiser. A seed gives every arm the same weights, but for markers."""
    if settings.fsdp or settings.four_bit:
        name = option("fsdp" if settings.fsdp else "four_bit", stage="train")
        raise UsageError(f"{name} is for a frozen base model. Leave it out to train from scratch.")
    logging.disable_progress_bar()
    config = GPT2Config(
        vocab_size=min([len(tokenizer), *codec.marker_ids.values()]),
        n_layer=shape.layers,
        n_head=shape.heads,
        n_embd=shape.width,
        n_positions=shape.context,
        activation_function="gelu",
        resid_pdrop=shape.dropout,
        embd_pdrop=shape.dropout,
        attn_pdrop=shape.dropout,
        bos_token_id=codec.bos_id,
        eos_token_id=codec.eos_id,
    )
    torch.manual_seed(settings.seed)
    model = GPT2LMHeadModel(config)
    grow_vocabulary(model, len(tokenizer))
    initialise_markers(model, codec, tokenizer)
    if settings.gradient_checkpointing:
        model.activation_checkpointing_enable()
    weights = list(model.to(placement.device).parameters())
    groups = [
        {"params": [p for p in weights if p.ndim > 1], "weight_decay": shape.weight_decay},
        {"params": [p for p in weights if p.ndim == 1], "weight_decay": 0},
    ]
    return model, torch.optim.AdamW(groups, lr=settings.lr, betas=BETAS, fused=True)
