"""Pairs of rightly answered prompts that differ in their first operand."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evaluation.probe.measuring.behaviour import Written, number_in
from evaluation.probe.measuring.hooked_model import HookedModel, Progress, batches
from evaluation.probe.measuring.prompts import Question, Task
from evaluation.probe.measuring.trace import Trace
from evaluation.probe.results import Best, Curves, mean_of
from evaluation.scoring.likelihood import shared_length


class Solved(NamedTuple):
    """A question that the model answered rightly, with its ids."""

    question: Question
    prompt: list[int]
    answer: list[int]  # As the model wrote it.
    operand: int  # The column of the first operand's last token.

    @property
    def layout(self) -> tuple[int, int]:
        """What prompts must have in common to share a batch."""
        return self.operand, len(self.prompt)


Pair = tuple[Solved, Solved]  # The clean prompt, and the corrupted one.


def encoded(
    hooked: HookedModel, task: Task, questions: Sequence[Question]
) -> list[tuple[list[int], int]]:
    """Return each question's prompt, and the column of its first operand's last token."""
    prompts = hooked.encode([*map(task.text, questions)])
    heads = hooked.encode([f"{task.preamble}{question.a}" for question in questions])
    # Where a token joins the operand's end to what follows, that token is its last.
    return [
        (prompt, min(len(head) - 1, shared_length(np.array(head), np.array(prompt))))
        for prompt, head in zip(prompts, heads, strict=True)
    ]


def solved(hooked: HookedModel, task: Task, written: Written) -> list[Solved]:
    """Return the questions whose written answer is right."""
    right = {
        question: ids
        for question, ids in zip(task.questions, written, strict=True)
        if number_in(hooked.codec, ids) == question.answer
    }
    prompts = encoded(hooked, task, [*right])
    return [
        Solved(question, prompt, ids, operand)
        for (question, ids), (prompt, operand) in zip(right.items(), prompts, strict=True)
    ]


def draw_pairs(pool: Sequence[Solved], count: int, seed: int) -> list[Pair]:
    """Draw pairs whose tokens are the same after the operand. No clean prompt comes twice."""
    rng, alike = Random(seed), defaultdict(list)
    for item in pool:
        alike[item.operand, *item.prompt[item.operand + 1 :]].append(item)
    pairs: list[Pair] = []
    for clean in rng.sample(pool, len(pool)):
        group = alike[clean.operand, *clean.prompt[clean.operand + 1 :]]
        if others := [item for item in group if item.question.answer != clean.question.answer]:
            pairs.append((clean, rng.choice(others)))
        if len(pairs) == count:
            break
    return pairs


def traces(hooked: HookedModel, items: Sequence[Solved]) -> Iterator[Trace]:
    """Yield recorded runs of some solved questions, in batches of one length."""
    for indices in batches([len(item.prompt) for item in items], hooked.micro_batch // 2):
        prompts, answers = zip(
            *[(items[at].prompt, items[at].answer) for at in indices], strict=True
        )
        yield Trace(hooked, prompts, answers, len(prompts[0]) - 1)


@dataclass(frozen=True)
class Batch:
    """Some pairs of one layout. Both runs are scored on the clean prompts' answers."""

    clean: Trace
    corrupted: Trace
    a: Tensor  # The clean prompts' operands.
    b: Tensor

    @property
    def operand(self) -> int:
        """The column of the first operand's last token."""
        return self.clean.first


Measure = Callable[[Batch], Mapping[str, Tensor]]


def over(
    hooked: HookedModel, pairs: Sequence[Pair], measure: Measure, on_progress: Progress
) -> dict[str, Tensor]:
    """Join what `measure` gives for each batch along its last dimension."""
    measured, done = defaultdict(list), 0
    # An eighth of the rows of a micro-batch, which then holds several patches of each pair.
    for indices in batches([clean.layout for clean, _ in pairs], hooked.micro_batch // 8):
        sides = list(zip(*[pairs[index] for index in indices], strict=True))
        answers, first = [item.answer for item in sides[0]], sides[0][0].operand
        clean, corrupted = (
            Trace(hooked, [item.prompt for item in side], answers, first) for side in sides
        )
        a, b, _ = torch.tensor([item.question for item in sides[0]]).T
        for name, values in measure(Batch(clean, corrupted, a, b)).items():
            measured[name].append(values)
        on_progress((done := done + len(indices)) / len(pairs))
    return {name: torch.cat(parts, -1) for name, parts in measured.items()}


def by_layer(
    trace: Trace, layers: Sequence[Mapping[str, Tensor]], column: int
) -> dict[str, Tensor]:
    """Patch in each named state, and return its score by layer and row."""
    scores = [
        trace.patched(("state", layer), [*states.values()], column)
        for layer, states in enumerate(layers)
    ]
    return dict(zip(layers[0], torch.stack(scores, 1), strict=True))


def curves(
    hooked: HookedModel,
    pairs: Sequence[Pair],
    measure: Measure,
    reference: str,
    on_progress: Progress,
) -> Curves:
    """Measure some patches by layer and pair, and compare each one's best with the reference's."""
    scores = over(hooked, pairs, measure, on_progress)
    layers = {name: int(table.mean(1).argmax()) for name, table in scores.items()}
    best = {name: table[layers[name]] for name, table in scores.items()}
    return Curves(
        n=len(best[reference]),
        reference=reference,
        by_layer={name: [*map(mean_of, table)] for name, table in scores.items()},
        best={
            name: Best(
                layer=layers[name],
                score=mean_of(row),
                difference=None if name == reference else mean_of(row - best[reference]),
            )
            for name, row in best.items()
        },
    )
