"""Questions about numbers, in the style of NUPA (Yang et al., arXiv:2411.03766).

A question is drawn together with its siblings: questions that differ from it in one respect, and
whose answers have the same length. Their answers are its wrong choices. Which sibling is asked is
decided apart from the drawing, so the choices alone do not tell which of them is right.
"""

from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import NamedTuple

from numerologic_core.errors import UsageError
from numerologic_core.problems.arithmetic.tasks import Task
from numerologic_core.problems.goat.shapes import Exercise, draw_integer

_CHOICES = 4  # Of a skill that has more than two possible answers.
_ATTEMPTS = 10_000
_WHOLE_PLACES = ("ones", "tens", "hundreds", "thousands", "ten thousands", "hundred thousands")
_PLACES = dict(enumerate([*_WHOLE_PLACES, "millions"])) | {
    -index: name
    for index, name in enumerate(["tenths", "hundredths", "thousandths", "ten thousandths"], 1)
}


class Question(NamedTuple):
    """One question in two forms. A prompt ends outside any number, and a space follows it."""

    prompt: str
    choices: tuple[str, ...]
    label: int  # The index of the right choice.
    written: Exercise  # The prompt and the answer for a model that writes, and has no choices.


class _Sibling(NamedTuple):
    question: str
    answer: str
    written: Exercise | None = None  # Only where the choices hold a part of the question.


class _Layout(NamedTuple):
    """How many digits a number has, and how many of them stand after the point."""

    length: int
    decimals: int

    def draw(self, rng: Random) -> int:
        """Draw the digits of such a number. A decimal never ends in 0."""
        while True:
            digits = draw_integer(rng, self.length)
            if self.fits(digits):
                return digits

    def fits(self, digits: int) -> bool:
        """Say whether these digits make such a number."""
        has_length = 10 ** (self.length - 1) <= digits < 10**self.length
        return has_length and (not self.decimals or digits % 10 != 0)

    def write(self, digits: int) -> str:
        """Write digits with the point in its place."""
        return _with_point(digits, self.decimals)


def _with_point(digits: int, decimals: int) -> str:
    """Write `digits` with so many decimals: 48 is 4.8 with 1, 0.048 with 3, and 4800 with -2."""
    if decimals <= 0:
        return str(digits) + "0" * -decimals
    text = str(digits).zfill(decimals + 1)
    return f"{text[:-decimals]}.{text[-decimals:]}"


# Each of the following draws siblings, or none where its draw is of no use.


def _comparisons(smaller: str, middle: str, larger: str) -> list[_Sibling]:
    """Compare two numbers with one between them, so that both choices hold that same number."""
    asking = "The larger of {} and {} is"
    return [
        _Sibling(
            f"{smaller} is", f"less than {middle}", Exercise(asking.format(smaller, middle), middle)
        ),
        _Sibling(
            f"{larger} is", f"more than {middle}", Exercise(asking.format(larger, middle), larger)
        ),
    ]


def _compare(rng: Random, layout: _Layout) -> list[_Sibling]:
    """Draw numbers of one length, which share at least their first digit."""
    unit = 10 ** rng.randrange(1, layout.length)
    shared = layout.draw(rng) // unit * unit
    numbers = sorted({shared + rng.randrange(unit) for _ in range(3)})
    if len(numbers) < 3 or not all(map(layout.fits, numbers)):
        return []
    return _comparisons(*map(layout.write, numbers))


def _compare_lengths(rng: Random, layout: _Layout) -> list[_Sibling]:
    """Draw numbers with none, one and two further digits before the point."""
    layouts = [layout._replace(length=layout.length + further) for further in range(3)]
    return _comparisons(*(layout.write(each.draw(rng)) for each in layouts))


