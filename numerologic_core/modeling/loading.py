"""Loading a model's weights onto their device, together with the codec of its number format."""

import json
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import PeftModel, load_peft_weights
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import (
    AutoModelForCausalLM,
    BitsAndBytesConfig,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)
from transformers.utils import logging

from numerologic_core import hub
from numerologic_core.artifacts.checksums import ADAPTER_CONFIG, BASE_PATH, weights_sha256
from numerologic_core.artifacts.run import RunManifest
from numerologic_core.artifacts.storage import Folder
from numerologic_core.environment import without_hub_kernels
from numerologic_core.errors import UsageError
from numerologic_core.formats import get_format
from numerologic_core.modeling.devices import Placement, choose_placement, gpus
from numerologic_core.modeling.foreign import ForeignAdapter
from numerologic_core.modeling.kept_base import base_model
from numerologic_core.modeling.models import (
    ModelInfo,
    describe,
    foreign_tokenizer,
    format_of_markers,
    load_config,
)
from numerologic_core.modeling.vocabulary import fit_tokenizer, grow_vocabulary
from numerologic_core.tokenization.codec import Codec
from numerologic_core.tokenization.tokenizer import load_tokenizer, make_codec

# Of each GPU's free memory. The rest is for activations and the float32 output layer.
_SHARE_FOR_WEIGHTS = 0.85


class Loaded(NamedTuple):
    """A model on its device, with all that is needed to give it text."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerFast
    codec: Codec
    info: ModelInfo


def _loading_options(placement: Placement) -> dict[str, Any]:
    """Return the arguments that have `from_pretrained` read each weight straight to its device."""
    options: dict[str, Any] = {"dtype": placement.dtype, "device_map": {"": placement.device}}
    if placement.spread:
        free = {gpu.index: torch.get_device_module(gpu).mem_get_info(gpu)[0] for gpu in gpus()}
        options["device_map"] = "balanced"
        options["max_memory"] = {gpu: int(size * _SHARE_FOR_WEIGHTS) for gpu, size in free.items()}
    if placement.four_bit:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=placement.dtype
        )
    return options


def load_weights(
    name: str, revision: str | None, placement: Placement, **options: Any
) -> PreTrainedModel:
    """Load a causal language model, refusing a checkpoint that would leave some weights random."""
    logging.disable_progress_bar()
    with hub.loading("model", name), without_hub_kernels():
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            trust_remote_code=False,
            use_kernels=False,
            output_loading_info=True,
            **_loading_options(placement),
            **options,
        )
    model: PreTrainedModel = loaded[0]
    if missing := loaded[1]["missing_keys"]:
        raise UsageError(
            f"{name} lacks the weights {min(missing)}. Give a whole causal language model."
        )
    if placement.spread and any(weight.is_meta for weight in model.parameters()):
        # transformers would read the rest from disk in every forward pass.
        raise torch.OutOfMemoryError(f"{name} does not fit in the GPUs together.")
    layer: Any
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            # On such a CPU, bitsandbytes would repack the weights for inference in bfloat16 only.
            layer.support_avx512bf16_for_cpu = False
    return model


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
    for layer in head.modules():  # An adapter may have wrapped it.
        for name, parameter in list(layer.named_parameters(recurse=False)):
            layer.register_parameter(name, nn.Parameter(parameter.data.to(torch.float32)))
    head.register_forward_pre_hook(lambda _head, inputs: inputs[0].float())


def _load_adapted(
    run: Path, vocabulary: int, placement: Placement, *, apart: bool
) -> PreTrainedModel:
    """Load a run's base model and merge its adapter in, or keep the LoRA `apart` in float32."""
    manifest = RunManifest.read(Folder.at(run))
    with hub.loading("adapter", str(run)):
        base = json.loads((run / ADAPTER_CONFIG).read_bytes())[BASE_PATH]
    if manifest.base_revision is None and not (
        os.path.isdir(base) and weights_sha256(Path(base)) == manifest.base_identity
    ):
        raise UsageError(
            f"The model that {run} was trained from is no longer at {base}. Put it back, or "
            f"set {BASE_PATH} in the run's {ADAPTER_CONFIG} to where it is now."
        )
    if manifest.base_revision and base != manifest.base_model and not os.path.isdir(base):
        raise UsageError(
            f"{run / ADAPTER_CONFIG} names the model {base}, but the run was trained from "
            f"{manifest.base_model}. Set its {BASE_PATH} back to that."
        )
    load = partial(load_weights, base, manifest.base_revision, placement)
    model = base_model(load, manifest.base_identity, placement, merging=not apart)
    grow_vocabulary(model, vocabulary)
    with hub.loading("adapter", str(run)), without_hub_kernels(), warnings.catch_warnings():
        # peft loads GPT-2's fully trained, tied table as two equal ones, and warns of it twice.
        warnings.filterwarnings("ignore", ".*(ensure_weight_tying|no longer tied)")
        adapted = PeftModel.from_pretrained(model, run, torch_device="cpu")
        if apart:
            keep_lora_apart(adapted)
        merged: PreTrainedModel = adapted.merge_and_unload()
    return merged


