"""The next-token loss, without full-vocabulary logits or gradients for frozen embedding rows."""

from typing import Any, NamedTuple, cast

import torch
from peft import PeftModel
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from numerologic_core.modeling.devices import Placement
from pretrain.losses.places import NO_PLACE
from pretrain.losses.term import NumberTerm

IGNORE = -100
SLICE_TOKENS = 512  # Tokens whose logits exist at one time. Fewer make the products slower.
_LOGIT_SETTINGS = ("final_logit_softcapping", "logit_scale", "logits_scaling", "lm_head_multiplier")


class _OutputLoss(torch.autograd.Function):
    """The summed cross-entropy of `hidden @ table.T`, with its gradients made a slice at a time.

    `trained` is the parameter behind the rows `ids` of `table`, or behind all if `ids` is None.
    torch's `linear_cross_entropy` does the same, but only for all rows or none.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        trained: Tensor,
        table: Tensor,
        ids: list[int] | None,
        labels: Tensor,
    ) -> Tensor:
        loss = hidden.new_zeros((), dtype=torch.float32)
        d_hidden = torch.empty_like(hidden)
        d_trained = torch.zeros_like(trained) if ctx.needs_input_grad[1] else None
        buffer = hidden.new_empty(min(SLICE_TOKENS, len(hidden)), len(table))
        for start in range(0, len(hidden), SLICE_TOKENS):
            part = slice(start, start + SLICE_TOKENS)
            states, part_labels = hidden[part], labels[part, None]
            logits = torch.mm(states, table.T, out=buffer[: len(states)]).float()
            # Measured from the likeliest token, since the target's probability may underflow.
            behind = logits.amax(1) - logits.gather(1, part_labels)[:, 0]
            probs = torch.softmax(logits, 1, out=logits)
            loss += (behind - probs.amax(1).log()).sum()
            d_logits = probs.scatter_(1, part_labels, -1.0, reduce="add").to(hidden.dtype)
            torch.mm(d_logits, table, out=d_hidden[part])
            if d_trained is not None:
                d_trained += (d_logits if ids is None else d_logits[:, ids]).T @ states
        ctx.save_for_backward(d_hidden, d_trained)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        d_hidden, d_trained = ctx.saved_tensors
        return d_hidden * scale, None if d_trained is None else d_trained * scale, None, None, None


class _MarkerRows(NamedTuple):
    rows: Tensor
    ids: list[int]
    frozen: nn.Module  # The table that the rows stand in for.


def _marker_rows(layer: nn.Module) -> _MarkerRows | None:
    """Return the rows that peft trains in an otherwise frozen table, if there are any.

    peft does not document these attributes, so pyproject.toml bounds its version.
    """
    if (adapter := getattr(layer, "token_adapter", None)) is None:
        return None
    rows, ids = adapter.trainable_tokens_delta["default"], adapter.token_indices["default"]
    return _MarkerRows(rows, ids, adapter.base_layer)


class _MarkedEmbedding(nn.Module):
    """Looks ids up as peft does, without its copy of the whole table and that copy's gradient."""

    def __init__(self, marked: _MarkerRows):
        super().__init__()
        self.marked, self.weight = marked, marked.frozen.weight

    def forward(self, input_ids: Tensor) -> Tensor:
        rows, ids, frozen = self.marked
        is_marker = input_ids[..., None] == input_ids.new_tensor(ids)
        embedded = frozen(input_ids)
        markers = (is_marker.float() @ rows).to(embedded.dtype)
        if (scale := getattr(frozen, "embed_scale", None)) is not None:  # Gemma's table has one.
            markers = markers * torch.as_tensor(scale).to(markers.dtype)
        return torch.where(is_marker.any(-1, keepdim=True), markers, embedded)


