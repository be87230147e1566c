import math
from collections import Counter
from fractions import Fraction
from itertools import product
from random import Random

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numerologic_core.errors import UsageError
from numerologic_core.problems.arithmetic.sampling import ProblemSettings, carries, draw_tasks
from numerologic_core.problems.arithmetic.tasks import Task


def draw(name, count, **settings):
    return draw_tasks({Task.named(name): count}, ProblemSettings(**settings))


@pytest.mark.parametrize(
    ("name", "operands", "line"),
    [
        ("add-int-3", ("573", "869"), "573+869=1442"),
        ("sub-int-3", ("5", "869"), "5-869=-864"),
        ("mul-int-2", ("17", "64"), "17*64=1088"),
        ("add-float-1", ("0.1", "0.2"), "0.1+0.2=0.3"),
        ("sub-float-2", ("0.25", "0.25"), "0.25-0.25=0"),
        ("mul-float-3", ("2.5", "400"), "2.5*400=1000"),
        ("sin-4", ("-1.2311",), "sin(-1.2311)=-0.9429"),
        ("sqrt-4", ("7.3174",), "sqrt(7.3174)=2.705"),
        ("sqrt-4", ("1.21",), "sqrt(1.21)=1.1"),
    ],
)
def test_lines_are_the_papers(name, operands, line):
    problem = Task.named(name).problem(operands)
    assert problem.prompt + problem.target == line


@pytest.mark.parametrize("name", ["add-int", "sub-float", "mul-int", "mul-float", "sin", "sqrt"])
@given(digits=st.integers(1, 30), seed=st.integers(0, 10**6))
def test_answers_are_exact(name, digits, seed):
    task = Task.named(f"{name}-{digits}")
    operands = task.draw(Random(seed))
    answer, (a, *rest) = Fraction(task.answer(operands)), map(Fraction, operands)
    if name == "sin":
        with mpmath.workdps(150):
            floor = int(mpmath.floor(mpmath.sin(mpmath.mpf(operands[0])) * 10**digits))
        assert answer * 10**digits == floor and abs(a) <= math.pi / 2 + 1e-15
    elif name == "sqrt":
        assert answer**2 <= a < (answer + Fraction(1, 10**digits)) ** 2
    else:
        assert answer == {"add": a + rest[0], "sub": a - rest[0], "mul": a * rest[0]}[name[:3]]


@pytest.mark.parametrize("name", ["add-int-1", "mul-float-1", "sin-2", "sqrt-1"])
def test_every_distinct_problem_can_be_drawn_and_no_more(name):
    size = Task.named(name).distinct
    training, tests = draw(name, size - 10, tests=10)
    assert len({problem.prompt for problem in training + tests}) == size
    with pytest.raises(UsageError, match=f"has {size} distinct problems.* need {size + 1}"):
        draw(name, size - 9, tests=10)


def test_a_balanced_addition_is_that_of_lee_et_al():
    training, _ = draw("add-int-3", 10_000, balanced=True)
    pairs = [tuple(problem.prompt[:-1].split("+")) for problem in training]
    strata = Counter((max(map(len, pair)), carries(pair)) for pair in pairs)
    assert len(set(pairs)) == 10_000 and set(product("0123456789", repeat=2)) <= set(pairs)
    assert [strata[2, carried] for carried in range(3)] == [300] * 3
    assert [strata[3, carried] for carried in range(4)] == [2250] * 4
    assert carries(("573", "869")) == 3


def test_tests_are_unseen_unless_labelled_and_do_not_depend_on_the_training_size():
    settings = {"tests": 300, "tests_per_length": 40, "balanced": True}
    training, tests = draw("add-int-3", 2000, **settings)
    trained = {problem.prompt for problem in training}
    assert all(test.seen == (test.prompt in trained) for test in tests)
    assert {(test.length, test.extra) for test in tests if test.seen} == {("1 and 1", True)}
    assert sum(not test.extra for test in tests) == 300
    assert min(Counter(test.length for test in tests).values()) == 40
    assert (
        tests
        == draw("add-int-3", 500, **settings)[1]
        != draw("add-int-3", 500, seed=1, **settings)[1]
    )


@pytest.mark.parametrize(
    ("name", "count", "settings", "cause"),
    [
        ("div-int-3", 10, {}, "Unknown task"),
        ("add-int-31", 10, {}, "from 1 to 30 digits"),
        ("add-int-9", 10**9, {}, "at most 2,000,000"),
        ("add-int-3", 50, {"balanced": True}, "at least 100 problems"),
        ("add-int-3", 200_000, {"balanced": True}, "of 2 digits with 0 carries"),
    ],
)
def test_an_impossible_request_is_refused_with_the_reason(name, count, settings, cause):
    with pytest.raises(UsageError, match=cause):
        draw(name, count, **settings)
