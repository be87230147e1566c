import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numerologic_core.problems.goat.checker import digit_match, final_answer, first_fault, source_of
from numerologic_core.problems.goat.expression import Expression
from numerologic_core.problems.goat.solver import CHAINS, result, solve

PRODUCT = (
    "397 * 4429 = 4429 * (300 + 90 + 7) = 4429 * 300 + 4429 * 90 + 4429 * 7 = "
    "1328700 + 398610 + 31003 = 1727310 + 31003 = 1758313"
)
QUOTIENT = """\
8914 - 64 * 100 = 8914 - 6400 = 2514
2514 - 64 * 30 = 2514 - 1920 = 594
594 - 64 * 9 = 594 - 576 = 18
Therefore, 8914 / 64 = 139 R 18"""

# Lengths first, and many zeros.
numbers = st.text("0001234567899", min_size=1, max_size=30).map(int)
chains = st.sampled_from(CHAINS)


def test_the_papers_worked_examples_match_to_the_character(cli):
    assert cli("goat", "solve", "397 * 4429").out == PRODUCT + "\n"
    assert cli("goat", "solve", "8914", "÷", "64").out == QUOTIENT + "\n"


@pytest.mark.parametrize(
    "target",
    [
        "1463456 + 2107 = 1465563",
        "8432862 - 659016175 = -650583313",
        "593295 * 7 = 4153065",
        "857483 * 400 = 342993200",
        "0 * 123 = 0",
        "3651803 / 7 = 521686 R 1",
        "14 / 7 = 2",
        "5 / 0 is undefined",
        "358 / 358 = 1",
        "423 / 968 = 0 R 423",
    ],
)
def test_direct_targets(target):
    assert solve(Expression.read(" ".join(target.split()[:3]))) == target


def test_each_ablation_drops_its_own_steps():
    steps = PRODUCT.split(" = ")
    dropped = {"no-split": [1], "no-expansion": [2], "no-adding": [4], "none": [1, 2, 3, 4]}
    for chain, indices in dropped.items():
        kept = [step for index, step in enumerate(steps) if index not in indices]
        assert solve(Expression(397, "*", 4429), chain) == " = ".join(kept)
    assert solve(Expression(8914, "/", 64), "no-middle") == re.sub(r" = \d+ - \d+", "", QUOTIENT)
    assert solve(Expression(8914, "/", 64), "none") == "8914 / 64 = 139 R 18"


@given(a=numbers, b=numbers, operator=st.sampled_from("+-*"), chain=chains)
def test_every_step_of_a_line_has_the_same_value(a, b, operator, chain):
    target = solve(expression := Expression(a, operator, b), chain)
    assert {eval(step) for step in target.split(" = ")} == {eval(str(expression))}
    assert final_answer(target) == str(eval(str(expression)))


@given(quotient=numbers, b=numbers.filter(bool), extra=numbers, chain=chains)
def test_every_line_of_a_division_holds_and_goes_on_from_the_last(quotient, b, extra, chain):
    a = left = quotient * b + extra % b
    *lines, last = solve(Expression(a, "/", b), chain).splitlines()
    for line in lines:
        assert re.match(rf"{left} - {b} \* [1-9]0* = ", line)
        (left,) = {eval(step) for step in line.split(" = ")}
    assert not lines or left == a % b
    assert last.endswith(f"{a} / {b} = {quotient}" + f" R {a % b}" * bool(a % b))


@given(a=numbers, b=numbers, operator=st.sampled_from("+-*/"), chain=chains, data=st.data())
def test_the_checker_passes_a_target_and_finds_any_changed_number(a, b, operator, chain, data):
    target = solve(expression := Expression(a, operator, b), chain)
    assert first_fault(expression, target.replace(" * ", "*"), chain) is None
    assert solve(*source_of(f" {target}")) == target and final_answer(target) == result(expression)
    number = data.draw(st.sampled_from([*re.finditer(r"\d+", target)]))
    changed = f"{target[: number.end()]}1{target[number.end() :]}"
    fault = first_fault(expression, changed, chain)
    assert (fault.correct, fault.actual) == (number[0], number[0] + "1")


@pytest.mark.parametrize(
    ("target", "old", "new", "step", "kind"),
    [
        (PRODUCT, "397 * 4429", "397 * 4492", 1, "copy"),
        (PRODUCT, "+ 90 + 7)", "+ 97)", 2, "split"),
        (PRODUCT, "4429 * 90", "4429 * 9", 3, "copy"),
        (PRODUCT, "398610", "398601", 4, "product"),
        (PRODUCT, "1727310", "1627310", 5, "sum"),
        (PRODUCT, " = 1758313", "", 6, "unfinished"),
        (PRODUCT, "1758313", "1758313 = 7", 6, "surplus"),
        (QUOTIENT, "* 30", "* 40", 2, "quotient"),
        (QUOTIENT, "1920 = 594", "1920 = 694", 2, "subtraction"),
        (QUOTIENT, "139", "193", 4, "sum"),
    ],
)
def test_check_names_the_first_wrong_step_and_its_kind(cli, target, old, new, step, kind):
    expression = str(source_of(target)[0])
    assert cli("goat", "check", expression, target).out == "Every step is right.\n"
    said = cli("goat", "check", expression, target.replace(old, new), code=1).out
    assert said.startswith(f"Step {step} ({kind}): ")


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        (" 1,758,313.\nQuestion: 1 + 1 = 2", "1758313"),
        ("The answer is -12", "-12"),
        ("14 / 7 = 2 R 0", "2"),
        ("7 / 2 = 3.5", "3.5"),
        (QUOTIENT, "139 R 18"),
        ("The sum of 12 and 34 is 46.", "46"),
        ("8 with a remainder of 3", "8 R 3"),
        ("34 - 56 = −22 (negative)", "-22"),
        ("12 + 34 = 46 + 7", ""),
        ("1 * 4429", ""),
        ("", ""),
    ],
)
def test_the_final_answer_is_found_as_an_untuned_model_writes_it(written, answer):
    assert final_answer(written) == answer


@pytest.mark.parametrize(
    ("answer", "share"), [("1234", 1), ("1244", 0.75), ("234", 0.75), ("", 0), ("1234" * 9, 0)]
)
def test_digit_match_is_one_minus_the_character_error_rate(answer, share):
    assert digit_match(answer, "1234") == share


@pytest.mark.parametrize("text", ["1,000x 2", "What is 1000 times 2?", " 1000 × 02 = "])
def test_an_expression_is_read_as_people_write_it(text):
    assert Expression.read(text) == (1000, "*", 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-3 + 4", "such as '397 * 4429'"),
        ("1.5 * 2", "non-negative integers"),
        ("1 + 2 + 3", "two non-negative"),
        ("1,23 + 4", "Cannot read"),
        ("9" * 101 + " * 2", "101 digits, and the limit is 100"),
    ],
)
def test_an_unreadable_expression_shows_what_is_accepted(cli, text, cause):
    assert cause in cli("goat", "solve", text, code=2).err
