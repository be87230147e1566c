"""FSDP for the frozen weights of the decoder's layers.

What is trained stays whole in each process, so any number of processes can continue a checkpoint.
Only the main process reads the weights. It sends them to the others a layer at a time, so neither
a GPU nor another process's host memory ever holds the whole model.
"""

import os
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from numerologic_core.errors import UsageError
from numerologic_core.modeling.devices import Placement
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup
from pretrain.settings import TrainSettings


def uses_fsdp(settings: TrainSettings, group: ProcessGroup) -> bool:
    """Say whether to shard: the settings or `accelerate launch` ask, and there are others."""
    asked = settings.fsdp or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
    if asked and settings.four_bit:
        raise UsageError("A 4-bit base model cannot be sharded. Launch without FSDP.")
    if asked and settings.full_finetune:
        raise UsageError("A full fine-tune has no frozen weights to shard. Launch without FSDP.")
    return asked and group.size > 1


def placement_before_sharding(placement: Placement, group: ProcessGroup) -> Placement:
    """Return where this process loads the model. On `meta`, weights take no memory."""
    return replace(placement, device=torch.device("cpu" if group.is_main_process else "meta"))


def _receive(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the main process's value of `tensor`, on `device`."""
    value = torch.empty_like(tensor, device=device) if tensor.is_meta else tensor.to(device)
    value = value.detach().contiguous()
    dist.broadcast(value, src=0)
    return value


def _receive_module(module: nn.Module, device: torch.device) -> None:
    """Fill the parameters and buffers that `module` holds itself. Tied weights stay tied."""
    for parameter in module.parameters(recurse=False):
        value = nn.Parameter(_receive(parameter, device), parameter.requires_grad)
        torch.utils.swap_tensors(parameter, value)
    for name, buffer in module.named_buffers(recurse=False):
        setattr(module, name, _receive(buffer, device))


def shard(model: PreTrainedModel, device: torch.device, group: ProcessGroup) -> None:
    """Move a model from `placement_before_sharding` to `device`, with its layers sharded."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    decoder = model.get_decoder()
    layers = [part for part in decoder.modules() if isinstance(part, GradientCheckpointingLayer)]
    if not layers:
        raise UsageError(f"{model.name_or_path} has no layers to shard. Drop {option('fsdp')}.")
    in_layers = {part for layer in layers for part in layer.modules()}
    for module in model.modules():
        if module not in in_layers:
            _receive_module(module, device)
    frozen = {p for layer in layers for p in layer.parameters() if not p.requires_grad}
    whole = set(decoder.parameters()) - frozen
    mesh = init_device_mesh(device.type, (group.size,))
    for layer in layers:
        for module in layer.modules():
            _receive_module(module, device)
        fully_shard(layer, mesh=mesh, ignored_params=whole)
    fully_shard(decoder, mesh=mesh, ignored_params=whole)
