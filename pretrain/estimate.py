"""`train --dry-run`: parameters, steps and memory from a model's config alone."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from numerologic.console import note
from numerologic.dataset import Dataset
from numerologic.folders import MANIFEST
from numerologic.formats import get_format
from numerologic.launcher import process_count
from numerologic.models import context_of, has_bfloat16, load_config, locate
from numerologic.tokenizer import load_tokenizer, make_codec
from pretrain.adapter import add_adapter
from pretrain.loop import accumulation
from pretrain.objective import CHUNK
from pretrain.schedule import Schedule, make_schedule
from pretrain.settings import TrainSettings
from pretrain.train import check_model, check_settings, check_tokenizer

_NF4_BYTES = 0.5 + 4 / 64  # Half a byte a weight, and a float32 scale for every 64.
_LIBRARY_BYTES = 1e9  # torch and transformers on a CPU; the CUDA context on a GPU.


@dataclass(frozen=True)
class Estimate:
    schedule: Schedule
    parameters: int
    trainable: int
    dtype: str
    processes: int
    parts: int
    part_rows: int
    memory: dict[str, float]  # Bytes in each process, by use.

    def rows(self) -> list[tuple[str, str]]:
        schedule = self.schedule
        return [
            ("Base parameters", f"{self.parameters:,}"),
            ("Trainable parameters", f"{self.trainable:,}"),
            ("Rows", f"{schedule.rows:,} of {schedule.seq_len:,} tokens"),
            ("Steps", f"{schedule.steps:,}"),
            ("Tokens a step", f"{schedule.batch_rows * schedule.seq_len:,}"),
            ("Processes × passes × rows", f"{self.processes} × {self.parts} × {self.part_rows}"),
            ("Milestones before the end", f"{len(schedule.milestones):,}"),
            ("Precision", self.dtype),
            *((f"Memory: {use}", f"{size / 1e9:.1f} GB") for use, size in self.memory.items()),
            ("Memory a process, about", f"{sum(self.memory.values()) / 1e9:.1f} GB"),
        ]


def _activations(config: Any, tokens: int, width: int, recomputed: bool) -> float:
    """What a Llama-like decoder with frozen weights keeps for the backward pass."""
    hidden, layers = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    # Two norms in float32; LoRA's four inputs; Q, K, V and their result; three tensors in the MLP.
    layer = 2 * 4 * hidden + width * (8 * hidden + 3 * inner)
    kept = layers * width * hidden + layer if recomputed else layers * layer
    return float(tokens * (kept + layer))  # One more layer's worth for gradients in flight.


def estimate(dataset: str | Path, arm: str, model: str | Path, settings: TrainSettings) -> Estimate:
    """Check the inputs and size the run. A folder with only a config.json will do as the model."""
    format = get_format(arm)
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
    with tempfile.TemporaryDirectory() as folder:
        schedule.dataset.copy_tokenizer(arm, Path(folder))
        tokenizer = load_tokenizer(folder)
    with torch.device("meta"):
        base = AutoModelForCausalLM.from_config(config)
        parameters = base.num_parameters()
        tables = {base.get_input_embeddings().weight, base.get_output_embeddings().weight}
        in_layers = parameters - sum(table.numel() for table in tables)
        adapted = add_adapter(base, make_codec(tokenizer, format), tokenizer, settings)
    trainable = sum(p.numel() for p in adapted.parameters() if p.requires_grad)

    dtype = settings.dtype
    if dtype == "auto":
        gpu = torch.cuda.is_available() and has_bfloat16(torch.device("cuda"))
        dtype = "bfloat16" if gpu else "float32"
    width = getattr(torch, dtype).itemsize
    processes = process_count()
    parts, part_rows = accumulation(schedule, processes, settings.micro_batch_tokens)
    tokens = part_rows * schedule.seq_len
    text = config.get_text_config()
    layers = in_layers * (_NF4_BYTES if settings.four_bit else width)
    if settings.fsdp and processes > 1:
        layers *= 1 / processes + 2 / text.num_hidden_layers  # Two layers are whole at a time.
    table = text.vocab_size * text.hidden_size
    memory = {
        "frozen weights": layers + (parameters - in_layers) * width,
        "trained weights, gradients, Adam": trainable * 16.0,
        "activations": _activations(text, tokens, width, settings.gradient_checkpointing),
        "loss": min(tokens, CHUNK) * text.vocab_size * 8.0
        + table * (width + (8 if settings.embeddings == "full" else 0)),
        "libraries": _LIBRARY_BYTES,
    }
    return Estimate(schedule, parameters, trainable, dtype, processes, parts, part_rows, memory)
