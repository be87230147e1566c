"""What must stay in float32 when a model's weights have 16 bits."""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch.nn.functional import linear


def keep_lora_apart(adapted: Any) -> None:
    """Move each LoRA out of a peft model into a hook, so that merging adds nothing to its layer.

    A bfloat16 weight near 0.02 moves in steps of 1e-4, and much of what LoRA learns is smaller.
    """
    for layer in adapted.modules():
        if issubclass(type(layer), LoraLayer):
            (name,) = layer.lora_A
            base, up = layer.get_base_layer(), layer.lora_B[name].weight.data
            base.register_buffer("down", layer.lora_A[name].weight.data.float(), persistent=False)
            base.register_buffer("up", up.float() * layer.scaling[name], persistent=False)
            base.register_forward_hook(_add_lora)
            up.zero_()


def _add_lora(layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    return (output + linear(linear(inputs[0].float(), layer.down), layer.up)).to(output.dtype)


def widen_logits(model: Any) -> None:
    """Compute the output layer in float32. Logits near 16 in bfloat16 tie, 0.125 apart."""
    head = model.get_output_embeddings()
    head.register_buffer("wide_weight", head.weight.data.float(), persistent=False)
    vars(head)["forward"] = partial(_wide_logits, head)


def _wide_logits(head: Any, states: torch.Tensor) -> torch.Tensor:
    bias = None if head.bias is None else head.bias.float()
    return linear(states.float(), head.wide_weight, bias)
