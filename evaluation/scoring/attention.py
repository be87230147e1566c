"""Attention under a sparse mask on a CPU, offered through transformers' `AttentionInterface`.

torch's kernel computes every score and then masks it, though a pass over several questions shows
each query only a few of the keys. Here a block of queries meets only the keys that it may see.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

BLOCK = 96
_NAME = "numerologic_visible"


def _attend(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """In float32, which at these sizes is the faster for 16-bit inputs too."""
    blocks = []
    for queries, mask in zip(query.split(BLOCK, 2), attention_mask.split(BLOCK, 2), strict=True):
        seen = torch.nonzero(mask[0, 0].amax(0) == 0)[:, 0]
        attended = scaled_dot_product_attention(
            queries.float(),
            key.index_select(2, seen).float(),
            value.index_select(2, seen).float(),
            mask.index_select(3, seen).float(),
            scale=options.get("scaling"),
            enable_gqa=True,
        )
        blocks.append(attended.transpose(1, 2).to(value.dtype))
    return torch.cat(blocks, 1), None


@contextmanager
def visible_keys_only(model: Any) -> Iterator[None]:
    """For passes over one row, whose additive mask is zero where a key is visible."""
    if model.device.type != "cpu" or model.config._attn_implementation != "sdpa":
        yield
        return
    AttentionInterface.register(_NAME, _attend)
    model.config._attn_implementation = _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = "sdpa"
