"""Choosing the linear layers of a model's text decoder that get a LoRA."""

import re

import torch
from torch import nn
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from numerologic_core.environment import without_hub_kernels
from numerologic_core.errors import UsageError, did_you_mean
from numerologic_core.options import option


def _endings(path: str) -> list[str]:
    """Return the names by which peft knows a module: `b.c` and `c` for `b.c`, shortest first."""
    parts = path.split(".")
    return [".".join(parts[start:]) for start in reversed(range(len(parts)))]


def expert_blocks(model: PreTrainedModel) -> list[str]:
    """Return the paths of a model's mixtures of experts, if it has any."""
    blocks = model.named_modules()
    return [path for path, block in blocks if "experts" in dict(block.named_children())]


def _routes(path: str, blocks: list[str]) -> bool:
    """Say whether a linear layer is a routed expert's, or a router. A shared expert is neither."""
    for block in blocks:
        if path.startswith(f"{block}."):
            child = path.removeprefix(f"{block}.").partition(".")[0]
            return child == "experts" or "router" in child or child.split("_")[-1] == "gate"
    return False


def _chosen(model: PreTrainedModel, linear: list[str], targets: str | tuple[str, ...]) -> list[str]:
    """Return those of the decoder's `linear` layers that the setting `lora_targets` means."""
    if targets == "all":
        blocks = expert_blocks(model)
        return [path for path in linear if not _routes(path, blocks)]
    if targets == "attention":
        parents = {path: model.get_submodule(path.rpartition(".")[0]) for path in linear}
        return [path for path in linear if type(parents[path]).__name__.endswith("Attention")]
    known = {ending for path in linear for ending in _endings(path)}
    for name in targets:
        if name not in known:
            names = sorted({_endings(path)[0] for path in linear})
            raise UsageError(
                f"{option('lora_targets', stage='train')}: The decoder of {model.name_or_path} has "
                f"no linear layer {name!r}.{did_you_mean(name, names)} Choose from: "
                f"{', '.join(names)}. Or give attention or all, alone."
            )
    return [path for path in linear if not set(targets).isdisjoint(_endings(path))]


def target_modules(model: PreTrainedModel, targets: str | tuple[str, ...]) -> list[str] | str:
    """Return peft's `target_modules` for the setting `lora_targets`.

    These are the shortest names that mean only the chosen layers. Beside a vision tower, whose
    layers have the same names and never see text, it is a pattern that starts at the decoder.
    """
    modules, decoder = dict(model.named_modules()), model.get_decoder()
    prefix = next(f"{path}." for path, module in modules.items() if module is decoder)
    inside = {path for path in modules if path.startswith(prefix)}
    linear = [path for path in inside if isinstance(modules[path], nn.Linear | Conv1D)]
    if not (chosen := _chosen(model, linear, targets)):
        raise UsageError(
            f"{model.name_or_path} has no attention projections to adapt. Choose a transformer, "
            f"or other {option('lora_targets', stage='train')}."
        )
    ambiguous = {ending for path in inside.difference(chosen) for ending in _endings(path)}
    if expert_blocks(model):
        # peft would take a bare `up_proj` to mean the routed experts' fused weights as well.
        ambiguous |= {_endings(path)[0] for path in chosen}
    names = sorted({next(n for n in _endings(path) if n not in ambiguous) for path in chosen})
    if all(set(names).isdisjoint(_endings(path)) for path in modules.keys() - inside):
        return names
    return rf"{re.escape(prefix)}(.*\.)?({'|'.join(map(re.escape, names))})"


def check_targets(config: PreTrainedConfig, targets: str | tuple[str, ...]) -> None:
    """Refuse targets that a model lacks. On the `meta` device its weights take no memory."""
    with torch.device("meta"), without_hub_kernels(), torch.random.fork_rng([]):
        target_modules(AutoModelForCausalLM.from_config(config), targets)
