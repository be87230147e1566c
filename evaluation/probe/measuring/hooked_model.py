"""The probed model: where its parts are, hooks on them, and reading prompts that begin alike."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from numerologic_core.tokenization.codec import Codec


class Shape(NamedTuple):
    """Where a model's parts are: paths from its body, and then from one block."""

    blocks: str
    norm: str
    attention_out: str
    mlp_in: str  # What the activation function reads.
    mlp_out: str


_LLAMA = Shape("layers", "norm", "self_attn.o_proj", "mlp.gate_proj", "mlp.down_proj")
# In each of these, heads and MLPs add their output straight to the state. Each has a test.
SHAPES = {
    "gptj": Shape("h", "ln_f", "attn.out_proj", "mlp.fc_in", "mlp.fc_out"),
    "gpt2": Shape("h", "ln_f", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"),
    "gpt_neox": Shape(
        "layers", "final_layer_norm", "attention.dense", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h"
    ),
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA),
}

# `heads` are side by side, before their projection. `neurons` are the MLP's activations.
Part = Literal["state", "heads", "preactivations", "neurons", "mlp"]
Site = tuple[Part, int]
Hook = Callable[[Tensor], Tensor | None]  # May return a tensor to use instead.
Progress = Callable[[float], None]  # Takes the share that is done.


def batches(keys: Sequence[Hashable], size: int) -> Iterator[list[int]]:
    """Yield the indices of equal keys, at most `size` at a time and evenly many."""
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    for group in indices.values():
        for part in torch.tensor(group).tensor_split(-(-len(group) // size)):
            yield part.tolist()


def _on_input(hook: Hook, _module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    replaced = hook(inputs[0])
    return None if replaced is None else (replaced, *inputs[1:])


def _on_output(hook: Hook, _module: Any, _inputs: Any, output: Tensor) -> Tensor | None:
    return hook(output)


class HookedModel:
    """A model with named sites to read or patch. It reads `micro_batch` rows at once."""

    def __init__(self, model: PreTrainedModel, codec: Codec, micro_batch: int):
        self.model, self.codec, self.micro_batch = model, codec, micro_batch
        self.body, self.device = model.base_model, model.device
        self.known = model.config.model_type in SHAPES

    @cached_property
    def _shape(self) -> Shape:
        return SHAPES[self.model.config.model_type]

    @cached_property
    def blocks(self) -> list[torch.nn.Module]:
        """The model's transformer blocks, in order."""
        return list(self.body.get_submodule(self._shape.blocks).children())

    @property
    def heads(self) -> int:
        """The number of attention heads in a block."""
        return int(self.model.config.num_attention_heads)

    def module(self, site: Site) -> torch.nn.Module:
        """Return the module that reads a state, `heads` or `neurons`, or writes the other parts."""
        (part, layer), shape = site, self._shape
        if part == "state":
            return [*self.blocks, self.body.get_submodule(shape.norm)][layer]
        paths = {"heads": shape.attention_out, "preactivations": shape.mlp_in}
        return self.blocks[layer].get_submodule(paths.get(part, shape.mlp_out))

    @contextmanager
    def with_hooks(self, hooks: Mapping[Site, Hook], *, first_block: int = 0) -> Iterator[None]:
        """Hook some sites. Blocks before `first_block` are skipped, so a hook gives its state."""
        with ExitStack() as stack:
            for site, hook in hooks.items():
                module = self.module(site)
                if site[0] in ("preactivations", "mlp"):
                    stack.enter_context(module.register_forward_hook(partial(_on_output, hook)))
                else:
                    stack.enter_context(module.register_forward_pre_hook(partial(_on_input, hook)))
            for block in self.blocks[:first_block]:
                vars(block)["forward"] = lambda state, *_, **__: state
                stack.callback(vars(block).pop, "forward")
            yield

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of some prompts, each after BOS where the tokenizer adds one."""
        return [self.codec.prefix + ids for ids in self.codec.encode_batch(texts)]

    def tensor(self, values: Any) -> Tensor:
        """Return some values as a tensor on the model's device."""
        return torch.tensor(values, device=self.device)

    def run(self, ids: Tensor, cache: DynamicCache) -> Tensor:
        """Run the model's body, and return the states that the output layer would read."""
        state: Tensor = self.body(input_ids=ids, cache=cache, use_cache=True).last_hidden_state
        return state

    def cached(self, rows: Tensor) -> DynamicCache:
        """Return the keys and values of rows of one length, computing a shared prefix once."""
        cache, start = DynamicCache(), 0
        groups = [
            rows[:, :end].unique(dim=0, return_inverse=True) for end in range(1, rows.shape[1] + 1)
        ]
        for end, (prefixes, group) in enumerate(groups, 1):
            if end < len(groups) and len(groups[end][0]) == len(prefixes):
                continue  # No row parts from another at the next token, so that joins this call.
            if start:
                parents = group.new_empty(len(prefixes))
                parents[group] = groups[start - 1][1]
                cache.batch_select_indices(parents)
            self.run(prefixes[:, start:], cache)
            start = end
        if start:
            cache.batch_select_indices(groups[-1][1])
        return cache

    def at_last_token(
        self, texts: Sequence[str], sites: Mapping[Site, Any], on_progress: Progress
    ) -> dict[Site, Tensor]:
        """Return the chosen columns of each site at the last token, with a row for each text."""
        rows, done = self.encode(texts), 0
        states: dict[Site, Tensor] = {}

        def keep(site: Site, indices: list[int], values: Tensor) -> None:
            kept = values[:, -1, sites[site]].float().cpu()
            if site not in states:
                states[site] = kept.new_empty(len(rows), kept.shape[1])
            states[site][indices] = kept

        for indices in batches([*map(len, rows)], self.micro_batch):
            ids = self.tensor([rows[index] for index in indices])
            cache = self.cached(ids[:, :-1])
            with self.with_hooks({site: partial(keep, site, indices) for site in sites}):
                self.run(ids[:, -1:], cache)
            on_progress((done := done + len(indices)) / len(rows))
        return states

    def states(self, rows: Sequence[list[int]], at: Sequence[tuple[int, int]]) -> Tensor:
        """Return the states at some (row, column) by layer, for a model of any shape.

        The last layer's have been through the final norm.
        """
        longest = max(map(len, rows))
        # Padding on the right changes nothing before it.
        ids = self.tensor([row + row[-1:] * (longest - len(row)) for row in rows])
        layers = self.body(input_ids=ids, use_cache=False, output_hidden_states=True).hidden_states
        indices, columns = self.tensor(at).T
        return torch.stack([layer[indices, columns].float().cpu() for layer in layers])
