"""The model as lm-eval sees it: ordinary text in and out, and the run's number format inside."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text

from evaluation.scoring.harness import SEED
from evaluation.scoring.likelihood import Score, Span, in_groups, score_spans
from evaluation.scoring.prompts import Notes, Prompts
from evaluation.scoring.work import Journal, Unit, digest
from numerologic_core.errors import RunError, UsageError
from numerologic_core.modeling.decoding import Decoding, Rows, generate
from numerologic_core.modeling.loading import Loaded
from numerologic_core.modeling.reading import answer_text
from numerologic_core.options import option

UNIT_TOKENS = 8192
UNIT_PROMPTS = 8
# One token such as ` 42` takes up to eight when rewritten. The cap ends a run of bare markers.
_MOST_TOKENS_FOR_ONE = 8


@dataclass(frozen=True)
class Options:
    """A task's `generation_kwargs`."""

    until: list[str]
    tokens: int
    others: dict[str, Any]

    @classmethod
    def of(cls, given: dict[str, Any], window: int, task: str) -> Self:
        """Read a task's options, and refuse a length that would leave no room for a prompt."""
        others = dict(normalize_gen_kwargs(given))
        until, tokens = others.pop("until"), others.pop("max_gen_toks")
        others.pop("max_length", None)  # It counts the prompt, which differs between formats.
        if not 0 < tokens < window:
            raise UsageError(
                f"The task {task} asks for {tokens} new tokens, and the model's window is "
                f"{window}. Set a smaller max_gen_toks in the task's generation_kwargs."
            )
        return cls([stop for stop in until if stop], tokens, others)


class CodecLM(LM):
    """To lm-eval this is one process. Under a launcher the journal shares out its work."""

    def __init__(self, loaded: Loaded, journal: Journal):
        super().__init__()
        self.label = "questions"  # What the progress bar says is being scored.
        self._model, self._journal = loaded.model, journal
        self._stderr = sys.stderr  # `harness.run` hides lm-eval's bars, and must not hide ours.
        self._prompts = Prompts(loaded.codec, loaded.tokenizer, loaded.info.context)
        self._noted: dict[str, set[Any]] = {field.name: set() for field in fields(Notes)}

    def counts(self) -> dict[str, Any]:
        """Return how many questions each field of `Notes` has applied to so far."""
        return {name: len(questions) for name, questions in self._noted.items()}

    def _run(self, label: str, batches: Sequence[tuple[list[int], Unit]]) -> list[Any]:
        with redirect_stderr(self._stderr):
            return self._journal.run_batches(label, batches)

    def _note(self, request: Instance, notes: Notes) -> None:
        for name, questions in self._noted.items():
            if getattr(notes, name):
                questions.add((request.task_name, request.doc_id))

    def loglikelihood(self, requests: list[Instance]) -> list[Score]:
        """Score each request's continuation. The choices of one question are encoded together."""
        questions: dict[Any, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            questions[request.task_name, request.doc_id, request.args[0]].append(index)
        spans: list[list[Span]] = [[] for _ in requests]
        for (_, _, context), indices in questions.items():
            choices = self._prompts.choices(context, [requests[index].args[1] for index in indices])
            for index, (choice, notes) in zip(indices, choices, strict=True):
                spans[index] = choice
                self._note(requests[index], notes)
        return self._score(spans)

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        """Score each request's whole text."""
        spans = [self._prompts.document(request.args[0]) for request in requests]
        return [logprob for logprob, _ in self._score(spans)]

    def _score(self, requests: Sequence[Sequence[Span]]) -> list[Score]:
        spans = [span for request in requests for span in request]
        units = [
            (group, self._unit([spans[index] for index in group], nodes))
            for group, nodes in in_groups(spans, UNIT_TOKENS)
        ]
        scores = iter(self._run(f"Scoring {self.label}", units))
        parts = ([next(scores) for _ in request] for request in requests)
        return [
            (math.fsum(score[0] for score in part), all(score[1] for score in part))
            for part in parts
        ]

    def _unit(self, spans: list[Span], nodes: int) -> Unit:
        def compute(on_progress: Any) -> list[Score]:
            scores = score_spans(self._model, spans, on_progress)
            if any(math.isnan(logprob) for logprob, _ in scores):
                raise RunError(
                    "The model gives log-likelihoods that are not numbers. Its training may have "
                    f"diverged; if it is scored in float16, try {option('dtype', 'float32')}."
                )
            return scores

        sizes = json.dumps([(len(span.ids), span.scored) for span in spans]).encode()
        return Unit(digest(sizes, *(span.ids.tobytes() for span in spans)), nodes, compute)

    def generate_until(self, requests: list[Instance]) -> list[str]:
        """Continue each request's prompt, in batches of prompts that have the same options."""
        alike: dict[str, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            alike[json.dumps(request.args[1], sort_keys=True)].append(index)
        units = []
        for spelling, indices in alike.items():
            options = Options.of(json.loads(spelling), self._prompts.window, self.label)
            prompts = {}
            for index in indices:
                request = requests[index]
                prompts[index], notes = self._prompts.for_generation(
                    request.args[0], options.tokens
                )
                self._note(request, notes)
            indices.sort(key=lambda index: -len(prompts[index]))
            for start in range(0, len(indices), UNIT_PROMPTS):
                batch = indices[start : start + UNIT_PROMPTS]
                rows = [prompts[index] for index in batch]
                # The indices tell apart a sampling task's repeats of one prompt, and seed them.
                key = digest(json.dumps([spelling, batch, rows]).encode())
                compute = partial(self._complete, rows, options, batch[0])
                units.append((batch, Unit(key, len(batch), compute)))
        return self._run(f"Generating for {self.label}", units)

    def _complete(self, rows: Rows, options: Options, seed: int, _: object) -> list[str]:
        """Continue some prompts. `seed` alone decides a sample, so a resumed run draws the same.

        Only the ordinary text ends an answer. So the `.` of a count such as `1.2` is no stop
        string, and markers do not use up `max_gen_toks`: what fits in the plain arm fits in all.
        """
        model, prompts = self._model, self._prompts
        codec, plain, others = prompts.codec, prompts.plain, dict(options.others)

        def is_too_long(ids: list[int]) -> bool:
            # This goes a token too far, since a bare space may yet become one ` 42` of plain's.
            return options.tokens <= len(ids) and options.tokens < len(
                plain.encode(answer_text(codec, ids))
            )

        def answer(ids: list[int]) -> str:
            end = next((index for index, token in enumerate(ids) if token in end_ids), len(ids))
            text = answer_text(codec, ids[:end])
            if prompts.rewrites:
                whole = plain.encode(text)
                excess = len(plain.text_form(whole)) - len(plain.text_form(whole[: options.tokens]))
                text = text[: len(text) - excess]
            return str(postprocess_generated_text(text, options.until, None))

        own_ends = model.generation_config.eos_token_id
        end_ids = {codec.eos_id, *(own_ends if isinstance(own_ends, list) else [own_ends])} - {None}
        temperature = others.pop("temperature", model.generation_config.temperature or 1)
        most = options.tokens * (_MOST_TOKENS_FOR_ONE if prompts.rewrites else 1)
        decoding = Decoding(
            codec,
            max_new_tokens=min(most, prompts.window - max(map(len, rows))),
            temperature=temperature if others.pop("do_sample") else 0,
            seed=SEED + seed,
            stop=options.until,
            is_done=is_too_long if prompts.rewrites else None,
            options=others | {"eos_token_id": list(end_ids)},
        )
        return [answer(ids) for ids in generate(model, rows, decoding)]
