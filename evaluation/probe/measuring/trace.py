"""One recorded run of some prompts, from which patched runs resume.

A patch at one block and column can change nothing before either, so only the rest is computed.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from evaluation.probe.measuring.hooked_model import Hook, HookedModel, Part, Site

_RECORDED: tuple[Part, ...] = ("heads", "neurons", "mlp")


class _Past(DynamicCache):
    """The start of a run's keys and values, for any number of copies of its rows. Never grows."""

    def __init__(self, whole: Any, columns: int):
        super().__init__()
        for number, layer in enumerate(whole.layers):
            super().update(layer.keys[:, :, :columns], layer.values[:, :, :columns], number)

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        layer: Any = self.layers[layer_idx]
        copies = (len(keys) // len(layer.keys), 1, 1, 1)
        return (
            torch.cat([layer.keys.repeat(copies), keys], 2),
            torch.cat([layer.values.repeat(copies), values], 2),
        )


def at_first_column(new: Tensor, old: Tensor) -> Tensor:
    """Return `old` with `new` in its first column."""
    return torch.cat([new[:, None].to(old), old[:, 1:]], 1)


class Trace:
    """Prompts of one length, each followed by an answer, recorded from the column `first` on.

    The score of a row is the sum of its answer's logits. A logit is measured from the mean over
    the vocabulary, since a shift of them all means nothing, and Pythia's is in the hundreds.
    """

    def __init__(
        self,
        hooked: HookedModel,
        prompts: Sequence[list[int]],
        answers: Sequence[list[int]],
        first: int,
    ):
        self.hooked, self.first, self.last = hooked, first, len(prompts[0]) - 1
        longest = max(map(len, answers))
        self._answers = hooked.tensor([ids + ids[-1:] * (longest - len(ids)) for ids in answers])
        self._counted = hooked.tensor([[at < len(ids) for at in range(longest)] for ids in answers])
        self._ids = torch.cat([hooked.tensor(prompts), self._answers[:, :-1]], 1)
        table = hooked.model.get_output_embeddings().weight
        centred = table[self._answers].float() - table.mean(0, dtype=torch.float32)
        self._readout = centred * self._counted[..., None]

        layers = range(len(hooked.blocks))
        sites: list[Site] = [(part, layer) for part in _RECORDED for layer in layers]
        sites += [("state", layer) for layer in range(len(layers) + 1)]
        self._recorded: dict[Site, Tensor] = {}
        self._cache = hooked.cached(self._ids[:, :first])
        self._pasts: dict[int, _Past] = {}
        with hooked.with_hooks({site: partial(self._record, site) for site in sites}):
            self.output = hooked.run(self._ids[:, first:], self._cache)[:, -longest:]
        self.score = self.scores(self.output)[0]

    def _record(self, site: Site, values: Tensor) -> None:
        whole = site[0] == "state"
        self._recorded[site] = values if whole else values[:, self.last - self.first].clone()

    def at(self, site: Site, column: int | None = None) -> Tensor:
        """Return a site's values by row, at a column or else at the prompt's last."""
        values = self._recorded[site]
        column = self.last if column is None else column
        return (values[:, column - self.first] if site[0] == "state" else values).float().cpu()

    def resume(
        self, layer: int, column: int, hooks: Mapping[Site, Hook], copies: int = 1
    ) -> Tensor:
        """Run on from a layer and a column, which hooks see as their first, to the final states."""
        if column not in self._pasts:
            self._pasts[column] = _Past(self._cache, column)
        start = self._recorded["state", layer][:, column - self.first :].repeat(copies, 1, 1)
        with (
            self.hooked.with_hooks({("state", layer): lambda _: start}, first_block=layer),
            self.hooked.with_hooks(hooks),
        ):
            output = self.hooked.run(self._ids[:, column:].repeat(copies, 1), self._pasts[column])
        return output[:, self.last - column :]

    def scores(self, output: Tensor) -> Tensor:
        """Return the scores of some final states, by copy and row."""
        return (output.float().view(-1, *self._readout.shape) * self._readout).sum((2, 3)).cpu()

    def right(self, output: Tensor) -> Tensor:
        """Say whether greedy decoding would write each row's answer."""
        tokens = self.hooked.model.get_output_embeddings()(output).argmax(-1)
        matches: Tensor = (tokens == self._answers) | ~self._counted
        return matches.all(1).cpu()

    def patched(self, site: Site, values: Sequence[Tensor], column: int | None = None) -> Tensor:
        """Return by how much each of `values`, put at a site, raises each row's score."""
        column = self.last if column is None else column
        size, scores = max(1, self.hooked.micro_batch // len(self._ids)), []
        for start in range(0, len(values), size):
            part = [table.float() for table in values[start : start + size]]
            hooks = {site: partial(at_first_column, torch.cat(part))}
            scores.append(self.scores(self.resume(site[1], column, hooks, len(part))))
        return torch.cat(scores) - self.score
