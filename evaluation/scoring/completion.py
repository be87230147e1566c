"""Free generation for lm-eval's tasks, which get back ordinary text whatever the format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from transformers import StoppingCriteria, StoppingCriteriaList

from evaluation.scoring.harness import SEED
from evaluation.scoring.prompts import Prompts
from numerologic_core.errors import UsageError
from numerologic_core.modeling.generation import left_padded, ordinary_text
from numerologic_core.tokenization.codec import Codec

# One token such as ` 42` takes up to eight when rewritten. The cap ends a run of bare markers.
_MOST_TOKENS_FOR_ONE = 8


@dataclass(frozen=True)
class Options:
    """A task's `generation_kwargs`."""

    until: list[str]
    tokens: int
    decoding: dict[str, Any]

    @classmethod
    def of(cls, given: dict[str, Any], window: int, task: str) -> Self:
        decoding = dict(normalize_gen_kwargs(given))
        until, tokens = decoding.pop("until"), decoding.pop("max_gen_toks")
        decoding.pop("max_length", None)  # It counts the prompt, which differs between formats.
        if not decoding["do_sample"]:
            decoding.pop("temperature", None)
        if not 0 < tokens < window:
            raise UsageError(
                f"The task {task} asks for {tokens} new tokens, and the model's window is "
                f"{window}. Set a smaller max_gen_toks in the task's generation_kwargs."
            )
        return cls([stop for stop in until if stop], tokens, decoding)


def answer_text(codec: Codec, ids: list[int]) -> str:
    """Generated ids as lm-eval's metrics expect them."""
    text = ordinary_text(codec, ids)
    # lm-eval decodes an answer on its own, where some tokenizers drop the opening space.
    return text if codec.text_form(ids[:1]).startswith(" ") else text.removeprefix(" ")


class _Reader(StoppingCriteria):
    """Reads what is generated as ordinary text, and ends a row by that text alone.

    So the `.` in a count such as `1.2` is no stop string, and counts and markers do not use up
    `max_gen_toks`: an answer that fits in the plain arm fits in every arm.
    """

    def __init__(self, prompts: Prompts, options: Options, start: int, ends: set[int]):
        self._prompts, self._options, self._start, self._ends = prompts, options, start, ends

    def _is_done(self, ids: list[int]) -> bool:
        text = answer_text(self._prompts.codec, ids)
        if any(stop in text for stop in self._options.until):
            return True
        # A rewritten arm goes a token too far: a bare space may yet become one ` 42` of plain's.
        return len(ids) >= self._options.tokens and (
            not self._prompts.rewrites
            or len(self._prompts.plain.encode(text)) > self._options.tokens
        )

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        done = [self._is_done(row) for row in input_ids[:, self._start :].tolist()]
        return torch.tensor(done, device=input_ids.device)

    def answer(self, row: list[int]) -> str:
        ids = row[self._start :]
        end = next((place for place, token in enumerate(ids) if token in self._ends), len(ids))
        text = answer_text(self._prompts.codec, ids[:end])
        if self._prompts.rewrites:
            plain = self._prompts.plain
            whole = plain.encode(text)
            excess = len(plain.text_form(whole)) - len(
                plain.text_form(whole[: self._options.tokens])
            )
            text = text[: len(text) - excess]
        return str(postprocess_generated_text(text, self._options.until, None))


@torch.inference_mode()
def complete(
    model: Any,
    prompts: Prompts,
    rows: list[list[int]],
    options: Options,
    seed: int,
    on_progress: Callable[[int], None],
) -> list[str]:
    """Continue some prompts. Sampling depends on `seed` alone, so a resumed run draws the same."""
    eos, width = prompts.codec.eos_id, max(map(len, rows))
    own = model.generation_config.eos_token_id
    ends = {eos, *(own if isinstance(own, list) else [own])} - {None}
    reader = _Reader(prompts, options, width, ends)
    most = options.tokens * (_MOST_TOKENS_FOR_ONE if prompts.rewrites else 1)
    ids, mask = left_padded(rows, eos, model.device)
    torch.manual_seed(SEED + seed)
    output = model.generate(
        input_ids=ids,
        attention_mask=mask,
        max_new_tokens=min(most, prompts.window - width),
        stopping_criteria=StoppingCriteriaList([reader]),
        eos_token_id=sorted(ends),
        pad_token_id=eos,
        use_cache=True,
        **options.decoding,
    )
    on_progress(len(rows))
    return [reader.answer(row) for row in output.tolist()]
