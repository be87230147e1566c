"""Fitting a model's embedding tables and its tokenizer to each other."""

import torch
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from numerologic_core.errors import UsageError

_ROWS_AT_ONCE = 4096  # A whole table in float32 can take many gigabytes.


def fit_tokenizer(tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> list[int]:
    """Keep a base model's tokenizer from giving ids that the model has no row for.

    Some tokenizers end in a few added tokens that their model never had, such as one for images.
    Each becomes a special token, so a text that spells it stays ordinary text. Return the ids of
    those that were not special before.
    """
    rows, backend = config.get_text_config().vocab_size, tokenizer.backend_tokenizer
    added = backend.get_added_tokens_decoder()
    spare = range(rows, len(tokenizer))
    framing = (tokenizer.bos_token_id, tokenizer.eos_token_id)
    if any(id not in added or id in framing for id in spare):
        raise UsageError(
            f"The tokenizer of {tokenizer.name_or_path} has {len(tokenizer):,} ids, and the model "
            f"only {rows:,}. Ordinary text needs the rest, so give the model its own tokenizer."
        )
    ordinary = [id for id in spare if not added[id].special]
    backend.add_special_tokens([added[id].content for id in ordinary])
    return ordinary


@torch.no_grad()
def grow_vocabulary(model: PreTrainedModel, size: int) -> None:
    """Make room for `size` ids. A padded table already has it, and must not shrink.

    A new row is the mean of the old ones, and so is the same whenever the model is loaded. That
    matters for those that no adapter stores: the rows of a tokenizer's spare ids, and the markers'
    rows in a further table, such as Gemma 4's per-layer embeddings. As an output row, the mean
    gets no more probability than the average token.
    """
    if size <= len(model.get_input_embeddings().get_parameter("weight")):
        return
    shapes = {name: weight.shape for name, weight in model.named_parameters(remove_duplicate=False)}
    model.resize_token_embeddings(size, mean_resizing=False)
    for name, weight in model.named_parameters():
        if weight.shape != shapes[name]:
            rows = shapes[name][0]
            total = sum(part.float().sum(0) for part in weight[:rows].split(_ROWS_AT_ONCE))
            weight[rows:] = total / rows
