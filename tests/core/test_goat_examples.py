import json
import re
from collections import Counter

import pytest

from numerologic_core.errors import UsageError
from numerologic_core.problems.goat.bigbench import read_tasks
from numerologic_core.problems.goat.checker import source_of
from numerologic_core.problems.goat.examples import (
    GRID,
    Examples,
    draw_tests,
    with_shots,
)
from numerologic_core.problems.goat.expression import Expression, templates
from numerologic_core.problems.goat.settings import ExampleSettings
from numerologic_core.problems.goat.shapes import Mix, Shape

SETTINGS = ExampleSettings(tests=50)


def draw(source, count, tests=(), chain="full", settings=SETTINGS):
    return list(Examples(source, count, tests, chain, settings).draw()[0])


def test_the_mix_has_the_papers_shares_lengths_and_noise():
    examples = draw(Mix(), 20_000)
    asked = [source_of(example.target)[0] for example in examples]
    short = [min(a, b) < 10 if sign == "*" else sign == "/" and b < 10 for a, sign, b in asked]
    shares = Counter((each.operator, is_short) for each, is_short in zip(asked, short, strict=True))
    paper = {"+": [23.5], "-": [23.5], "*": [23.9, 7.5], "/": [14, 7.5]}
    for (sign, is_short), count in shares.items():
        assert count / 200 == pytest.approx(paper[sign][is_short], abs=1)
    long = [each for each, is_short in zip(asked, short, strict=True) if not is_short]
    assert max(len(str(a)) for a, sign, _ in long if sign == "+") == 16
    assert max(len(str(a * b)) for a, sign, b in long if sign == "*") == 12
    divisions = [(a, b) for a, sign, b in long if sign == "/"]
    assert max(len(str(a)) for a, _ in divisions) == 12
    assert max(len(str(a // b)) for a, b in divisions) == 6
    assert sum(a % b == 0 for a, b in divisions) / len(divisions) == pytest.approx(0.5, abs=0.03)
    assert any("undefined" in example.target for example in examples)

    signs = Counter(s for e in examples for s in re.findall(r"(?<=\d) ?[*x] ?(?=\d)", e.prompt))
    assert all(count / signs.total() == pytest.approx(0.25, abs=0.03) for count in signs.values())
    assert not any(
        re.search("[a-z]", e.target.replace("Therefore", ""))
        for e in examples
        if "undefined" not in e.target
    )
    assert len(set(templates())) > 300 and all(t.count("{}") == 1 for t in templates())


def test_a_seed_decides_the_examples_and_a_chain_only_their_targets():
    first, none = draw(Mix(), 200), draw(Mix(), 200, chain="none")
    assert first == draw(Mix(), 200) != draw(Mix(), 200, settings=ExampleSettings(seed=1))
    assert first != none and [e.prompt for e in first] == [e.prompt for e in none]


def test_tests_stay_out_of_training_in_both_orders_or_are_labelled_seen():
    tests = draw_tests(["grid"], SETTINGS)
    assert (*Counter(test.task for test in tests),) == GRID
    assert {test.task for test in tests if test.seen} == {"add-1", "sub-1", "mul-1", "div-1"}
    unseen = {test.question for test in tests if not test.seen}
    for shape in ("add-2", "div-2"):
        trained = {source_of(e.target)[0] for e in draw(Shape.named(shape), 5000, tests)}
        assert not unseen & (trained | {asked.swapped() for asked in trained})
        assert unseen & {source_of(e.target)[0] for e in draw(Shape.named(shape), 5000)}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("mul-1x3", r"(\d \* \d{3}|\d{3} \* \d) => .*"),
        ("div-12x6", r"\d{12} / \d{6} => (?s:.*)"),
        ("div-3", r"\d{3} / \d+ => [^R]*"),
        ("copy-4", r"(\d{4}) => \1"),
        ("split-2", r"(\d)(0 => (?:\1)0|(\d) => (?:\1)0 \+ \3)"),
        ("compare-2", r"(\d+), (\d+) => \1 [<=>] \2"),
        ("order-2", r"\d+, \d+, \d+ => \d+, \d+, \d+"),
    ],
)
def test_the_simplified_environment_asks_bare_questions_of_each_shape(name, line):
    for example in draw(Shape.named(name), 200, settings=ExampleSettings(simplified=True)):
        assert re.fullmatch(line, example.prompt.replace("\nAnswer:", " =>") + example.target)
        if name.startswith("compare"):
            assert eval(example.target.replace("=", "=="))
        if name.startswith("order"):
            assert list(eval(example.target)) == sorted(eval(example.prompt.split("\n")[0]))


def test_shots_are_worked_in_the_problems_own_chain_and_never_give_it_away():
    (test,) = draw_tests(["mul-4x2"], ExampleSettings(tests=1))
    test = test._replace(question=Expression(64, "*", 8914), wording="64 x 8914")
    *shots, last = with_shots([test.problem("no-split")], 3)[0].prompt.split("\n\n")
    assert len(shots) == 3 and last == "64 x 8914\nAnswer:"
    assert all("8914" not in shot and "(" not in shot and " + " in shot for shot in shots)


def test_a_problem_that_is_answered_directly_gets_shots_that_are():
    (test,) = draw_tests(["mul-2x2"], ExampleSettings(tests=1))
    tests = [test._replace(question=Expression(37, "*", b)) for b in (40, 41)]
    for chain, steps in (("full", [1, 4]), ("none", [1, 1])):
        prompted = with_shots([test.problem(chain) for test in tests], 1)
        assert [problem.prompt.count("=") for problem in prompted] == steps


def write_task(path, examples, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"examples": examples}), encoding)
    return str(path)


def test_big_bench_folders_are_read_however_they_were_saved(tmp_path):
    write_task(tmp_path / "task.json", [])
    one = [{"input": "What is 8 divided by 2?", "target": "4", "target_scores": {"4": 1, "5": 0}}]
    write_task(tmp_path / "1_digit_division" / "task.json", one, "utf-8-sig")
    three = [{"input": "What is 100 minus 999?", "target": [-899]}]
    write_task(tmp_path / "3_digit_subtraction" / "task.json", three, "utf-16")
    assert [tuple(test) for test in draw_tests([str(tmp_path)], SETTINGS)] == [
        ("1_digit_division", (8, "/", 2), "What is 8 divided by 2?", True),
        ("3_digit_subtraction", (100, "-", 999), "What is 100 minus 999?", False),
    ]


@pytest.mark.parametrize(
    ("example", "cause"),
    [
        ({"input": "What is 1 plus 1?", "target": "3"}, "example 1: its target is '3'"),
        ({"input": "Who wrote Emma?"}, "example 1: Cannot read"),
        ({"question": "1 + 1"}, "needs an `input`"),
    ],
)
def test_a_task_that_is_no_arithmetic_is_refused_at_its_example(tmp_path, example, cause):
    with pytest.raises(UsageError, match=cause):
        read_tasks(write_task(tmp_path / "task.json", [example]))
