"""The next-token loss, without full-vocabulary logits or gradients for frozen embedding rows."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from numerologic_core.modeling.devices import Placement

IGNORE = -100
CHUNK = 512  # Tokens whose logits exist at one time. Fewer make the products slower.
_LOGIT_SETTINGS = ("final_logit_softcapping", "logit_scale", "logits_scaling", "lm_head_multiplier")


class _OutputLoss(torch.autograd.Function):
    """The summed cross-entropy of `hidden @ table.T`, with its gradients made chunk by chunk.

    `trained` is the parameter behind the rows `ids` of `table`, or behind all if `ids` is None.
    torch's `linear_cross_entropy` does the same, but only for all rows or none.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, trained: Tensor, table: Tensor, ids: Any, targets: Tensor
    ) -> Tensor:
        loss = hidden.new_zeros((), dtype=torch.float32)
        d_hidden = torch.empty_like(hidden)
        d_trained = torch.zeros_like(trained) if ctx.needs_input_grad[1] else None
        buffer = hidden.new_empty(min(CHUNK, len(hidden)), len(table))
        for start in range(0, len(hidden), CHUNK):
            part = slice(start, start + CHUNK)
            states, wanted = hidden[part], targets[part, None]
            logits = torch.mm(states, table.T, out=buffer[: len(states)]).float()
            # Measured from the likeliest token, since the target's probability may underflow.
            behind = logits.amax(1) - logits.gather(1, wanted)[:, 0]
            chances = torch.softmax(logits, 1, out=logits)
            loss += (behind - chances.amax(1).log()).sum()
            d_logits = chances.scatter_(1, wanted, -1.0, reduce="add").to(hidden.dtype)
            torch.mm(d_logits, table, out=d_hidden[part])
            if d_trained is not None:
                d_trained += (d_logits if ids is None else d_logits[:, ids]).T @ states
        ctx.save_for_backward(d_hidden, d_trained)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        d_hidden, d_trained = ctx.saved_tensors
        return d_hidden * scale, None if d_trained is None else d_trained * scale, None, None, None


def _marker_rows(layer: Any) -> tuple[Tensor, list[int]] | None:
    """The parameter and the ids of the rows that peft trains in an otherwise frozen table."""
    adapter = getattr(layer, "token_adapter", None)
    if adapter is None:
        return None
    return adapter.trainable_tokens_delta["default"], adapter.token_indices["default"]


def needs_full_logits(model: PreTrainedModel) -> bool:
    """Say whether a model adds a bias to its logits, scales or caps them, and so keeps its head."""
    config = model.config.get_text_config()
    changed = any(getattr(config, name, None) not in (None, 1) for name in _LOGIT_SETTINGS)
    return changed or getattr(model.get_output_embeddings(), "bias", None) is not None


class Objective(nn.Module):
    """A causal model, with or without an adapter, as a function from rows to their summed loss."""

    def __init__(self, model: Any, placement: Placement):
        super().__init__()
        self.model, self.placement = model, placement
        self.lean = self._head_is_a_plain_product()

    @property
    def _base(self) -> Any:
        return self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model

    def forward(self, input_ids: Tensor, targets: Tensor) -> Tensor:
        """`targets[i, j]` is the id that follows `input_ids[i, j]`, or `IGNORE`."""
        counted = targets != IGNORE
        with self.placement.autocast():
            if not self.lean:
                logits = self.model(input_ids=input_ids, use_cache=False).logits[counted]
                return functional.cross_entropy(logits.float(), targets[counted], reduction="sum")
            hidden = self._hidden(input_ids)[counted]
        head = self._base.get_output_embeddings()
        trained, ids = _marker_rows(head) or (head.weight, None)
        loss: Tensor = _OutputLoss.apply(hidden, trained, self._table(), ids, targets[counted])
        return loss

    @torch.no_grad()
    def _table(self) -> Tensor:
        table: Tensor = self._base.get_output_embeddings().weight
        return table.detach().to(self.placement.dtype)

    def _hidden(self, input_ids: Tensor) -> Tensor:
        layer = self._base.get_input_embeddings()
        if marked := _marker_rows(layer):
            rows, ids = marked
            is_marker = input_ids[..., None] == input_ids.new_tensor(ids)
            frozen = layer.token_adapter.base_layer(input_ids)
            embedded = torch.where(
                is_marker.any(-1, keepdim=True), is_marker.float() @ rows, frozen
            )
        else:
            embedded = layer(input_ids)
        dtype = self.placement.dtype
        output = self._base.base_model(inputs_embeds=embedded.to(dtype), use_cache=False)
        hidden: Tensor = output.last_hidden_state
        return hidden.to(dtype)

    @torch.no_grad()
    def _head_is_a_plain_product(self) -> bool:
        """Check on a few tokens that the logits are the states times the output layer's rows."""
        base = self._base
        head = base.get_output_embeddings()
        if needs_full_logits(base):
            return False
        _, markers = _marker_rows(head) or (None, [])
        ids = torch.tensor([[1, 2, *markers[:1], 3]], device=self.placement.device)
        self.model.eval()
        with self.placement.autocast():
            theirs = self.model(input_ids=ids, use_cache=False).logits.float()
            ours = functional.linear(self._hidden(ids), self._table()).float()
        rounding = 1e-4 if self.placement.dtype == torch.float32 else 5e-2
        return bool((ours - theirs).abs().max() <= rounding * theirs.abs().max())
