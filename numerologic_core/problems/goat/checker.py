"""Reading a written solution: its final answer, and the first step that leaves the taught chain."""

import re
from typing import NamedTuple

from numerologic_core.problems.goat.expression import Expression
from numerologic_core.problems.goat.solver import CHAINS, Chain, solve, steps

UNFINISHED, SURPLUS = "unfinished", "surplus"
_TOKEN = re.compile(r"[0-9]+|[A-Za-z]+|\S")
_RESTATED = re.compile(r"^ ?(?:Therefore, )?([0-9]+) ([-+*/]) ([0-9]+) (?:=|is) .*\Z", re.M)
_ANSWER = re.compile(
    r"(-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?)"
    r"(?:[\s,]*(?:R|(?:with a )?remainder(?: of)?)\s*([0-9]+))?",
    re.IGNORECASE,
)
_LEFT_OPERAND = re.compile(r"[0-9]\s*[-+*/x×÷]?\s*$")
_RIGHT_OPERAND = re.compile(r"\s*[-+*/x×÷]\s*(?:[0-9(]|$)")


class Fault(NamedTuple):
    """The first point at which a written solution differs from the solver's."""

    step: int  # From 1. An `=` begins a step of a multiplication, and a line one of a division.
    kind: str  # A `Kind`, or `UNFINISHED`, or `SURPLUS` for text after the last step.
    expected: str  # The whole step.
    correct: str  # The number or sign that should stand where `actual` does.
    actual: str

    def __str__(self) -> str:
        what = f"{self.actual} where {self.correct} belongs"
        if self.kind == UNFINISHED:
            what = f"it ends before {self.correct}"
        elif self.kind == SURPLUS:
            what = f"it goes on with {self.actual}"
        return f"Step {self.step} ({self.kind}): {what}. The step should read: {self.expected}"


def source_of(target: str) -> tuple[Expression, Chain] | None:
    """Return the expression and chain that a target solves, or None for a sub-task's target."""
    match = _RESTATED.search(target)
    if not match:
        return None
    expression = Expression(int(match[1]), match[2], int(match[3]))
    return expression, next(chain for chain in CHAINS if solve(expression, chain) == target.strip())


def first_fault(expression: Expression, written: str, chain: Chain = "full") -> Fault | None:
    """Find where `written` first differs from the solver's chain, spaces aside."""
    tokens = iter(_TOKEN.findall(written))
    number, expected = 0, ""
    for number, step in enumerate(steps(expression, chain), 1):
        expected = "".join(text for text, _ in step).strip()
        for text, kind in step:
            for correct in _TOKEN.findall(text):
                if (actual := next(tokens, "")) != correct:
                    return Fault(number, kind if actual else UNFINISHED, expected, correct, actual)
    actual = next(tokens, "")
    return Fault(number, SURPLUS, expected, "", actual) if actual else None


def final_answer(written: str) -> str:
    """Return the answer of a written solution, or an empty string if it has none.

    It is read from the `Therefore` line, or else from the first. It is the number after that line's
    last `=`, or else its last number. A number inside an expression is no answer, so neither is an
    echo of the question.
    """
    lines = written.replace("−", "-").strip().splitlines() or [""]
    line = next((line for line in lines if line.lstrip().startswith("Therefore")), lines[0])
    if "undefined" in line:
        return "undefined"
    _, equals, text = line.rpartition("=")
    matches = list(_ANSWER.finditer(text))
    if not matches:
        return ""
    match = matches[0 if equals else -1]
    if _LEFT_OPERAND.search(text[: match.start()]) or _RIGHT_OPERAND.match(text, match.end()):
        return ""
    return match[1].replace(",", "") + (f" R {match[2]}" if (match[2] or "").strip("0") else "")


def digit_match(answer: str, right: str) -> float:
    """Return one minus the character error rate, and never below zero."""
    costs = list(range(len(right) + 1))
    for row, written in enumerate(answer[: 2 * len(right)], 1):
        diagonal, costs[0] = costs[0], row
        for column, correct in enumerate(right, 1):
            best = min(diagonal + (written != correct), costs[column] + 1, costs[column - 1] + 1)
            diagonal, costs[column] = costs[column], best
    return max(0.0, 1 - costs[-1] / len(right))
