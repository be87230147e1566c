"""Drawing distinct problems: the tests first, then a training set that avoids them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import combinations_with_replacement, product
from random import Random
from typing import Annotated, Literal

from pydantic import Field

from numerologic_core.errors import UsageError
from numerologic_core.problems.arithmetic.tasks import Operands, Task, lengths
from numerologic_core.problems.problem import Problem, check_size
from numerologic_core.settings import Count, Settings

_SHORTER_SHARE = 0.09  # Of a balanced set, for the lengths between one digit and the full one.
_ONE_DIGIT = [(str(a), str(b)) for a, b in product(range(10), repeat=2)]


class ProblemSettings(Settings):
    """The settings that decide the arithmetic problems, and which of their tokens are learnt."""

    tests: Annotated[Count, Field(ge=1, le=100_000)] = 1000  # For each task.
    tests_per_length: Annotated[Count, Field(le=1000)] = 0
    balanced: bool = False
    seed: int = Field(default=0, ge=0, lt=2**32)
    loss: Literal["all", "target"] = "all"


def carries(operands: Operands) -> int:
    """Count the carries of an addition. Each takes 9 from the sum of the digits."""
    total = str(sum(map(int, operands)))
    return (sum(map(int, "".join(operands))) - sum(map(int, total))) // 9


def _pairs_by_carries(digits: int) -> Counter[int]:
    """Count the pairs of up to `digits` digits that have each number of carries."""
    ways = Counter({(0, 0): 1})
    for _ in range(digits):
        before, ways = ways, Counter()
        for (carry, total), count in before.items():
            ways[1, total + 1] += count * (45 + 10 * carry)
            ways[0, total] += count * (55 - 10 * carry)
    return Counter({total: ways[0, total] + ways[1, total] for total in range(digits + 1)})


def _shares(total: int, parts: int) -> list[int]:
    return [total // parts + (1 if index < total % parts else 0) for index in range(parts)]


def _of_length(digits: int) -> range:
    return range(10 ** (digits - 1) if digits > 1 else 0, 10**digits)


class _Urn:
    """One task's problems, each of which is drawn at most once."""

    def __init__(self, task: Task, seed: int):
        self.task, self.rng = task, Random(f"{seed} {task}")
        self.taken: set[Operands] = set()

    def take(self, count: int, draw: Callable[[], Operands | None]) -> list[Operands]:
        drawn: list[Operands] = []
        while len(drawn) < count:
            operands = draw()
            if operands and operands not in self.taken:
                self.taken.add(operands)
                drawn.append(operands)
        return drawn

    def take_any(self, count: int) -> list[Operands]:
        self.require(len(self.taken) + count, self.task.distinct, "")
        return self.take(count, partial(self.task.draw, self.rng))

    def require(self, needed: int, available: int, kind: str) -> None:
        if needed > available:
            raise UsageError(
                f"{self.task} has {available:,} distinct problems{kind}, and training and tests "
                f"need {needed:,}. Ask for fewer, or for more digits."
            )

    def fill_lengths(self, tests: list[Operands], each: int) -> Iterator[Operands]:
        """Yield more tests until each pair of lengths has `each`, or a quarter of its problems."""
        held = Counter(map(lengths, tests))
        for pair in combinations_with_replacement(range(1, self.task.digits + 1), 2):
            spans = [_of_length(digits) for digits in pair]
            if pair == (1, 1) and self.taken.issuperset(_ONE_DIGIT):
                yield from self.rng.sample(_ONE_DIGIT, min(each, len(_ONE_DIGIT)))
                continue
            first, second = (span.stop - span.start for span in spans)
            most = first * second * len(set(pair)) // 4
            yield from self.take(min(each, most) - held[pair], partial(self._within, spans))

    def _within(self, spans: list[range]) -> Operands:
        ordered = self.rng.sample(spans, 2)
        return tuple(str(self.rng.randrange(span.start, span.stop)) for span in ordered)

    def take_balanced(self, count: int) -> Iterator[Operands]:
        """Draw by the longer operand's length and, for addition, by carries, as Lee et al. do."""
        self.require(len(self.taken) + count - len(_ONE_DIGIT), self.task.distinct, "")
        yield from _ONE_DIGIT
        between = self.task.digits - 2
        left = count - len(_ONE_DIGIT)
        counts = _shares(min(left, round(count * _SHORTER_SHARE)), between) if between else []
        adding = self.task.operation == "add"
        held = Counter((lengths(taken)[1], adding and carries(taken)) for taken in self.taken)
        for digits, share in enumerate([*counts, left - sum(counts)], 2):
            available = _pairs_by_carries(digits) - _pairs_by_carries(digits - 1)
            strata = list(enumerate(_shares(share, digits + 1))) if adding else [(0, share)]
            for carried, needed in strata:
                kind, size = f" of {digits} digits", available.total()
                if adding:
                    kind, size = f"{kind} with {carried} carries", available[carried]
                self.require(held[digits, carried] + needed, size, kind)
                yield from self.take(needed, partial(self._stratum, digits, adding, carried))

    def _stratum(self, digits: int, adding: bool, carried: int) -> Operands | None:
        operands = tuple(str(self.rng.randrange(10**digits)) for _ in range(2))
        fits = lengths(operands)[1] == digits and (not adding or carries(operands) == carried)
        return operands if fits else None


def check_tasks(counts: Mapping[Task, int], settings: ProblemSettings) -> None:
    """Refuse what can be seen to be impossible without drawing."""
    check_size(sum(counts.values()))
    for task, count in counts.items():
        _Urn(task, settings.seed).require(count + settings.tests, task.distinct, "")
        # Past 8 digits, too few sums have no carry, or all, to find them by drawing.
        can_balance = 2 <= task.digits <= 8 and count >= len(_ONE_DIGIT)
        if settings.balanced and task.kind == "int" and not can_balance:
            raise UsageError(
                f"A balanced {task} needs 2 to 8 digits and at least {len(_ONE_DIGIT)} problems, "
                "since it holds every one-digit pair. Change the task, or set balanced: false."
            )


def _draw_task(
    task: Task, count: int, settings: ProblemSettings, opening: str
) -> tuple[list[Problem], list[Problem]]:
    """Draw `count` training problems and the tests, which do not depend on `count`."""
    urn = _Urn(task, settings.seed)
    balanced = settings.balanced and task.kind == "int"
    if balanced:
        urn.taken.update(_ONE_DIGIT)
    scored = urn.take_any(settings.tests)
    extra = list(urn.fill_lengths(scored, settings.tests_per_length)) if task.kind == "int" else []
    training = list(urn.take_balanced(count)) if balanced else urn.take_any(count)
    problem, known = partial(task.problem, opening=opening), set(training)
    tests = [*map(problem, scored)]
    tests += [problem(item)._replace(extra=True, seen=item in known) for item in extra]
    return [*map(problem, training)], tests


def draw_tasks(
    counts: Mapping[Task, int], settings: ProblemSettings, opening: str = ""
) -> tuple[list[Problem], list[Problem]]:
    """Draw the training problems of several tasks, shuffled together, and their tests."""
    check_tasks(counts, settings)
    drawn = [_draw_task(task, count, settings, opening) for task, count in counts.items()]
    training = [problem for problems, _ in drawn for problem in problems]
    Random(settings.seed).shuffle(training)
    return training, [problem for _, tests in drawn for problem in tests]
