"""Giving a pretrained model its markers and its LoRA adapter, and an optimiser for them."""

import re
from collections.abc import Sequence
from typing import Any, cast

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast
from transformers.pytorch_utils import Conv1D

from numerologic_core.environment import without_hub_kernels
from numerologic_core.errors import UsageError
from numerologic_core.modeling.devices import Placement
from numerologic_core.modeling.loading import load_weights
from numerologic_core.modeling.models import ModelInfo, load_config
from numerologic_core.modeling.vocabulary import grow_vocabulary
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup
from numerologic_core.tokenization.codec import Codec
from pretrain import sharding
from pretrain.kernels import use_fast_kernels
from pretrain.settings import TrainSettings

BETAS = (0.9, 0.99)


def _load_base(info: ModelInfo, placement: Placement) -> PreTrainedModel:
    """Load the base model without dropout, whose draws would depend on how a batch is split."""
    config = load_config(info.name, info.base_revision)
    text_config = config.get_text_config()
    for name, value in text_config.to_dict().items():
        if isinstance(value, float) and re.search("(dropout(_prob|_rate)?|pdrop|layerdrop)$", name):
            setattr(text_config, name, 0.0)
    return load_weights(info.name, info.base_revision, placement, config=config)


def _tables(model: PreTrainedModel) -> list[nn.Module]:
    """Return the input embedding and, unless it is tied to that, the output layer."""
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    return [inputs] if inputs.weight is outputs.weight else [inputs, outputs]


@torch.no_grad()
def initialise_markers(
    model: PreTrainedModel, codec: Codec, tokenizer: PreTrainedTokenizerFast
) -> None:
    """Start each marker as the mean of the characters it is like.

    The rows are chosen by id, since in a padded table they already exist but were never trained.
    """
    tensors = [table.get_parameter("weight") for table in _tables(model)]
    if (bias := getattr(model.get_output_embeddings(), "bias", None)) is not None:
        tensors.append(bias)
    for marker in codec.format.markers:
        # The last id, because some tokenizers put a space before a lone character.
        like = [tokenizer.encode(letter, add_special_tokens=False)[-1] for letter in marker.like]
        for tensor in tensors:
            tensor[codec.marker_ids[marker.text]] = tensor[like].float().mean(0)


def attention_projections(model: PreTrainedModel) -> list[str] | str:
    """Return peft's `target_modules` for Q, K, V and O of the text decoder.

    These are the shortest names that mean only those layers. Beside a vision tower, whose layers
    have the same names and never see text, it is a pattern that starts at the decoder.
    """
    linear = {
        name: type(model.get_submodule(name.rpartition(".")[0])).__name__.endswith("Attention")
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D)
    }
    decoder = model.get_decoder()
    prefix = next(f"{name}." for name, module in model.named_modules() if module is decoder)
    attention = [name for name, in_attention in linear.items() if in_attention]
    others = {name.rpartition(".")[2] for name, in_attention in linear.items() if not in_attention}
    paths = [name.split(".") for name in attention if name.startswith(prefix)]
    if not paths:
        raise UsageError(
            f"{model.name_or_path} has no attention projections to adapt. Choose a transformer."
        )
    names = sorted({".".join(path[-2:]) if path[-1] in others else path[-1] for path in paths})
    if len(paths) == len(attention):
        return names
    return rf"{re.escape(prefix)}.*\.({'|'.join(map(re.escape, names))})"


def add_adapter(
    model: PreTrainedModel,
    codec: Codec,
    tokenizer: PreTrainedTokenizerFast,
    settings: TrainSettings,
    revision: str | None = None,
) -> PeftModel:
    """Wrap `model` for training. All that is trained is float32, whatever the base is."""
    grow_vocabulary(model, codec.rows_needed)
    initialise_markers(model, codec, tokenizer)
    names = {module: name for name, module in model.named_modules()}
    tables = [names[table] for table in _tables(model)]
    options: dict[str, Any] = {}
    if settings.embeddings == "full":
        # Both are named even when tied: peft sees a tie only by names such as `lm_head`.
        both = [names[model.get_input_embeddings()], names[model.get_output_embeddings()]]
        options.update(modules_to_save=both, ensure_weight_tying=len(tables) == 1)
    elif codec.marker_ids:
        options["trainable_token_indices"] = {name: [*codec.marker_ids.values()] for name in tables}
    config = LoraConfig(
        task_type="CAUSAL_LM",
        revision=revision,
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.lora_dropout,
        target_modules=attention_projections(model),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in names),
        **options,
    )
    # Seeded only now: growing the table draws random numbers in one arm and not in the other.
    torch.manual_seed(settings.seed)
    with without_hub_kernels():
        adapted = cast(PeftModel, get_peft_model(model, config))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    return adapted


def prepare_model(
    info: ModelInfo,
    codec: Codec,
    tokenizer: PreTrainedTokenizerFast,
    settings: TrainSettings,
    placement: Placement,
    group: ProcessGroup,
) -> PeftModel:
    """Load the base model onto its device, with an adapter and ready to train."""
    fsdp = sharding.uses_fsdp(settings, group)
    loading = sharding.placement_before_sharding(placement, group) if fsdp else placement
    base = _load_base(info, loading)
    if kernels := use_fast_kernels(base, placement.device, liger=settings.liger):
        group.note(kernels)
    if settings.gradient_checkpointing:
        if not base.supports_gradient_checkpointing:
            raise UsageError(
                f"{info.name} cannot do {option('gradient_checkpointing')}. Leave it out."
            )
        base.activation_checkpointing_enable()
        base.disable_input_require_grads()  # Only the older, reentrant kind needs those.
    model = add_adapter(base, codec, tokenizer, settings, info.base_revision)
    # peft would widen each input to float32, only for autocast to narrow it again. Its documented
    # `disable_input_dtype_casting` fails on a model with trained marker rows.
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            layer.cast_input_dtype_enabled = False
    if settings.embeddings == "full":
        # The trained table is float32, and GPT-J's and Falcon's layers take only their own dtype.
        base.get_input_embeddings().register_forward_hook(
            lambda _table, _ids, embedded: embedded.to(placement.dtype)
        )
    if fsdp:
        sharding.shard(base, placement.device, group)
    return model


def make_optimizer(
    model: PeftModel, codec: Codec, settings: TrainSettings
) -> torch.optim.Optimizer:
    """Make an AdamW optimiser with one learning rate for LoRA and another for the embeddings."""
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    tables = [p for name, p in trained.items() if "lora_" not in name]
    full = settings.embeddings == "full"
    groups = [
        {"params": [p for name, p in trained.items() if "lora_" in name], "lr": settings.lr},
        {"params": tables, "lr": settings.embedding_lr if full else settings.marker_lr},
    ]
    optimizer = torch.optim.AdamW(groups, betas=BETAS, weight_decay=0, fused=True)
    if full and codec.marker_ids:
        rows = list(codec.marker_ids.values())
        _stretch_steps(optimizer, tables, rows, settings.marker_lr / settings.embedding_lr)
    return optimizer


def _stretch_steps(
    optimizer: torch.optim.Optimizer, tables: Sequence[torch.Tensor], rows: list[int], by: float
) -> None:
    """Give some rows of a table their own rate. Adam's step is proportional to its rate."""
    before: list[torch.Tensor] = []

    def remember(*_: object) -> None:
        before[:] = [table.data[rows] for table in tables]

    def stretch(*_: object) -> None:
        for table, old in zip(tables, before, strict=True):
            table.data[rows] = old + by * (table.data[rows] - old)

    optimizer.register_step_pre_hook(remember)
    optimizer.register_step_post_hook(stretch)