def _digit(rng: Random, layout: _Layout) -> list[_Sibling]:
    """Ask for the digits at two places of one number, so that both choices are in the prompt."""
    digits = layout.draw(rng)
    return [
        _Sibling(
            f"In {layout.write(digits)}, the {_PLACES[place - layout.decimals]} digit is",
            str(digits // 10**place % 10),
        )
        for place in rng.sample(range(layout.length), 2)
    ]


def _round(rng: Random, layout: _Layout) -> list[_Sibling]:
    """Draw neighbouring results, and for each a number that rounds to it and is no tie."""
    dropped = rng.randint(1, layout.decimals or layout.length - 1)
    unit, place = 10**dropped, dropped - layout.decimals
    lowest, siblings = draw_integer(rng, layout.length - dropped), []
    for kept in range(lowest, lowest + _CHOICES):
        digits = kept * unit + rng.randrange(1 - unit // 2, unit // 2)
        if digits % unit == 0 or not layout.fits(digits):
            return []
        nearest = _PLACES[place].removesuffix("s") if place else "whole number"
        prompt = f"{layout.write(digits)} rounded to the nearest {nearest} is"
        siblings.append(_Sibling(prompt, _with_point(kept, -place)))
    return siblings


def _magnitude(rng: Random, layout: _Layout) -> list[_Sibling]:
    """Draw numbers with none to three further digits before the point."""
    siblings = []
    for length in range(layout.length, layout.length + _CHOICES):
        number = layout.write(layout._replace(length=length).draw(rng))
        exponent = length - layout.decimals - 1
        siblings.append(_Sibling(f"The order of magnitude of {number} is", str(exponent)))
    return siblings


def _scientific(rng: Random, layout: _Layout) -> list[_Sibling]:
    """Put none to three zeros after an integer's digits, or between a point and a decimal's."""
    significand = _Layout(layout.length, layout.length - 1)
    digits, siblings = significand.draw(rng), []
    for zeros in range(_CHOICES):
        decimals = layout.length + zeros if layout.decimals else -zeros
        answer = f"{significand.write(digits)} x 10^{significand.decimals - decimals}"
        prompt = f"{_with_point(digits, decimals)} in scientific notation is"
        siblings.append(_Sibling(prompt, answer))
    return siblings


def _arithmetic(operation: str, sign: str, rng: Random, layout: _Layout) -> list[_Sibling]:
    """Draw problems that share their second operand. A multiplier has one digit."""
    task, siblings = Task(operation, "float", layout.length), []
    second = str(rng.randint(2, 9)) if operation == "mul" else layout.write(layout.draw(rng))
    for _ in range(_CHOICES):
        first = layout.write(layout.draw(rng))
        answer = task.answer((first, second))
        # An answer that has lost a last 0 could be written in two ways.
        if answer.startswith("-") or len(answer.partition(".")[2]) != layout.decimals:
            return []
        siblings.append(_Sibling(f"{first} {sign} {second} =", answer))
    return siblings


_SKILLS: dict[str, Callable[[Random, _Layout], list[_Sibling]]] = {
    "compare": _compare,
    "digit": _digit,
    "round": _round,
    "add": partial(_arithmetic, "add", "+"),
    "subtract": partial(_arithmetic, "sub", "-"),
    "multiply": partial(_arithmetic, "mul", "x"),
    "compare_lengths": _compare_lengths,
    "magnitude": _magnitude,
    "scientific": _scientific,
}


def _siblings(skill: str, rng: Random, layout: _Layout) -> Iterator[list[_Sibling]]:
    """Yield usable draws, each in the order of its answers."""
    for _ in range(_ATTEMPTS):
        siblings = sorted(_SKILLS[skill](rng, layout), key=lambda each: each.answer)
        answers = {each.answer for each in siblings}
        if len(answers) == len(siblings) and len(set(map(len, answers))) == 1:
            yield siblings
    raise UsageError(f"The skill {skill} has no further questions of {layout.length} digits.")


def draw_questions(skill: str, length: int, *, decimal: bool, seed: int) -> Iterator[Question]:
    """Yield distinct questions on numbers of `length` digits, from 2 to 7.

    A decimal has half of its digits after the point, rounded down. The labels are dealt in rounds
    that hold each of them once, so that the first few questions are balanced too.
    """
    layout = _Layout(length, length // 2 if decimal else 0)
    rng = Random(f"{seed} numeracy {skill} {layout.length} {layout.decimals}")
    count = len(next(_siblings(skill, rng, layout)))
    asked: set[Exercise] = set()
    while True:
        for label in rng.sample(range(count), count):
            for siblings in _siblings(skill, rng, layout):
                prompt, answer, written = siblings[label]
                if (written := written or Exercise(prompt, answer)) not in asked:
                    asked.add(written)
                    yield Question(prompt, tuple(each.answer for each in siblings), label, written)
                    break
