"""A dry run of training: parameters, steps, memory and disk from a model's config alone."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedTokenizerFast

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.storage import AnyPath
from numerologic_core.console import note
from numerologic_core.environment import without_hub_kernels
from numerologic_core.formats import Format, get_format
from numerologic_core.modeling.devices import Placement, choose_placement
from numerologic_core.modeling.heldout import WINDOW_BYTES
from numerologic_core.modeling.models import context_of, load_config, locate
from numerologic_core.processes import ProcessGroup
from numerologic_core.tokenization.tokenizer import add_markers, make_codec
from pretrain.adapter import add_adapter
from pretrain.checkpoints import KEPT_CHECKPOINTS
from pretrain.loop import accumulation
from pretrain.objective import SLICE_TOKENS, needs_full_logits
from pretrain.schedule import Schedule, make_schedule
from pretrain.settings import TrainSettings
from pretrain.sharding import uses_fsdp
from pretrain.train import check_model, check_settings, check_tokenizer, dataset_tokenizer

_NF4_BYTES = 0.5 + 4 / 64  # Half a byte a weight, and a float32 scale for every 64.
_LIBRARY_BYTES = 1e9  # torch and transformers on a CPU; the CUDA context on a GPU.


@dataclass(frozen=True)
class ModelSize:
    """The sizes of a base model with its adapter."""

    parameters: int
    in_layers: int  # The parameters outside the input embedding and the output layer.
    trainable: int
    full_logits: bool  # Training makes the logits of a whole micro-batch at once.
    adapter_bytes: int  # Of a milestone's folder, with its tokenizer.

    def run_bytes(self, milestones: int) -> int:
        """Return the size of a finished run with so many milestones before its end."""
        return self.adapter_bytes * (milestones + 1)

    @property
    def checkpoint_bytes(self) -> int:
        """The further room that a run needs until it ends.

        A checkpoint is an adapter, the weights again and Adam's two moments. The oldest is deleted
        only once the next is written.
        """
        return (KEPT_CHECKPOINTS + 1) * (self.adapter_bytes + 12 * self.trainable)


def model_size(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast, arm: str, settings: TrainSettings
) -> ModelSize:
    """Measure a model on the `meta` device, where its weights take no memory."""
    format = get_format(arm)
    add_markers(tokenizer, format)
    with torch.device("meta"), without_hub_kernels(), torch.random.fork_rng([]):
        base = AutoModelForCausalLM.from_config(config)
        parameters, full_logits = base.num_parameters(), needs_full_logits(base)
        tables = {base.get_input_embeddings().weight, base.get_output_embeddings().weight}
        in_layers = parameters - sum(table.numel() for table in tables)
        adapted = add_adapter(base, make_codec(tokenizer, format), tokenizer, settings)
    trainable = sum(p.numel() for p in adapted.parameters() if p.requires_grad)
    # peft stores a tied table once for each of its two uses.
    stored = trainable
    if settings.embeddings == "full" and len(tables) == 1:
        stored += parameters - in_layers
    tokenizer_bytes = len(tokenizer.backend_tokenizer.to_str(pretty=True).encode())
    return ModelSize(parameters, in_layers, trainable, full_logits, 4 * stored + tokenizer_bytes)


@dataclass(frozen=True)
class Estimate:
    """What a run would take."""

    schedule: Schedule
    size: ModelSize
    placement: Placement
    processes: int
    micro_batches: int
    micro_batch_rows: int
    memory: dict[str, float]  # Bytes in each process, by use.

    def rows(self) -> list[tuple[str, str]]:
        """Return the estimate as the rows of a table."""
        schedule, size = self.schedule, self.size
        split = f"{self.processes} × {self.micro_batches} × {self.micro_batch_rows}"
        return [
            ("Base parameters", f"{size.parameters:,}"),
            ("Trainable parameters", f"{size.trainable:,}"),
            ("Rows", f"{schedule.rows:,} of {schedule.seq_len:,} tokens"),
            ("Steps", f"{schedule.steps:,}"),
            ("Tokens per step", f"{schedule.batch_rows * schedule.seq_len:,}"),
            ("Processes × micro-batches × rows", split),
            ("Milestones before the end", f"{len(schedule.milestones):,}"),
            ("Device and precision", str(self.placement)),
            *((f"Memory: {use}", f"{size / 1e9:.1f} GB") for use, size in self.memory.items()),
            ("Memory per process, about", f"{sum(self.memory.values()) / 1e9:.1f} GB"),
            ("Disk: the finished run", f"{size.run_bytes(len(schedule.milestones)) / 1e9:.2f} GB"),
            ("Disk: checkpoints on the way", f"{size.checkpoint_bytes / 1e9:.2f} GB"),
        ]


def _activations(config: PreTrainedConfig, tokens: int, width: int, recomputed: bool) -> float:
    """Return what a Llama-like decoder with frozen weights keeps for the backward pass."""
    hidden, layers = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    # Two norms in float32; LoRA's four inputs; Q, K, V and their result; three tensors in the MLP.
    layer = 2 * 4 * hidden + width * (8 * hidden + 3 * inner)
    kept = layers * width * hidden + layer if recomputed else layers * layer
    return float(tokens * (kept + layer))  # One more layer's worth for gradients in flight.


def _memory(
    config: PreTrainedConfig, size: ModelSize, settings: TrainSettings, tokens: int, width: int
) -> dict[str, float]:
    """Return the bytes that one process needs for micro-batches of `tokens`, by use."""
    text, group = config.get_text_config(), ProcessGroup.launched()
    layers = size.in_layers * (_NF4_BYTES if settings.four_bit else width)
    if uses_fsdp(settings, group):
        layers *= 1 / group.size + 2 / text.num_hidden_layers  # Two layers are whole at a time.
    activations = _activations(text, tokens, width, settings.gradient_checkpointing)
    table_width = width + 8 if settings.embeddings == "full" else width
    table = text.vocab_size * text.hidden_size * table_width
    if size.full_logits:
        # The model's logits; then their log-softmax and two gradients, in float32.
        logits = tokens * text.vocab_size * (width + 12.0)
    else:
        logits = min(tokens, SLICE_TOKENS) * text.vocab_size * 8.0
    if settings.heldout_docs:
        # Held-out text is scored with full logits, in the room that the activations have left.
        window = min(WINDOW_BYTES, context_of(config))
        logits = max(logits, window * text.vocab_size * (width + 8.0) - activations)
    return {
        "frozen weights": layers + (size.parameters - size.in_layers) * width,
        "trained weights, gradients, Adam": size.trainable * 16.0,
        "activations": activations,
        "loss": logits + table,
        "libraries": _LIBRARY_BYTES,
    }


def estimate(
    dataset: AnyPath, arm: str | Format, model: AnyPath, settings: TrainSettings
) -> Estimate:
    """Check the inputs and size the run. A folder with only a config.json will do as the model."""
    schedule = make_schedule(Dataset(dataset), arm, settings)
    name = locate(model)
    if Path(name, MANIFEST).exists():  # A run or an export, which training refuses.
        check_model(name, settings, schedule.seq_len)
    config = load_config(name)
    check_settings(name, context_of(config), settings, schedule.seq_len)
    if os.path.isdir(name) and not any(Path(name).glob("tokenizer*")):
        note(f"{name} has no tokenizer, so the dataset's is assumed.")
    else:
        check_tokenizer(name, None, schedule.dataset)
    size = model_size(config, dataset_tokenizer(schedule), schedule.arm, settings)
    placement = choose_placement(settings.device, settings.dtype, four_bit=settings.four_bit)
    processes = ProcessGroup.launched().size
    count, rows = accumulation(schedule, processes, settings.micro_batch_tokens)
    memory = _memory(config, size, settings, rows * schedule.seq_len, placement.dtype.itemsize)
    return Estimate(schedule, size, placement, processes, count, rows, memory)
