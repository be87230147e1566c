"""The numeracy suite's questions: right, fair to every choice, and the same everywhere."""

import hashlib
import json
import re
from collections import Counter
from decimal import ROUND_HALF_DOWN, ROUND_HALF_UP, Decimal
from functools import cache
from itertools import islice, product

import pytest

from evaluation.numeracy import LENGTHS, SKILLS
from numerologic_core.errors import UsageError
from numerologic_core.formats import NUMBER
from numerologic_core.problems.numeracy import draw_questions

PLACES = {"one": 0, "whole number": 0, "ten": 1, "hundred": 2, "thousand": 3, "ten thousand": 4}
PLACES |= {"hundred thousand": 5, "million": 6, "tenth": -1, "hundredth": -2, "thousandth": -3}
each_skill = pytest.mark.parametrize("skill", SKILLS)


@cache
def subtasks(skill, seed=0):
    return {
        (length, decimal): list(
            islice(draw_questions(skill, length, decimal=decimal, seed=seed), 56)
        )
        for length, decimal in product(LENGTHS, (False, True))
    }


def is_true(statement):
    """Check a prompt and its continuation from their text alone."""
    a, *others = map(Decimal, NUMBER.findall(statement))
    if match := re.fullmatch(r"\S+ is (less|more) than \S+", statement):
        return a < others[0] if match[1] == "less" else a > others[0]
    if statement.startswith("The larger of"):
        return a != others[0] and max(a, others[0]) == others[1]
    if match := re.fullmatch(r"In \S+, the (.*)s digit is \d", statement):
        return int(a.scaleb(-PLACES[match[1]])) % 10 == others[0]
    if match := re.fullmatch(r"\S+ rounded to the nearest (.*) is (\S+)", statement):
        unit = Decimal(1).scaleb(PLACES[match[1]])
        rounded = {f"{a.quantize(unit, rule):f}" for rule in (ROUND_HALF_UP, ROUND_HALF_DOWN)}
        return rounded == {match[2]} and a != others[0]
    if statement.startswith("The order of magnitude of"):
        return a.adjusted() == others[0]
    if match := re.fullmatch(r"\S+ in scientific notation is ([1-9]\.\d+) x 10\^(\S+)", statement):
        return Decimal(f"{match[1]}e{match[2]}") == a
    sign, result = re.fullmatch(r"\S+ ([-+x]) \S+ = (\S+)", statement).groups()
    return str({"+": a + others[0], "-": a - others[0], "x": a * others[0]}[sign]) == result


@each_skill
def test_exactly_the_labelled_choice_is_true(skill):
    for questions in subtasks(skill).values():
        for question in questions:
            truths = [is_true(f"{question.prompt} {choice}") for choice in question.choices]
            assert truths == [index == question.label for index in range(len(truths))], question
            assert is_true(" ".join(question.written)), question
            assert 1 / len(truths) == SKILLS[skill].chance


@each_skill
def test_questions_are_distinct_and_their_choices_cost_the_same_markers(skill):
    for questions in subtasks(skill).values():
        assert len({(each.prompt, each.choices) for each in questions}) == len(questions)
        assert len({each.written.question for each in questions}) == len(questions)
        for question in questions:
            assert len({re.sub(r"\d", "0", re.sub("[a-z]", "a", c)) for c in question.choices}) == 1
            assert question.prompt.endswith((" is", " ="))
            assert question.written.question.endswith((" is", " ="))


@pytest.mark.parametrize("skill", ["compare", "digit", "round", "add", "subtract", "multiply"])
def test_a_number_has_the_length_and_the_kind_of_its_subtask(skill):
    for (length, decimal), questions in subtasks(skill).items():
        for question in questions:
            first, *others = NUMBER.findall(question.written.question)
            assert len(first.replace(".", "")) == length and ("." in first) == decimal
            if skill == "compare":
                assert len(others[0]) == len(first) and others[0][0] == first[0]


def value(choice):
    return Decimal(NUMBER.findall(choice)[-1])


def differences(choice, other):
    return sum(a != b for a, b in zip(choice, other, strict=True))


# Each scores a choice, given all of them. The highest score is taken, and then also the lowest.
CUES = {
    "position": lambda choice, choices: choices.index(choice),
    "value": lambda choice, choices: value(choice),
    "middle": lambda choice, choices: sorted(map(value, choices))[1] == value(choice),
    "near the others": lambda choice, choices: sum(abs(value(choice) - value(c)) for c in choices),
    "near one other": lambda c, choices: sorted(abs(value(c) - value(o)) for o in choices)[1],
    "shares digits": lambda choice, choices: sum(differences(choice, c) for c in choices),
    "last digit": lambda choice, choices: choice[-1],
    "even": lambda choice, choices: int(choice[-1]) % 2,
    "zeros": lambda choice, choices: choice.count("0"),
    "digit sum": lambda choice, choices: sum(map(int, re.findall(r"\d", choice))),
    "less than a high digit": lambda choice, choices: ("less" in choice) == (choice[-1] > "4"),
}


@each_skill
def test_a_cue_that_ignores_the_question_scores_at_chance(skill):
    chance = SKILLS[skill].chance
    groups = [group for seed in range(3) for group in subtasks(skill, seed).values()]
    hits = Counter()
    for questions in groups:
        assert len(set(Counter(each.label for each in questions[8:]).values())) == 1
        frequency = Counter(choice for each in questions for choice in each.choices)
        cues = CUES | {"frequent": lambda choice, choices, counts=frequency: counts[choice]}
        for question, (name, cue) in product(questions, cues.items()):
            scores = [cue(choice, question.choices) for choice in question.choices]
            for pick in (min, max):
                hits[name, pick.__name__] += scores.index(pick(scores)) == question.label
    count = sum(map(len, groups))
    error = (chance * (1 - chance) / count) ** 0.5
    # Nine skills have 24 cues each, so chance alone reaches about three standard errors.
    assert not {cue: n / count for cue, n in hits.items() if abs(n / count - chance) > 3.5 * error}


def test_the_questions_are_the_same_on_every_machine():
    """A change here makes old scores incomparable. Raise the tasks' `version` with it."""
    everything = json.dumps([list(subtasks(skill).values()) for skill in SKILLS])
    assert hashlib.sha256(everything.encode()).hexdigest()[:16] == "3f79ed465096ab61"
    assert subtasks("add", 1) != subtasks("add")


def test_running_out_of_questions_is_an_error():
    with pytest.raises(UsageError, match="no further questions"):
        list(draw_questions("round", 2, decimal=False, seed=0))
