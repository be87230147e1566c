"""The one generation loop. `Model`, lm-eval's tasks, the problems and the probe all use it.

transformers prepares the cache and the logits processors. The loop itself is ours, so that it can
be read token by token, drop finished rows, and sample without the global random generator.
"""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, LogitsProcessor, PreTrainedModel

from numerologic_core.modeling.devices import keeping_random_state, without_cudnn_attention
from numerologic_core.modeling.reading import answer_text
from numerologic_core.tokenization.codec import Codec

Rows = Sequence[list[int]]


@dataclass(frozen=True)
class Decoding:
    """How to choose tokens, and when a row ends. A row keeps the token that ended it."""

    codec: Codec
    max_new_tokens: int
    temperature: float = 0  # 0 is greedy.
    seed: int = 0
    stop: Collection[str] = ()  # Looked for in the ordinary text, with its special tokens.
    is_done: Callable[[list[int]], bool] | None = None  # A further reason to end a row.
    constraint: LogitsProcessor | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # transformers' own, such as `top_p`.
    # Whether a greedy choice follows the model's `generation_config` too, as sampling always does.
    models_settings: bool = False

    def has_ended(self, ids: list[int]) -> bool:
        """Say whether a row ends with the last of its new ids."""
        codec = self.codec
        if ids[-1] == codec.eos_id or ids[-1] in self.options.get("eos_token_id", ()):
            return True
        text = answer_text(codec, ids, special=True) if self.stop else ""
        return any(stop in text for stop in self.stop) or bool(self.is_done and self.is_done(ids))


def _call_transformers(
    model: PreTrainedModel, prompts: Rows, decoding: Decoding, **arguments: Any
) -> Any:
    """Call transformers' `generate` on the prompts, padded on the left."""
    pad, width = decoding.codec.eos_id, max(map(len, prompts))
    ids = [[pad] * (width - len(row)) + row for row in prompts]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in prompts]
    options = {"num_beams": 1, "eos_token_id": pad, **decoding.options, "use_cache": True}
    generator: Any = copy.copy(model)  # It shares the weights, and leaves the caller's settings.
    if decoding.temperature:
        options |= {"do_sample": True, "temperature": float(decoding.temperature)}
    elif decoding.models_settings:
        options["do_sample"] = False
    else:
        generator.generation_config = GenerationConfig()
    return generator.generate(
        input_ids=torch.tensor(ids, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        max_new_tokens=decoding.max_new_tokens,
        pad_token_id=pad,
        cache_implementation=None,
        logits_processor=[decoding.constraint] if decoding.constraint else [],
        **options | arguments,
    )


def _prepared(
    _model: Any, ids: Tensor, stopping_criteria: Any, generation_config: Any, **inputs: Any
) -> tuple[Tensor, Any, dict[str, Any]]:
    """As a `custom_generate`, hand back the ids, the logits processors and the other inputs."""
    return ids, inputs.pop("logits_processor"), inputs


@torch.inference_mode()
def steps(
    model: PreTrainedModel, prompts: Rows, decoding: Decoding, cache: Cache | None = None
) -> Iterator[dict[int, int]]:
    """Yield, for each step, the new token of every unfinished prompt by that prompt's index.

    A `cache` may hold the keys and values of the prompts' start, if they all have one length.
    """
    cached = 0 if cache is None else cache.get_seq_length()
    ids, process, inputs = _call_transformers(
        model, prompts, decoding, custom_generate=_prepared, cache=cache
    )
    rng = torch.Generator().manual_seed(decoding.seed)
    inputs["use_cache"] = inputs.get("cache") is not None  # A few architectures cannot have one.
    prepare: Any = model.prepare_inputs_for_generation
    written: dict[int, list[int]] = {index: [] for index in range(len(prompts))}
    # Finished rows are still processed and drawn for, since a logits processor may know each row by
    # its index, and no row's text may depend on when another ends.
    all_ids = ids
    for step in range(decoding.max_new_tokens):
        arguments = prepare(
            ids, next_sequence_length=ids.shape[1] - cached, is_first_iteration=not step, **inputs
        )
        with without_cudnn_attention():
            output = model(**arguments)
        cache = inputs["cache"] = output.get("cache")  # A model may begin its cache anew.
        logits = output.logits[:, -1].float().to(ids.device)
        scores = logits.new_zeros(len(prompts), logits.shape[1])
        scores[list(written)] = logits
        scores = process(all_ids, scores)
        if decoding.temperature:
            tokens = torch.multinomial(scores.softmax(-1).cpu(), 1, generator=rng).to(ids.device)
        else:
            tokens = scores.argmax(-1, keepdim=True)
        all_ids, tokens = torch.cat([all_ids, tokens], 1), tokens[list(written)]
        chosen = dict(zip(written, tokens[:, 0].tolist(), strict=True))
        yield chosen

        going = []
        for row, (index, token) in enumerate(chosen.items()):
            written[index].append(token)
            if decoding.has_ended(written[index]):
                del written[index]
            else:
                going.append(row)
        if not going:
            return
        kept: Any = torch.tensor(going, device=ids.device)
        cached = 0 if cache is None else ids.shape[1]
        if cache is not None and len(going) < len(ids):
            cache.reorder_cache(kept)
        ids = torch.cat([ids, tokens], 1)[kept]
        for name, growth in (("attention_mask", 0), ("position_ids", 1)):
            if (columns := inputs.get(name)) is not None:
                inputs[name] = torch.cat([columns, columns[:, -1:] + growth], 1)[kept]


def generate(
    model: PreTrainedModel, prompts: Rows, decoding: Decoding, cache: Cache | None = None
) -> list[list[int]]:
    """Return the new ids of each prompt. The arguments are those of `steps`."""
    if decoding.options.get("num_beams", 1) > 1:
        return _beam_search(model, prompts, decoding)
    written: list[list[int]] = [[] for _ in prompts]
    for chosen in steps(model, prompts, decoding, cache):
        for index, token in chosen.items():
            written[index].append(token)
    return written


def _beam_search(model: PreTrainedModel, prompts: Rows, decoding: Decoding) -> list[list[int]]:
    """Leave beams, which a task may ask for, to transformers. They end by the same rule."""
    width = max(map(len, prompts))

    def ended(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.tensor([*map(decoding.has_ended, ids[:, width:].tolist())], device=ids.device)

    with keeping_random_state(model.device):
        torch.manual_seed(decoding.seed)
        beams = _call_transformers(model, prompts, decoding, stopping_criteria=[ended])
    return list(beams[:, width:].tolist())
