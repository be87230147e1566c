"""A dry run of training: parameters, steps, memory and disk from a model's config alone."""

import math
import os
from dataclasses import dataclass
from functools import partial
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
from pretrain.checkpoints import KEPT_CHECKPOINTS
from pretrain.loop import accumulation
from pretrain.losses import load_loss
from pretrain.losses.term import NumberTerm
from pretrain.model.adapter import add_adapter
from pretrain.model.markers import embedding_tables
from pretrain.model.preparing import unfreeze
from pretrain.model.scratch import gpt_config
from pretrain.model.sharding import uses_fsdp
from pretrain.objective import SLICE_TOKENS, needs_full_logits
from pretrain.plan import (
    check_model,
    check_settings,
    check_tokenizer,
    dataset_tokenizer,
    model_tokenizer,
)
from pretrain.schedule import Schedule, batch_rows, make_schedule
from pretrain.settings import Architecture, TrainSettings

_NF4_BYTES = 0.5 + 4 / 64  # Half a byte a weight, and a float32 scale for every 64.
_LIBRARY_BYTES = 1e9  # torch and transformers on a CPU; the CUDA context on a GPU.


@dataclass(frozen=True)
class ModelSize:
    """The sizes of a base model, and of what a run trains and saves of it."""

    parameters: int
    in_layers: int  # The parameters outside the input embedding and the output layer.
    trainable: int
    full_logits: bool  # Training makes the logits of a whole micro-batch at once.
    saved_bytes: int  # Of a milestone's folder, with its tokenizer.

    def run_bytes(self, milestones: int) -> int:
        """Return the size of a finished run with so many milestones before its end."""
        return self.saved_bytes * (milestones + 1)

    @property
    def checkpoint_bytes(self) -> int:
        """The further room that a run needs until it ends.

        A checkpoint is a milestone, the trained weights again and Adam's two moments. The oldest
        is deleted only once the next is written.
        """
        return (KEPT_CHECKPOINTS + 1) * (self.saved_bytes + 12 * self.trainable)


def model_size(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast, arm: str, settings: TrainSettings
) -> ModelSize:
    """Measure a model on the `meta` device, where its weights take no memory."""
    format = get_format(arm)
    add_markers(tokenizer, format)
    with torch.device("meta"), without_hub_kernels(), torch.random.fork_rng([]):
        base = AutoModelForCausalLM.from_config(config)
        parameters, full_logits = base.num_parameters(), needs_full_logits(base)
        tables = [table.get_parameter("weight") for table in embedding_tables(base)]
        in_layers = parameters - sum(table.numel() for table in tables)
        prepare = unfreeze if settings.full_finetune else partial(add_adapter, settings=settings)
        model = prepare(base, make_codec(tokenizer, format), tokenizer)
    trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
    if settings.full_finetune:
        stored = base.num_parameters()
    elif settings.embeddings == "full" and len(tables) == 1:
        stored = trainable + parameters - in_layers  # peft stores a tied table for each use.
    else:
        stored = trainable
    tokenizer_bytes = len(tokenizer.backend_tokenizer.to_str(pretty=True).encode())
    return ModelSize(parameters, in_layers, trainable, full_logits, 4 * stored + tokenizer_bytes)


@dataclass(frozen=True)
class RunSize:
    """What a run of so many rows would take."""

    size: ModelSize
    steps: int
    placement: Placement
    processes: int
    micro_batches: int
    micro_batch_rows: int
    memory: dict[str, float]  # Bytes in each process, by use.

    @property
    def memory_bytes(self) -> int:
        """The memory that each process needs."""
        return round(sum(self.memory.values()))


@dataclass(frozen=True)
class Estimate(RunSize):
    """What a run on one arm of a dataset would take."""

    schedule: Schedule
    settings: TrainSettings
    term: NumberTerm | None

    def _method(self) -> list[tuple[str, str]]:
        settings, targets = self.settings, self.settings.lora_targets
        layers = targets if isinstance(targets, str) else ", ".join(targets)
        trained = (
            "all weights" if settings.full_finetune else f"LoRA of rank {settings.rank} on {layers}"
        )
        extra = f" + {self.term.weight:g} × {self.term.loss.name}" if self.term else ""
        return [
            ("Trained", trained),
            ("Learning rate", f"{settings.learning_rate:g}"),
            ("Loss", f"cross-entropy{extra}"),
        ]

    def rows(self) -> list[tuple[str, str]]:
        """Return the estimate as the rows of a table."""
        schedule, size = self.schedule, self.size
        split = f"{self.processes} × {self.micro_batches} × {self.micro_batch_rows}"
        return [
            *self._method(),
            ("Base parameters", f"{size.parameters:,}"),
            ("Trainable parameters", f"{size.trainable:,}"),
            ("Rows", f"{schedule.rows:,} of {schedule.seq_len:,} tokens"),
            ("Steps", f"{schedule.steps:,}"),
            ("Tokens per step", f"{schedule.batch_rows * schedule.seq_len:,}"),
            ("Processes × micro-batches × rows", split),
            ("Milestones before the end", f"{len(schedule.milestones):,}"),
            ("Device and precision", str(self.placement)),
            *((f"Memory: {use}", f"{size / 1e9:.1f} GB") for use, size in self.memory.items()),
            ("Memory per process, about", f"{self.memory_bytes / 1e9:.1f} GB"),
            ("Disk: the finished run", f"{size.run_bytes(len(schedule.milestones)) / 1e9:.2f} GB"),
            ("Disk: checkpoints on the way", f"{size.checkpoint_bytes / 1e9:.2f} GB"),
        ]