def _load_foreign(
    adapter: ForeignAdapter, info: ModelInfo, placement: Placement
) -> PreTrainedModel:
    """Load a base model with peft's own layers in it. Nothing is merged, so nothing is rounded."""
    model = load_weights(info.base_model, info.base_revision, placement)
    folder = str(adapter.weights().parent)
    with hub.loading("adapter", adapter.name), without_hub_kernels():
        # An adapter that was trained with a resized embedding table holds all of that table.
        table = model.get_input_embeddings()
        path = next(path for path, layer in model.named_modules() if layer is table)
        stored = load_peft_weights(folder, device="cpu")
        for key in (f"{path}.weight", f"{path}.base_layer.weight"):
            if (rows := stored.get(f"base_model.model.{key}")) is not None:
                grow_vocabulary(model, len(rows))
                model.resize_token_embeddings(len(rows))
        PeftModel.from_pretrained(model, folder, torch_device="cpu", strict_adapter_check="error")
    return model  # peft has changed it in place.


def load_model(
    name_or_path: str | os.PathLike[str],
    placement: Placement | None = None,
    *,
    for_saving: bool = False,
) -> Loaded:
    """Load a model in eval mode, with its adapter and the codec of its format.

    Below 32 bits, LoRA and the logits stay in float32, unless the weights are `for_saving`.
    """
    placement = placement or choose_placement()
    info = describe(name_or_path)
    narrow = placement.precision != "float32" and not for_saving
    if info.adapter and (adapter := ForeignAdapter.find(info.name)):
        tokenizer, model = foreign_tokenizer(adapter, info), _load_foreign(adapter, info, placement)
        fit_tokenizer(tokenizer, model.config)
        codec = make_codec(tokenizer, get_format(info.format))
    else:
        revision = None if info.trained else info.base_revision
        tokenizer = load_tokenizer(info.name, revision=revision)
        if not info.trained:
            _refuse_stray_markers(info.name, tokenizer)
            fit_tokenizer(tokenizer, load_config(info.name, revision))
        codec = make_codec(tokenizer, get_format(info.format))
        if Path(info.name, ADAPTER_CONFIG).exists():
            model = _load_adapted(Path(info.name), codec.rows_needed, placement, apart=narrow)
        else:
            model = load_weights(info.name, revision, placement)
    if narrow:
        widen_logits(model)
    return Loaded(model.eval().requires_grad_(False), tokenizer, codec, info)


def _refuse_stray_markers(name: str, tokenizer: PreTrainedTokenizerFast) -> None:
    """Refuse a model that other tools merged: it has our markers, and no record of them."""
    if format := format_of_markers(tokenizer):
        raise UsageError(
            f"{name} has the markers of the {format} format, but no record of its training. "
            "Give its run folder, or what `numerologic export` makes of that."
        )
