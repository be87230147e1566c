"""Causal attention for training on a CPU, offered through transformers' `AttentionInterface`.

torch's CPU kernel multiplies small tiles, one head at a time, and computes much of the masked
half. Here a block of queries meets only the keys before it, and the heads that share a key go into
one product, so the work is a few large matrix products. Like that kernel, it keeps no weights for
the backward pass.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from numerologic_core.modeling.kernels import attention_name

NAME = "numerologic_blocks"
BLOCK = 128
_UNSUPPORTED = ("softcap", "position_bias", "s_aux")


def _product(left: Tensor, right: Tensor, scratch: Tensor) -> Tensor:
    shape = (*left.shape[:2], right.shape[2])
    return torch.bmm(left, right, out=scratch[: math.prod(shape)].view(shape))


class _Blocks:
    """Deals each block of queries over `lanes` copies of the keys.

    A batched product gives each thread whole matrices, so three heads would keep one of two
    threads idle for a third of the time.
    """

    def __init__(self, query: Tensor, key: Tensor):
        self.heads, self.length, _ = key.shape
        self.group = query.shape[1] // self.length
        threads = torch.get_num_threads()
        self.lanes = math.gcd(threads // math.gcd(threads, self.heads), BLOCK, self.length)
        self.query, self.key_t = query, self.copies(key.mT)

    def copies(self, tensor: Tensor) -> Tensor:
        return tensor.repeat_interleave(self.lanes, dim=0).contiguous()

    def deal(self, tensor: Tensor, start: int, end: int) -> Tensor:
        rows = tensor[:, start * self.group : end * self.group]
        return rows.reshape(self.heads * self.lanes, -1, tensor.shape[-1])

    def join(self, blocks: list[Tensor]) -> Tensor:
        return torch.cat([block.view(self.heads, -1, block.shape[-1]) for block in blocks], dim=1)

    def total(self, transposed_copies: Tensor) -> Tensor:
        return transposed_copies.unflatten(0, (self.heads, self.lanes)).sum(1).mT

    def scratch(self) -> Tensor:
        """Return room for any block's scores. Blocks of many sizes would fragment the heap."""
        return self.query.new_empty(self.heads * self.group * BLOCK * self.length)

    def weights(self) -> Iterator[tuple[int, int, Tensor]]:
        """Yield each block's start and end, and its attention to the keys up to there."""
        future = self.query.new_full((BLOCK, BLOCK), -torch.inf).triu(1)
        future = future.repeat_interleave(self.group, dim=0)
        scratch = self.scratch()
        for start in range(0, self.length, BLOCK):
            end = min(start + BLOCK, self.length)
            scores = _product(self.deal(self.query, start, end), self.key_t[:, :, :end], scratch)
            diagonal = scores.view(self.heads, -1, end)[:, :, start:]
            diagonal += future[: diagonal.shape[1], : end - start]
            yield start, end, torch.softmax(scores, -1, out=scores)


class _Causal(torch.autograd.Function):
    """Keys and values are (heads, length, width); queries are (heads, length × group, width)."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        ctx.save_for_backward(query, key, value)
        blocks = _Blocks(query, key)
        value = blocks.copies(value)
        return blocks.join([weights @ value[:, :end] for _, end, weights in blocks.weights()])

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = ctx.saved_tensors
        blocks = _Blocks(query, key)
        key, value_t = blocks.copies(key), blocks.copies(value.mT)
        d_query, d_key_t, d_value_t = [], torch.zeros_like(blocks.key_t), torch.zeros_like(value_t)
        scratch = blocks.scratch()
        for start, end, weights in blocks.weights():
            d_block = blocks.deal(d_out, start, end)
            d_value_t[:, :, :end] += d_block.mT @ weights
            d_scores = _product(d_block, value_t[:, :, :end], scratch)
            d_scores *= weights  # This line and the next are softmax's backward pass, in place.
            d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)
            d_query.append(d_scores @ key[:, :end])
            d_key_t[:, :, :end] += blocks.deal(query, start, end).mT @ d_scores
        return blocks.join(d_query), blocks.total(d_key_t), blocks.total(d_value_t)


def causal_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Attend causally, from (batch, heads, length, width) to (batch, length, heads, width)."""
    batch, heads, length, width = query.shape
    shared = key.shape[1]
    grouped = query.unflatten(1, (shared, -1)).transpose(2, 3).reshape(batch * shared, -1, width)
    out = _Causal.apply(grouped * scale, key.flatten(0, 1), value.flatten(0, 1))
    return out.view(batch, shared, length, -1).transpose(1, 2).reshape(batch, length, heads, -1)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """Use the blocks for plain causal attention, and torch's kernel for any other."""
    if (
        attention_mask is not None
        or query.shape[2] != key.shape[2]
        or options.get("dropout")
        or options.get("is_causal") is False
        or not getattr(module, "is_causal", True)
        or any(options.get(name) is not None for name in _UNSUPPORTED)
    ):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    # Under autocast, a rotary embedding may leave the queries and keys wider than the values.
    return causal_attention(query.to(value.dtype), key.to(value.dtype), value, scale), None


def use_blocks(model: PreTrainedModel) -> None:
    """Switch a model that uses torch's kernel over to the blocks."""
    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    if attention_name(model) == "sdpa" and model.is_backend_compatible():
        model.set_attn_implementation(NAME)
