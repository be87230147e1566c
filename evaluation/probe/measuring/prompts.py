"""What the model is asked: the sums, and five other tasks of one operand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from numerologic_core.modeling.models import FROM_SCRATCH, ModelInfo
from numerologic_core.problems.problem import OPENING

VALUES = range(100)
_BARE = "{a}+{b}="
# The paper's, one that SmolLM2 follows, and what `numerologic arithmetic` trains on.
_USUAL = (f"Output ONLY a number. {_BARE}", f"Output ONLY a number.\n{_BARE}", OPENING + _BARE)


def usual_prompts(info: ModelInfo) -> tuple[str, ...]:
    """Return the prompts to try where the user gives none."""
    return (_BARE,) if info.base_model == FROM_SCRATCH else _USUAL


class Question(NamedTuple):
    """Two operands and the right answer. A task of one operand has `b` 0."""

    a: int
    b: int
    answer: int


@dataclass(frozen=True)
class Task:
    """Some questions, and a prompt that holds `{a}` and `{b}` for their operands."""

    name: str
    prompt: str
    questions: Sequence[Question]

    @property
    def preamble(self) -> str:
        """The prompt's text before the first operand."""
        return self.prompt.partition("{a}")[0]

    def text(self, question: Question) -> str:
        """Return the prompt of one question."""
        return self.prompt.replace("{a}", str(question.a)).replace("{b}", str(question.b))


def sums(prompt: str) -> Task:
    """Return the task of adding any two numbers from 0 to 99."""
    return Task("a+b", prompt, [Question(a, b, a + b) for a, b in product(VALUES, VALUES)])


_OTHERS: dict[str, tuple[str, range, Callable[[int], int]]] = {
    "a-23": ("{a}-23=", range(23, 100), lambda a: a - 23),
    "a//5": ("{a}//5=", VALUES, lambda a: a // 5),
    "a*1.5": ("{a}*1.5=", range(0, 100, 2), lambda a: a * 3 // 2),
    "a mod 2": ("{a} mod 2=", VALUES, lambda a: a % 2),
    "x-a=0": ("x-{a}=0, x=", VALUES, lambda a: a),
}


def other_tasks(preamble: str) -> list[Task]:
    """Return the five tasks of one operand, each behind the same preamble."""
    return [
        Task(name, preamble + prompt, [Question(a, 0, solve(a)) for a in values])
        for name, (prompt, values, solve) in _OTHERS.items()
    ]
