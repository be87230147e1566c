"""A trial of a few seconds, which measures how fast this device trains and scores a model."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from numerologic_core.artifacts.dataset import Rows
from numerologic_core.formats import get_format
from numerologic_core.modeling.devices import choose_placement, without_cudnn_attention
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup
from numerologic_core.tokenization.codec import Codec
from numerologic_core.tokenization.tokenizer import add_markers, make_codec
from pretrain.loop import fit
from pretrain.losses import load_loss
from pretrain.losses.term import NumberTerm
from pretrain.model.kernels import reusing_memory
from pretrain.model.preparing import prepare_model
from pretrain.objective import Objective
from pretrain.plan import check_model, model_tokenizer
from pretrain.settings import Architecture, TrainSettings

SECONDS = 3.0  # Of training, and again of scoring. Each takes at least one batch after its warm-up.
_TOKENS_BETWEEN_NUMBERS = 40


@dataclass(frozen=True)
class Speed:
    """The tokens per second of one process."""

    training: float
    scoring: float
    device: str  # With its precision, such as `cpu in float32`.


@dataclass(frozen=True)
class _RandomRows:
    """Stands for a schedule. Its rows are random ids, with numbers for a number loss to meet."""

    codec: Codec
    vocabulary: int
    seq_len: int
    batch_rows: int
    seed: int = 0

    @property
    def rows(self) -> int:
        return self.batch_rows

    def rate(self, step: int) -> float:
        return 0.01  # As in a warm-up, so that learning noise does not make the model diverge.

    def batches(self, done: int = 0) -> Iterator[Rows]:
        rng, size = np.random.default_rng(self.seed), self.batch_rows * self.seq_len
        numbers = self.codec.encode_batch([f" {number} " for number in range(7, 3000, 13)])
        while True:
            ids = rng.integers(self.vocabulary, size=size)
            for start in range(0, size, _TOKENS_BETWEEN_NUMBERS):
                number = numbers[rng.integers(len(numbers))][: size - start]
                ids[start : start + len(number)] = number
            yield Rows(ids.reshape(self.batch_rows, self.seq_len), None)


def _tokens_per_second(batches: Iterator[int]) -> float:
    """Time some work that yields the tokens of each batch. The first batch is a warm-up."""
    next(batches)
    began, tokens = time.perf_counter(), 0
    while True:
        tokens += next(batches)
        if (seconds := time.perf_counter() - began) >= SECONDS:
            return tokens / seconds


def _score(objective: Objective, course: _RandomRows) -> Iterator[int]:
    model, placement = objective.model.eval(), objective.placement
    for rows in course.batches():
        ids = torch.tensor(rows.input_ids, device=placement.device)
        with torch.no_grad(), placement.autocast(), without_cudnn_attention():
            # Reading a value waits for a GPU to finish.
            model(input_ids=ids, use_cache=False).logits[0, 0, 0].item()
        yield ids.numel()


def measure_speed(
    model: str | Architecture, format: str, settings: TrainSettings, seq_len: int
) -> Speed:
    """Load a model as training does, and time it on random rows in this process. Write nothing.

    A step here is one micro-batch, so the optimiser weighs more than in a run with larger steps.
    """
    info = check_model(model, settings, seq_len)
    base = model if isinstance(model, Architecture) else info
    tokenizer = model_tokenizer(model if isinstance(model, Architecture) else info.name)
    vocabulary = tokenizer.vocab_size
    add_markers(tokenizer, get_format(format))
    codec, loss = make_codec(tokenizer, get_format(format)), load_loss(settings.loss)
    term = NumberTerm(loss, settings.loss_weight, codec, tokenizer) if loss else None
    tokens = min(settings.micro_batch_tokens, settings.batch_tokens or settings.micro_batch_tokens)
    course = _RandomRows(codec, vocabulary, seq_len, batch_rows=max(1, tokens // seq_len))
    placement = choose_placement(settings.device, settings.dtype, four_bit=settings.four_bit)

    def measure() -> Speed:  # A function of its own, so that the model is freed at its end.
        alone = ProcessGroup()
        prepared, optimizer = prepare_model(base, codec, tokenizer, settings, placement, alone)
        objective = Objective(prepared, placement, term)
        with reusing_memory(placement.device):
            steps = fit(objective, optimizer, course, alone, settings.micro_batch_tokens)
            training = _tokens_per_second(step.tokens for step in steps)
            return Speed(training, _tokens_per_second(_score(objective, course)), str(placement))

    checkpointing = option("gradient_checkpointing", True, stage="train")
    with placement.in_use(f"Training would run out too. Try {checkpointing}, or a larger GPU."):
        return measure()
