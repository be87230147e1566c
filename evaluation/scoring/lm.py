"""The model as lm-eval sees it: ordinary text in and out, and the run's number format inside."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from evaluation.scoring.completion import Options, complete
from evaluation.scoring.likelihood import Score, Span, in_groups, score_spans
from evaluation.scoring.prompts import Notes, Prompts
from evaluation.scoring.work import Journal, Unit, digest
from numerologic_core.errors import RunError
from numerologic_core.modeling.loading import Loaded
from numerologic_core.options import option

UNIT_TOKENS = 8192
UNIT_PROMPTS = 8


class CodecLM(LM):
    """To lm-eval this is one process. Under a launcher the journal shares out its work."""

    def __init__(self, loaded: Loaded, journal: Journal):
        super().__init__()
        self.label = "questions"  # What the progress bar says is being scored.
        self._model, self._journal = loaded.model, journal
        self._prompts = Prompts(loaded.codec, loaded.tokenizer, loaded.info.context)
        self._noted: dict[str, set[Any]] = {field.name: set() for field in fields(Notes)}

    def counts(self) -> dict[str, int]:
        """How many questions each field of `Notes` has applied to so far."""
        return {name: len(questions) for name, questions in self._noted.items()}

    def _note(self, request: Instance, notes: Notes) -> None:
        for name, questions in self._noted.items():
            if getattr(notes, name):
                questions.add((request.task_name, request.doc_id))

    def loglikelihood(self, requests: list[Instance]) -> list[Score]:
        questions: dict[Any, list[int]] = defaultdict(list)
        for place, request in enumerate(requests):
            questions[request.task_name, request.doc_id, request.args[0]].append(place)
        spans: list[list[Span]] = [[] for _ in requests]
        for (_, _, context), places in questions.items():
            choices = self._prompts.choices(context, [requests[place].args[1] for place in places])
            for place, (found, notes) in zip(places, choices, strict=True):
                spans[place] = found
                self._note(requests[place], notes)
        return self._score(spans)

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        spans = [self._prompts.document(request.args[0]) for request in requests]
        return [logprob for logprob, _ in self._score(spans)]

    def _score(self, requests: Sequence[Sequence[Span]]) -> list[Score]:
        spans = [span for request in requests for span in request]
        owners = [owner for owner, request in enumerate(requests) for _ in request]
        groups = list(in_groups(spans, UNIT_TOKENS))
        units = [self._unit([spans[place] for place in group], nodes) for group, nodes in groups]
        totals, greedy = [0.0] * len(requests), [True] * len(requests)
        results = self._journal.run(f"Scoring {self.label}", units)
        for (group, _), scores in zip(groups, results, strict=True):
            for place, (logprob, is_greedy) in zip(group, scores, strict=True):
                totals[owners[place]] += logprob
                greedy[owners[place]] &= is_greedy
        return list(zip(totals, greedy, strict=True))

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
        alike: dict[str, list[int]] = defaultdict(list)
        for place, request in enumerate(requests):
            alike[json.dumps(request.args[1], sort_keys=True)].append(place)
        units, order = [], []
        for spelling, places in alike.items():
            options = Options.of(json.loads(spelling), self._prompts.window, self.label)
            prompts = {}
            for place in places:
                request = requests[place]
                prompts[place], notes = self._prompts.for_generation(
                    request.args[0], options.tokens
                )
                self._note(request, notes)
            places.sort(key=lambda place: -len(prompts[place]))
            order += places
            for start in range(0, len(places), UNIT_PROMPTS):
                batch = places[start : start + UNIT_PROMPTS]
                rows = [prompts[place] for place in batch]
                # The places tell apart a sampling task's repeats of one prompt, and seed them.
                key = digest(json.dumps([spelling, batch, rows]).encode())
                compute = partial(complete, self._model, self._prompts, rows, options, batch[0])
                units.append(Unit(key, len(batch), compute))
        results = self._journal.run(f"Generating for {self.label}", units)
        texts = dict(zip(order, (text for batch in results for text in batch), strict=True))
        return [texts[place] for place in range(len(requests))]
