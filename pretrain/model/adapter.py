"""Giving a pretrained model its markers and its LoRA adapter."""

from typing import Any, cast

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import PreTrainedModel, PreTrainedTokenizerFast
from transformers.pytorch_utils import Conv1D

from numerologic_core.environment import without_hub_kernels
from numerologic_core.modeling.vocabulary import grow_vocabulary
from numerologic_core.tokenization.codec import Codec
from pretrain.model.markers import embedding_tables, initialise_markers
from pretrain.model.targets import target_modules
from pretrain.settings import TrainSettings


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
    tables = [names[table] for table in embedding_tables(model)]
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
        target_modules=target_modules(model, settings.lora_targets),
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
