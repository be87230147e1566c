"""What must stay in float32 when a model's weights have 16 bits or 4."""

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import PreTrainedModel


def keep_lora_apart(adapted: PeftModel) -> None:
    """Move each LoRA out of a peft model into a hook on its layer, so that it is never merged.

    A bfloat16 weight near 0.02 moves in steps of 1e-4, and much of what LoRA learns is smaller.
    """
    for path, layer in list(adapted.named_modules()):
        if issubclass(type(layer), LoraLayer):
            (name,) = layer.lora_A
            base, up = layer.get_base_layer(), layer.lora_B[name].weight.data
            base.register_buffer("down", layer.lora_A[name].weight.data.float(), persistent=False)
            base.register_buffer("up", up.float() * layer.scaling[name], persistent=False)
            base.register_forward_hook(_add_lora)
            adapted.set_submodule(path, base)


def _add_lora(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    down, up = layer.get_buffer("down"), layer.get_buffer("up")
    return (output + linear(linear(inputs[0].to(down), down), up)).to(output.dtype)


def widen_logits(model: PreTrainedModel) -> None:
    """Compute the output layer in float32. Logits near 16 in bfloat16 tie, 0.125 apart."""
    head = model.get_output_embeddings()
    # New parameters, since the old weight may be tied to the input embedding.
    for name, parameter in list(head.named_parameters()):
        head.register_parameter(name, nn.Parameter(parameter.data.to(torch.float32)))
    head.register_forward_pre_hook(lambda _head, inputs: inputs[0].float())