def needs_full_logits(model: PreTrainedModel) -> bool:
    """Say whether a model adds a bias to its logits, scales or caps them, and so keeps its head."""
    config = model.config.get_text_config()
    changed = any(getattr(config, name, None) not in (None, 1) for name in _LOGIT_SETTINGS)
    return changed or getattr(model.get_output_embeddings(), "bias", None) is not None


class Sums(NamedTuple):
    """The losses of a micro-batch, each summed over its positions."""

    cross_entropy: Tensor
    number_loss: Tensor  # Before its weight, and 0 without such a loss.


class Objective(nn.Module):
    """A causal model, with or without an adapter, as a function from rows to their summed loss."""

    def __init__(
        self,
        model: PreTrainedModel | PeftModel,
        placement: Placement,
        term: NumberTerm | None = None,
    ):
        super().__init__()
        self.model, self.placement, self.term = model, placement, term
        self.lean = self._head_is_a_plain_product()

    @property
    def _base(self) -> PreTrainedModel:
        base = self.model.get_base_model() if isinstance(self.model, PeftModel) else self.model
        return cast(PreTrainedModel, base)

    def forward(self, input_ids: Tensor, labels: Tensor, places: Tensor | None = None) -> Sums:
        """Return the summed losses. `labels[i, j]` is the id after `input_ids[i, j]`, or `IGNORE`.

        A number loss needs `places`, which holds each label's power of ten, or `NO_PLACE`.
        """
        counted = labels != IGNORE
        with self.placement.autocast():
            if self.lean:
                outputs = self._hidden(input_ids)[counted]
            else:
                outputs = self.model(input_ids=input_ids, use_cache=False).logits[counted]
        labels = labels[counted]
        if self.lean:
            head, table = self._base.get_output_embeddings(), self._table()
            trained, ids, _ = _marker_rows(head) or (head.weight, None, None)
            cross_entropy = _OutputLoss.apply(outputs, trained, table, ids, labels)
        else:
            cross_entropy = functional.cross_entropy(outputs.float(), labels, reduction="sum")
        if self.term is None or places is None:
            return Sums(cross_entropy, cross_entropy.new_zeros(()))

        places = places[counted]
        (at,) = torch.nonzero(places != NO_PLACE, as_tuple=True)
        if self.lean:
            # The digits' rows have a gradient only where the whole output layer is trained.
            rows = (trained if ids is None else table)[self.term.digit_ids]
            digit_logits = outputs[at].float() @ rows.float().T
        else:
            digit_logits = outputs[:, self.term.digit_ids][at]
        return Sums(cross_entropy, self.term.total(digit_logits, labels[at], places[at]))

    @torch.no_grad()
    def _table(self) -> Tensor:
        table: Tensor = self._base.get_output_embeddings().weight
        return table.detach().to(self.placement.dtype)

    def _hidden(self, input_ids: Tensor) -> Tensor:
        """Return the last states. The model is given ids, since some look them up twice."""
        base = self._base
        layer = base.get_input_embeddings()
        if marked := _marker_rows(layer):
            base.set_input_embeddings(_MarkedEmbedding(marked))
        try:
            hidden: Tensor = base.base_model(input_ids=input_ids, use_cache=False).last_hidden_state
        finally:
            base.set_input_embeddings(layer)
        return hidden.to(self.placement.dtype)

    @torch.no_grad()
    def _head_is_a_plain_product(self) -> bool:
        """Check on a few tokens that the logits are the states times the output layer's rows."""
        if needs_full_logits(self._base):
            return False
        marked = _marker_rows(self._base.get_output_embeddings())
        markers = marked.ids[:1] if marked else []
        ids = torch.tensor([[1, 2, *markers, 3]], device=self.placement.device)
        self.model.eval()
        with self.placement.autocast():
            logits = self.model(input_ids=ids, use_cache=False).logits.float()
            product = functional.linear(self._hidden(ids), self._table()).float()
        rounding = 1e-4 if self.placement.dtype == torch.float32 else 5e-2
        return bool((product - logits).abs().max() <= rounding * logits.abs().max())
