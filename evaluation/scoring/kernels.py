"""Faster matrix products on a CPU, for a model whose weights will not change again."""

from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

_LARGEST_BYTES = 2 * 2**30  # The weights are held twice, which a large model cannot afford.
_FEWEST_ROWS = 64  # Below this, as in generation, reading the weights is all the cost.
_USUAL_ROWS = 384


def prepack(model: Any) -> None:
    """Lay the linear layers' weights out for oneDNN once, where each product would do it anew.

    These are the operators that `torch.compile` uses for frozen weights, without its minutes of
    compiling. Where they are missing, or on another device, the model stays as it is.
    """
    layers = [layer for layer in model.base_model.modules() if type(layer) is torch.nn.Linear]
    if (
        model.device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        and _can_pack(model.dtype)
        and sum(layer.weight.nbytes for layer in layers) <= _LARGEST_BYTES
    ):
        for layer in layers:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _USUAL_ROWS)
            vars(layer)["forward"] = partial(_product, layer.weight, packed, layer.bias)


def _can_pack(dtype: torch.dtype) -> bool:
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32


def _product(weight: Any, packed: Any, bias: Any, inputs: torch.Tensor) -> Any:
    if inputs.numel() < _FEWEST_ROWS * weight.shape[1] or inputs.requires_grad:
        return linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
