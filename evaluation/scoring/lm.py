"""The model as lm-eval sees it: ordinary text in and out, and the run's number format inside."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from evaluation.scoring.answers import Options, write_answers
from evaluation.scoring.harness import SEED
from evaluation.scoring.likelihood import (
    Likelihood,
    Method,
    Span,
    choose_method,
    in_groups,
    score_spans,
)
from evaluation.scoring.prompts import Notes, Prompts
from evaluation.scoring.work import Unit, digest
from numerologic_core.errors import RunError
from numerologic_core.formats import NUMBER
from numerologic_core.modeling.capacity import unit_scale
from numerologic_core.modeling.decoding import Rows
from numerologic_core.modeling.grammar import has_grammar
from numerologic_core.modeling.loading import Loaded
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup

UNIT_TOKENS = 8192
UNIT_PROMPTS = 8
Batches = Sequence[tuple[Sequence[int], Unit]]


class CodecLM(LM):
    """To lm-eval this is one process. Under a launcher, `run_batches` shares out the work."""

    def __init__(self, loaded: Loaded, run_batches: Callable[[str, Batches], list[Any]]):
        super().__init__()
        self.label = "questions"  # What the progress bar says is being scored.
        self._model, self._run_batches = loaded.model, run_batches
        self._stderr = sys.stderr  # `harness.run` hides lm-eval's bars, and must not hide ours.
        self.prompts = Prompts(loaded.codec, loaded.tokenizer, loaded.info.context)
        self.has_grammar = has_grammar(loaded.codec)
        self._normalized: dict[tuple[Any, ...], float] = {}  # By task, question and request.
        self._told: set[str] = set()  # The notes of the methods that have been used.
        self._noted: dict[str, set[Any]] = {field.name: set() for field in fields(Notes)}

    def counts(self) -> dict[str, Any]:
        """Return how many questions each field of `Notes` has applied to so far."""
        return {name: len(questions) for name, questions in self._noted.items()}

    def tell_counts(self) -> None:
        """Tell the user how many questions could not be put to the model as they stand."""
        counts, note = self.counts(), ProcessGroup.launched().note
        if cut := counts["truncated_prompts"]:
            note(
                f"Prompts cut on the left to fit the window of {self.prompts.window:,} tokens: "
                f"{cut:,}, of which {counts['truncated_by_rewriting']:,} only because their "
                "numbers are rewritten."
            )
        if across := counts["boundary_numbers"]:
            note(f"Prompts that end inside a number, which was then scored whole: {across:,}.")

    def seed(self) -> int:
        """Return the seed from which all sampling follows."""
        return SEED

    def _run(self, label: str, batches: Batches) -> list[Any]:
        with redirect_stderr(self._stderr):
            return self._run_batches(label, batches)

    def _note(self, request: Instance, notes: Notes) -> None:
        for name, questions in self._noted.items():
            if getattr(notes, name):
                questions.add((request.task_name, request.doc_id))

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        """Score each request's continuation. The choices of one question are encoded together."""
        questions: dict[Any, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            questions[request.task_name, request.doc_id, request.args[0]].append(index)
        spans: list[list[Span]] = [[] for _ in requests]
        for (_, _, context), indices in questions.items():
            choices = self.prompts.choices(context, [requests[index].args[1] for index in indices])
            for index, (choice, notes) in zip(indices, choices, strict=True):
                has_number = notes.boundary_numbers or NUMBER.search(requests[index].args[1])
                spans[index] = self.under_grammar(choice) if has_number else choice
                self._note(requests[index], notes)
        likelihoods = self.score(spans)
        for request, each in zip(requests, likelihoods, strict=True):
            self._normalized[request.task_name, request.doc_id, *request.args] = each.normalized
        return [(each.logprob, each.is_greedy) for each in likelihoods]

    def normalized_logprobs(self, task: str, sample: Mapping[str, Any]) -> list[float] | None:
        """Return the log-likelihoods under the grammar of the choices in one of lm-eval's samples.

        A choice without a number keeps its raw one. A sample without choices gives None.
        """
        if not all(isinstance(part, str) for request in sample["arguments"] for part in request):
            return None
        keys = [(task, sample["doc_id"], *request) for request in sample["arguments"]]
        return [self._normalized[key] for key in keys if key in self._normalized] or None

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        """Score each request's whole text."""
        spans = [self.prompts.document(request.args[0]) for request in requests]
        return [each.logprob for each in self.score(spans)]

    def under_grammar(self, spans: list[Span]) -> list[Span]:
        """Return spans that are also to be scored under the grammar, if the format has one."""
        return [replace(span, normalize=self.has_grammar) for span in spans]

    def score(self, requests: Sequence[Sequence[Span]]) -> list[Likelihood]:
        """Return the likelihood of each request, which is that of its spans together."""
        spans = [span for request in requests for span in request]
        # It is chosen for all the spans, so that it does not depend on which units are done.
        method = cache(partial(self._choose_method, spans))
        units = [
            (group, self._unit([spans[index] for index in group], nodes, method))
            for group, nodes in in_groups(spans, UNIT_TOKENS)
        ]
        scores = (Likelihood(*saved) for saved in self._run(f"Scoring {self.label}", units))
        parts = ([next(scores) for _ in request] for request in requests)
        return [
            Likelihood(
                math.fsum(each.logprob for each in part),
                all(each.is_greedy for each in part),
                math.fsum(each.normalized for each in part),
            )
            for part in parts
        ]

    def _choose_method(self, spans: list[Span]) -> Method:
        method = choose_method(self._model, spans)
        if method.note not in self._told:
            self._told.add(method.note)
            ProcessGroup.launched().note(method.note)
        return method

    def _unit(self, spans: list[Span], nodes: int, method: Callable[[], Method]) -> Unit:
        def compute(show: Callable[[float], None]) -> list[Likelihood]:
            scores = score_spans(
                self._model, spans, lambda share: show(share * nodes), self.prompts.codec, method()
            )
            if any(math.isnan(each.logprob) for each in scores):
                raise RunError(
                    "The model gives log-likelihoods that are not numbers. Its training may have "
                    f"diverged; if it is scored in float16, try {option('dtype', 'float32')}."
                )
            return scores

        sizes = json.dumps([(len(span.ids), span.scored) for span in spans]).encode()
        parts = [sizes, *(span.ids.tobytes() for span in spans)]
        # The ids that were cut off bear on a span's score only under the grammar.
        if cuts := {index: span.cut.tolist() for index, span in enumerate(spans) if span.normalize}:
            parts.append(json.dumps(cuts).encode())
        return Unit(digest(*parts), nodes, compute)

    def generate_until(self, requests: list[Instance]) -> list[str]:
        """Continue each request's prompt, so that no task's answers depend on another task."""
        alike: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            alike[request.task_name, json.dumps(request.args[1], sort_keys=True)].append(index)
        if (penalty := self._model.generation_config.repetition_penalty) not in (None, 1):
            ProcessGroup.launched().note(
                f"The model's generation_config.json sets repetition_penalty={penalty}. As in "
                "stock lm-eval, it applies unless the task sets its own."
            )
        units, size = [], UNIT_PROMPTS * unit_scale(self._model)
        for (task, spelling), indices in alike.items():
            options = Options.of(json.loads(spelling), self.prompts.window, task)
            prompts = {}
            for index in indices:
                request = requests[index]
                prompts[index], notes = self.prompts.for_generation(request.args[0], options.tokens)
                self._note(request, notes)
            indices.sort(key=lambda index: -len(prompts[index]))
            # The prompts take consecutive seeds, so no sample depends on the size of a unit.
            whole = digest(json.dumps([self.seed(), spelling, *prompts.values()]).encode())
            seed = int(whole[:8], 16)
            for start in range(0, len(indices), size):
                batch = indices[start : start + size]
                rows = [prompts[index] for index in batch]
                # `start` tells apart a sampling task's repeats of one prompt.
                key = digest(json.dumps([self.seed(), spelling, start, rows]).encode())
                compute = partial(self._complete, rows, options, seed + start)
                units.append((batch, Unit(key, len(batch), compute)))
        return self._run(f"Generating for {self.label}", units)

    def _complete(self, rows: Rows, options: Options, seed: int, _: object) -> list[str]:
        return write_answers(self._model, self.prompts, rows, options, seed)
