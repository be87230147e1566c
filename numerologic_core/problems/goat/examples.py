"""Goat's problems as prompts and targets: tests first, then examples that avoid them."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from numerologic_core.errors import UsageError
from numerologic_core.problems.goat import bigbench
from numerologic_core.problems.goat.checker import source_of
from numerologic_core.problems.goat.expression import Expression, instruction
from numerologic_core.problems.goat.settings import ExampleSettings, TestSettings
from numerologic_core.problems.goat.shapes import Exercise, Mix, Question, Shape
from numerologic_core.problems.goat.solver import CHAINS, Chain, solve
from numerologic_core.problems.problem import OPENING, Problem, check_size

# The space after it opens the target, since most tokenizers join a space to what follows.
CUE = "\nAnswer:"
_FURTHER = {
    "add": ("8x8", "16x8", "16x16"),
    "sub": ("8x8", "16x8", "16x16"),
    "mul": ("1x16", "4x8", "6x6"),
    "div": ("16x1", "6x3", "12x6"),
}
GRID = tuple(f"{kind}-{size}" for kind in _FURTHER for size in (*"12345", *_FURTHER[kind]))
_SPARE = 4  # A shape with fewer than this many problems for each test is not kept out of training.
_SHOTS = ((8914, 64), (4429, 397), (50271, 836))


class Test(NamedTuple):
    """A test question in its wording, before a chain of thought is chosen for its target."""

    task: str
    question: Question
    wording: str
    seen: bool  # Its shape is too small to keep it out of training.

    def problem(self, chain: Chain, opening: str = "") -> Problem:
        """Write the test as a prompt after `opening`, and a target in the given chain."""
        problem = _problem(self.task, self.question, opening + self.wording, chain)
        return problem._replace(seen=self.seen)


def with_shots(problems: Sequence[Problem], shots: int) -> list[Problem]:
    """Put `shots` worked examples of its kind before each problem, in the problems' own chain."""
    if not shots:
        return list(problems)
    questions = []
    for problem in problems:
        if not (source := source_of(problem.target)):
            raise UsageError(
                f"There are worked examples for + - * and /, and none for {problem.task}."
            )
        questions.append((problem, source[0]))
    chain = next(
        chain
        for chain in CHAINS
        if all(solve(asked, chain) == problem.target.strip() for problem, asked in questions)
    )
    return [_after_shots(problem, asked, shots, chain) for problem, asked in questions]


def _after_shots(problem: Problem, asked: Expression, shots: int, chain: Chain) -> Problem:
    question = problem.prompt.removeprefix(OPENING)
    before = problem.prompt.removesuffix(question)
    # A model follows its examples, and a direct answer leaves it no room for a chain.
    direct = asked.operator in "*/" and solve(asked) == solve(asked, "none")
    for a, b in _SHOTS[:shots]:
        shot = Expression(a, asked.operator, b % 10 if direct else b)
        shot = shot._replace(a=a + 1) if asked in (shot, shot.swapped()) else shot
        before += f"{shot}{CUE} {solve(shot, chain)}\n\n"
    return problem._replace(prompt=before + question)


def source_named(name: str, examples: int) -> Shape | Mix:
    """Return the shape or the mix that training examples are to be drawn from."""
    check_size(examples)
    return Mix() if name.strip().lower() == "mix" else Shape.named(name)


def _problem(task: str, question: Question, wording: str, chain: Chain) -> Problem:
    target = question.answer if isinstance(question, Exercise) else solve(question, chain)
    return Problem(task, wording + CUE, f" {target}")


def draw_tests(names: Sequence[str], settings: TestSettings) -> list[Test]:
    """Draw the tests of some shapes, of the paper's `grid`, or of BIG-bench files."""
    tests: dict[str, list[Test]] = {}
    for name in dict.fromkeys(names):
        if "/" in name or "." in name:
            for task, questions in bigbench.read_tasks(name).items():
                small = all(max(asked.a, asked.b) < 100 for asked, _ in questions)
                new = (Test(task, *question, seen=small) for question in questions)
                tests.setdefault(task, []).extend(new)
        else:
            for shape in map(Shape.named, GRID if name.lower() == "grid" else [name]):
                tests[str(shape)] = _of_shape(shape, settings)
    if not tests:
        raise UsageError("Name at least one shape to test, or `grid`.")
    return [test for group in tests.values() for test in group]


def _of_shape(shape: Shape, settings: TestSettings) -> list[Test]:
    rng, needed = Random(f"{settings.seed} test {shape}"), _SPARE * max(settings.tests, 50)
    distinct: dict[Question, None] = {}
    for _ in range(10 * needed):
        distinct[shape.draw(rng)] = None
        if len(distinct) == needed:
            break
    seen = len(distinct) < needed
    return [Test(str(shape), asked, str(asked), seen) for asked in [*distinct][: settings.tests]]


@dataclass(frozen=True)
class Examples:
    """The training examples of one source, with the tests that they avoid.

    Examples are drawn independently, and none is an unseen test with its operands in either order.
    The `chain` changes only the targets.
    """

    source: Shape | Mix
    count: int
    tests: Sequence[Test]
    chain: Chain
    settings: ExampleSettings
    opening: str = ""

    @property
    def plan(self) -> dict[str, Any]:
        """All that decides what `draw` gives."""
        source = self.source
        return {
            "task": source.model_dump() if isinstance(source, Mix) else str(source),
            "examples": self.count,
            "chain": self.chain,
            "opening": self.opening,
            "tests": hashlib.sha256(json.dumps(self.tests).encode()).hexdigest(),
            "simplified": self.settings.simplified,
            "seed": self.settings.seed,
        }

    def draw(self) -> tuple[Iterator[Problem], list[Problem]]:
        """Return the training examples and the tests."""
        return self._training(), [test.problem(self.chain, self.opening) for test in self.tests]

    def _training(self) -> Iterator[Problem]:
        kept_out = {test.question for test in self.tests if not test.seen}
        kept_out |= {asked.swapped() for asked in kept_out if isinstance(asked, Expression)}
        task = str(self.source)
        rng = Random(f"{self.settings.seed} train {task}")
        for _ in range(self.count):
            for _ in range(10_000):
                if (question := self.source.draw(rng)) not in kept_out:
                    break
            else:
                raise UsageError(
                    f"The tests leave no problem of {task} to train on. Test on fewer."
                )
            if self.settings.simplified or isinstance(question, Exercise):
                wording = str(question)
            else:
                wording = instruction(question, rng)
            yield _problem(task, question, self.opening + wording, self.chain)
