"""The markers' rows of a model's embedding tables: how they start, and their own learning rate."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from numerologic_core.tokenization.codec import Codec


def embedding_tables(model: PreTrainedModel) -> list[nn.Module]:
    """Return the input embedding and, unless it is tied to that, the output layer."""
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    return [inputs] if inputs.weight is outputs.weight else [inputs, outputs]


def rows_by_id(model: PreTrainedModel) -> list[Tensor]:
    """Return the parameters that have a row for each id: the tables, and any output bias."""
    tensors: list[Tensor] = [table.get_parameter("weight") for table in embedding_tables(model)]
    if (bias := getattr(model.get_output_embeddings(), "bias", None)) is not None:
        tensors.append(bias)
    return tensors


@torch.no_grad()
def initialise_markers(
    model: PreTrainedModel, codec: Codec, tokenizer: PreTrainedTokenizerFast
) -> None:
    """Start each marker as the mean of the characters it is like.

    The rows are chosen by id, since in a padded table they already exist but were never trained.
    """
    for marker in codec.format.markers:
        # The last id, because some tokenizers put a space before a lone character.
        like = [tokenizer.encode(letter, add_special_tokens=False)[-1] for letter in marker.like]
        for tensor in rows_by_id(model):
            tensor[codec.marker_ids[marker.text]] = tensor[like].float().mean(0)


def stretch_steps(
    optimizer: torch.optim.Optimizer, tables: Sequence[Tensor], rows: list[int], by: float
) -> None:
    """Give some rows of a table their own rate. Adam's step is proportional to its rate."""
    before: list[Tensor] = []

    def remember(*_: object) -> None:
        before[:] = [table.data[rows] for table in tables]

    def stretch(*_: object) -> None:
        for table, old in zip(tables, before, strict=True):
            table.data[rows] = old + by * (table.data[rows] - old)

    optimizer.register_step_pre_hook(remember)
    optimizer.register_step_post_hook(stretch)
