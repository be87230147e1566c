"""Log-likelihoods of many sequences of ids, with each shared prefix computed once.

The sequences are merged into a tree, whose nodes go through the model in depth-first order, a
fixed number at a time. A mask lets each node see its ancestors alone, and the cache keeps only the
nodes that still have descendants to come. So there is no padding, a subject line or five solved
examples cost once, a question's choices share its prompt, and only scored positions get logits.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache, PreTrainedModel

from numerologic_core.modeling.grammar import allowed_tokens, normalized_logprobs
from numerologic_core.modeling.kernels import attention_name, visible_keys_only
from numerologic_core.tokenization.codec import Codec

Ids = NDArray[np.int32]
_Scored = tuple[list[int], torch.Tensor, int]  # Some nodes, their logits, and how many are done.

# These take their positions from `position_ids` and their attention from the mask, and each has a
# test. Others (ALiBi, sliding windows, recurrent layers) would give wrong scores without a word.
TREE_MODELS = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
# Attention over one micro-batch is quadratic, which on a CPU soon outweighs larger matrix products.
MICRO_BATCH_TOKENS = {"cpu": 384}
GPU_MICRO_BATCH_TOKENS = 2048


class Likelihood(NamedTuple):
    """What a model makes of the scored ids of a span."""

    logprob: float
    is_greedy: bool  # Whether greedy decoding would write them.
    normalized: float  # Under the grammar where the span asks for it, and otherwise `logprob`.


@dataclass(frozen=True)
class Span:
    """Some ids, of which the last `scored` are predicted from those before them."""

    ids: Ids
    scored: int
    # The ids before these that did not fit the model's window. The grammar reads them all the same.
    cut: Ids = field(default_factory=lambda: np.zeros(0, np.int32))
    normalize: bool = False  # Whether they are also scored under the format's grammar.

    @property
    def inputs(self) -> Ids:
        """The ids that the model reads, which are all but the last."""
        return self.ids[:-1]


def shared_length(first: Ids, second: Ids) -> int:
    """Return how many ids two sequences begin with in common."""
    size = min(len(first), len(second))
    differ = np.flatnonzero(first[:size] != second[:size])
    return int(differ[0]) if len(differ) else size


def in_groups(spans: Sequence[Span], tokens: int) -> Iterator[tuple[list[int], int]]:
    """Yield the spans' indices in groups that share prefixes, each with its tree's size.

    A group has about `tokens` nodes beyond its first span.
    """
    group: list[int] = []
    nodes = 0
    for index in sorted(range(len(spans)), key=lambda index: spans[index].inputs.tobytes()):
        inputs = spans[index].inputs
        fresh = len(inputs) - (shared_length(inputs, spans[group[-1]].inputs) if group else 0)
        if group and fresh and nodes - len(spans[group[0]].inputs) >= tokens:
            yield group, nodes
            group, nodes, fresh = [], 0, len(inputs)
        group.append(index)
        nodes += fresh
    if group:
        yield group, nodes


class _Tree:
    """Nodes in depth-first order. Node `a` is an ancestor of `b` where a <= b < ends[a]."""

    def __init__(self, spans: Sequence[Span]):
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.ends: list[int] = []
        self.targets: dict[int, list[tuple[int, int]]] = defaultdict(list)  # node: (span, id)
        path: list[int] = []
        for index, span in enumerate(spans):
            shared = shared_length(span.inputs, spans[index - 1].inputs) if index else 0
            self._close(path[shared:])
            fresh = span.inputs[shared:].tolist()
            path[shared:] = range(len(self.tokens), len(self.tokens) + len(fresh))
            self.tokens += fresh
            self.depths += range(shared, len(path))
            self.ends += [0] * len(fresh)
            scored = span.ids[-span.scored :].tolist()
            for node, token in zip(path[-span.scored :], scored, strict=True):
                self.targets[node].append((index, token))
        self._close(path)

    def _close(self, nodes: list[int]) -> None:
        for node in nodes:
            self.ends[node] = len(self.tokens)


def takes_trees(model: PreTrainedModel) -> bool:
    """Say whether a model reads a tree of prompts correctly under our mask."""
    config = model.config
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        config.model_type in TREE_MODELS
        and attention_name(model) in ("sdpa", "eager")
        and not getattr(config, "sliding_window", None)
        and rope.get("rope_type") != "longrope"  # Its angles depend on the longest sequence.
    )


@contextmanager
def _only_at(module: torch.nn.Module, rows: list[int], length: int) -> Iterator[None]:
    """Run a module that treats each position alone on `rows` only. The others get zeros."""
    rows = rows or [0]  # GPT-2's layers cannot take an empty input.

    def spread(_module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        whole = output.new_zeros(1, length, output.shape[-1])
        whole[:, rows] = output
        return whole

    with (
        module.register_forward_pre_hook(lambda _module, inputs: inputs[0][:, rows]),
        module.register_forward_hook(spread),
    ):
        yield


def _micro_batches(model: PreTrainedModel, tree: _Tree) -> Iterator[_Scored]:
    """Yield each micro-batch's scored nodes, their logits, and how many nodes are done."""
    tokens, depths, ends = (
        torch.tensor(values, device=model.device)
        for values in (tree.tokens, tree.depths, tree.ends)
    )
    every = torch.arange(len(tokens), device=model.device)
    count = -(-len(tokens) // MICRO_BATCH_TOKENS.get(model.device.type, GPU_MICRO_BATCH_TOKENS))
    # What the last layer's MLP makes of a node feeds that node's logits and nothing else.
    last_mlp = [module for name, module in model.named_modules() if name.endswith(".mlp")][-1]
    cache, cached, done = DynamicCache(), every[:0], 0
    for nodes in every.tensor_split(count):
        start, done = done, done + len(nodes)
        keys = torch.cat([cached, nodes])
        visible = (keys <= nodes[:, None]) & (nodes[:, None] < ends[keys])
        mask = torch.zeros(visible.shape, dtype=model.dtype, device=model.device)
        mask.masked_fill_(~visible, torch.finfo(model.dtype).min)
        scored = [node for node in range(start, done) if node in tree.targets]
        rows = [node - start for node in scored]  # A list indexes a tensor on any GPU.
        with _only_at(last_mlp, rows, len(nodes)), visible_keys_only(model):
            logits = model(
                input_ids=tokens[None, nodes],
                position_ids=depths[None, nodes],
                attention_mask=mask[None, None],
                cache=cache,
                use_cache=True,
                logits_to_keep=rows,
            ).logits[0]
        needed = torch.nonzero(ends[keys] > done)[:, 0]
        cached = keys[needed]
        layer: Any
        for layer in cache.layers:
            kept = needed.to(layer.keys.device)
            layer.keys, layer.values = layer.keys[:, :, kept], layer.values[:, :, kept]
        yield scored, logits, done


def _one_by_one(model: PreTrainedModel, tree: _Tree) -> Iterator[_Scored]:
    """Do as `_micro_batches` does for any causal model, with each path to a leaf on its own."""
    path: list[int] = []
    start = 0
    for node, depth in enumerate(tree.depths):
        path[depth:] = [tree.tokens[node]]
        if tree.ends[node] == node + 1:
            scored = [other for other in range(start, node + 1) if other in tree.targets]
            logits = model(input_ids=torch.tensor([path], device=model.device), use_cache=False)
            start = node + 1
            yield scored, logits.logits[0, [tree.depths[other] for other in scored]], start


def _under_grammar(codec: Codec, span: Span, start: int, logits: torch.Tensor) -> float:
    """Return the log-likelihood of the span's ids from `start` on, as far as there are logits."""
    count, width = logits.shape
    ids = [*span.cut.tolist(), *span.ids[: start + count].tolist()]
    allowed = allowed_tokens(codec, ids, width, start=len(ids) - count, device=logits.device)
    return sum(normalized_logprobs(logits, allowed)[list(range(count)), ids[-count:]].tolist())


@torch.inference_mode()
def score_spans(
    model: PreTrainedModel,
    spans: Sequence[Span],
    on_progress: Callable[[int], None] = lambda nodes: None,
    codec: Codec | None = None,
) -> list[Likelihood]:
    """Score spans in any order; neighbours share their common prefix.

    Spans that are to be normalized need the `codec`, whose format has the grammar.
    """
    tree = _Tree(spans)
    totals, greedy = [0.0] * len(spans), [True] * len(spans)
    normalized: dict[int, float] = defaultdict(float)
    for nodes, logits, done in (_micro_batches if takes_trees(model) else _one_by_one)(model, tree):
        targets = [
            (row, *target) for row, node in enumerate(nodes) for target in tree.targets[node]
        ]
        if targets:
            rows, indices, tokens = map(list, zip(*targets, strict=True))
            logprobs = logits.float().log_softmax(-1)[rows, tokens].tolist()
            best = logits.argmax(-1)[rows].tolist()
            for index, token, logprob, top in zip(indices, tokens, logprobs, best, strict=True):
                totals[index] += logprob
                greedy[index] &= top == token
        rows_of: dict[int, list[int]] = defaultdict(list)  # Of each span to normalize.
        for row, index, _ in targets:
            if spans[index].normalize:
                rows_of[index].append(row)
        for index, rows in rows_of.items():
            assert codec is not None
            start = tree.depths[nodes[rows[0]]] + 1
            normalized[index] += _under_grammar(codec, spans[index], start, logits[rows])
        on_progress(done)
    return [
        Likelihood(total, greedy[index], normalized.get(index, total))
        for index, total in enumerate(totals)
    ]