def _activations(
    config: PreTrainedConfig, settings: TrainSettings, tokens: int, width: int
) -> float:
    """Return what a Llama-like decoder keeps for the backward pass."""
    hidden, layers = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    # Two norms in float32; LoRA's four inputs; Q, K, V and their result; three tensors in the MLP.
    layer = 2 * 4 * hidden + width * (8 * hidden + 3 * inner)
    if settings.full_finetune or settings.lora_targets != "attention":
        layer += width * (2 * hidden + inner)  # The inputs of the MLP's three layers.
    if settings.full_finetune:
        layer += 2 * 4 * hidden  # What the norms' own weights multiply.
    kept = layers * width * hidden + layer if settings.gradient_checkpointing else layers * layer
    return float(tokens * (kept + layer))  # One more layer's worth for gradients in flight.


def _weights(
    size: ModelSize, layers: int, settings: TrainSettings, width: int, processes: int
) -> dict[str, float]:
    """Return the bytes that the weights take in one process, by use."""
    trained = {"trained weights, gradients, Adam": size.trainable * 16.0}
    if settings.full_finetune:
        frozen = max(0, size.parameters - size.trainable) * 4.0  # A vision tower.
        copies = size.in_layers * width if width < 4 else 0  # Autocast keeps those that it makes.
        others = {"frozen weights": frozen, "weights in 16 bits": copies}
        return trained | {use: memory for use, memory in others.items() if memory}
    in_layers = size.in_layers * (_NF4_BYTES if settings.four_bit else width)
    if uses_fsdp(settings, ProcessGroup(size=processes)):
        in_layers *= 1 / processes + 2 / layers  # Two layers are whole at a time.
    return {"frozen weights": in_layers + (size.parameters - size.in_layers) * width, **trained}


def _memory(
    config: PreTrainedConfig, size: ModelSize, settings: TrainSettings, tokens: int, width: int
) -> dict[str, float]:
    """Return the bytes beside the weights that micro-batches of `tokens` need, by use."""
    text = config.get_text_config()
    activations = _activations(text, settings, tokens, width)
    all_rows = settings.embeddings == "full" or settings.full_finetune
    table_width = width + 8 if all_rows else width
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
    return {"activations": activations, "loss": logits + table, "libraries": _LIBRARY_BYTES}


def _size_run(
    config: PreTrainedConfig,
    size: ModelSize,
    settings: TrainSettings,
    *,
    seq_len: int,
    rows: int,
    step_rows: int,
    processes: int,
) -> RunSize:
    placement = choose_placement(settings.device, settings.dtype, four_bit=settings.four_bit)
    width, layers = placement.dtype.itemsize, config.get_text_config().num_hidden_layers
    count, at_once = accumulation(
        min(step_rows, rows), seq_len, processes, settings.micro_batch_tokens
    )
    memory = _weights(size, layers, settings, width, processes)
    memory |= _memory(config, size, settings, at_once * seq_len, width)
    return RunSize(size, math.ceil(rows / step_rows), placement, processes, count, at_once, memory)


def _checked_config(model: AnyPath, settings: TrainSettings, seq_len: int) -> PreTrainedConfig:
    """Check what can be checked of a model without its weights, and return its config."""
    name = locate(model)
    if Path(name, MANIFEST).exists():  # A run or an export, which training refuses.
        check_model(name, settings, seq_len)
    config = load_config(name)
    check_settings(name, context_of(config), settings, seq_len)
    return config


def size_run(
    model: AnyPath | Architecture,
    format: str,
    settings: TrainSettings,
    *,
    seq_len: int,
    rows: int,
    processes: int = 1,
) -> RunSize:
    """Size a run without its dataset. `rows` counts all that it trains on, over every epoch."""
    if isinstance(model, Architecture):
        check_model(model, settings, seq_len)
        tokenizer = model_tokenizer(model)
        config: PreTrainedConfig = gpt_config(model, len(tokenizer))
        settings = settings.changed(full_finetune=True)  # It trains and saves as much.
    else:
        config = _checked_config(model, settings, seq_len)
        tokenizer = model_tokenizer(locate(model))
    return _size_run(
        config,
        model_size(config, tokenizer, format, settings),
        settings,
        seq_len=seq_len,
        rows=max(1, rows),
        step_rows=batch_rows(settings, seq_len, rows),
        processes=processes,
    )


def estimate(
    dataset: AnyPath, arm: str | Format, model: AnyPath, settings: TrainSettings
) -> Estimate:
    """Check the inputs and size the run. A folder with only a config.json will do as the model."""
    schedule = make_schedule(Dataset(dataset), arm, settings)
    name, config = locate(model), _checked_config(model, settings, schedule.seq_len)
    if os.path.isdir(name) and not any(Path(name).glob("tokenizer*")):
        note(f"{name} has no tokenizer, so the dataset's is assumed.")
    else:
        check_tokenizer(name, None, schedule.dataset)
    tokenizer, term = dataset_tokenizer(schedule), None
    if loss := load_loss(settings.loss):
        codec = make_codec(tokenizer, get_format(schedule.arm))
        term = NumberTerm(loss, settings.loss_weight, codec, tokenizer)
        term.note_reach(schedule.dataset, schedule.arm)
    run = _size_run(
        config,
        model_size(config, tokenizer, schedule.arm, settings),
        settings,
        seq_len=schedule.seq_len,
        rows=schedule.rows,
        step_rows=schedule.batch_rows,
        processes=ProcessGroup.launched().size,
    )
    return Estimate(**vars(run), schedule=schedule, settings=settings, term=term)
