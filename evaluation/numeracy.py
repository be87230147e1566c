"""The names of the numeracy suite's skills, subtasks and metrics. Light to import."""

from itertools import product
from typing import NamedTuple

SUITE = "numeracy"
NUMBERS = ("integer", "decimal")
LENGTHS = (2, 3, 5, 7)  # The digits of a question's numbers.
# Each form's metrics. `probability` is that of the right choice, among the choices.
METRICS = {"likelihood": ("acc", "probability"), "generated": ("exact_match", "digit_match")}


class Skill(NamedTuple):
    """What a report needs to know of one skill."""

    label: str
    chance: float  # Of both metrics of the likelihood form.
    given_away_by_count: bool = False  # A count before a number all but states the answer.


SKILLS = {
    "compare": Skill("Compare", 1 / 2),
    "digit": Skill("Digit at a place", 1 / 2),
    "round": Skill("Round", 1 / 4),
    "add": Skill("Add", 1 / 4),
    "subtract": Skill("Subtract", 1 / 4),
    "multiply": Skill("Multiply", 1 / 4),
    "compare_lengths": Skill("Compare, different lengths", 1 / 2, given_away_by_count=True),
    "magnitude": Skill("Order of magnitude", 1 / 4, given_away_by_count=True),
    "scientific": Skill("Scientific notation", 1 / 4, given_away_by_count=True),
}


class Subtask(NamedTuple):
    """One skill on one kind of number, at one length and in one form."""

    skill: str  # A key of `SKILLS`.
    numbers: str  # One of `NUMBERS`.
    length: int
    form: str  # A key of `METRICS`.

    @property
    def name(self) -> str:
        """Its name in lm-eval and in a scores folder, as `numeracy_add_integer_3_likelihood`."""
        return f"{SUITE}_{self.skill}_{self.numbers}_{self.length}_{self.form}"


SUBTASKS = tuple(Subtask(*parts) for parts in product(SKILLS, NUMBERS, LENGTHS, METRICS))


def parse(subtask: str) -> Subtask | None:
    """Return the parts of a subtask's name, or None if it is no name of this suite."""
    parts = subtask.removeprefix(f"{SUITE}_").rsplit("_", 3)
    if not subtask.startswith(f"{SUITE}_") or len(parts) != 4:
        return None
    skill, numbers, length, form = parts
    if skill in SKILLS and numbers in NUMBERS and length.isdecimal() and form in METRICS:
        return Subtask(skill, numbers, int(length), form)
    return None
