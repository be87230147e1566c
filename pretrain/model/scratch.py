"""A new GPT, for training from scratch."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from transformers.utils import logging

from numerologic_core.modeling.vocabulary import grow_vocabulary
from numerologic_core.tokenization.codec import Codec
from pretrain.model.markers import initialise_markers
from pretrain.settings import Architecture, TrainSettings


def gpt_config(shape: Architecture, vocabulary: int, codec: Codec | None = None) -> GPT2Config:
    """Return the config of a GPT with so many ids."""
    return GPT2Config(
        vocab_size=vocabulary,
        n_layer=shape.layers,
        n_head=shape.heads,
        n_embd=shape.width,
        n_positions=shape.context,
        activation_function="gelu",
        resid_pdrop=shape.dropout,
        embd_pdrop=shape.dropout,
        attn_pdrop=shape.dropout,
        bos_token_id=codec.bos_id if codec else None,
        eos_token_id=codec.eos_id if codec else None,
    )


def make_gpt(
    shape: Architecture, codec: Codec, tokenizer: PreTrainedTokenizerFast, settings: TrainSettings
) -> GPT2LMHeadModel:
    """Make a GPT. A seed gives every arm the same weights, but for its markers."""
    logging.disable_progress_bar()
    config = gpt_config(shape, min([len(tokenizer), *codec.marker_ids.values()]), codec)
    torch.manual_seed(settings.seed)
    model = GPT2LMHeadModel(config)
    grow_vocabulary(model, len(tokenizer))
    initialise_markers(model, codec, tokenizer)
    if settings.gradient_checkpointing:
        model.activation_checkpointing_enable()
    return model
