import random
import re
from decimal import Decimal

import pytest

from evaluation.scoring.corruptions import CONTEXT_CHARACTERS, PER_DOCUMENT, choose_numbers

WELL_FORMED = re.compile(r"(0|[1-9][0-9]*|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]+)?")


def magnitude(number):
    return Decimal(number.replace(",", "")).adjusted()


def document(seed):
    rng = random.Random(seed)
    numbers = [
        rng.choice(["{}", "{:,}", "{}.50", "0.{}", "0.0{}"]).format(rng.randint(1, 10**digits))
        for digits in rng.choices(range(1, 8), k=rng.randint(1, 30))
    ]
    return "".join(f"{'word ' * rng.randint(0, 60)}{number} café. " for number in numbers)


def test_corruptions_are_well_formed_and_differ_only_as_they_should():
    for text in map(document, range(200)):
        numbers = choose_numbers([text])
        assert numbers and numbers == choose_numbers([text])
        for each in numbers:
            assert text[: each.offset].endswith(each.before)
            assert text.startswith(each.number + each.after, each.offset)
            assert len(each.before) >= min(each.offset, CONTEXT_CHARACTERS - 20)
            assert WELL_FORMED.fullmatch(each.other_magnitude)
            assert WELL_FORMED.fullmatch(each.other_digit)
            assert abs(magnitude(each.other_magnitude) - magnitude(each.number)) == 1
            assert magnitude(each.other_digit) == magnitude(each.number)
            assert sum(a != b for a, b in zip(each.number, each.other_digit, strict=True)) == 1


@pytest.mark.parametrize(
    ("text", "tested"),
    [
        ("7 of 1,234,567.50, or $0.05 (10-20%).\nEnd", ["7", "1,234,567.50", "0.05", "10", "20"]),
        ("H2O, the 5th, v1.2.3 at 10:30, 1/2 of 3,14 or .5 of 007, 0 and 0.00 too", []),
        ("9" * 21 + " is a code, and nothing follows 42.", []),
        ("在1999年有42个人。", ["1999", "42"]),
        ("", []),
    ],
)
def test_only_numbers_that_stand_alone_are_tested(text, tested):
    assert [each.number for each in choose_numbers([text])] == tested


def test_years_are_four_bare_digits_from_1500_to_2099():
    numbers = choose_numbers(["1499 1500 2099 2100 1,999 1999.5 $1999 (1999) and so on"])
    assert [each.offset for each in numbers if each.is_year] == [5, 10, 40]


def test_the_text_after_a_number_shows_that_it_has_ended():
    numbers = choose_numbers(["It is 12. Then 13 apples, 14,\nand 15 16.5 more"])
    assert [each.after for each in numbers] == [". Then", " apples,", ",\nand", " 16.5", " more"]


def test_a_long_document_gives_a_limited_number_from_all_over_it():
    text = "".join(f"{number} and " for number in range(1, 10 * PER_DOCUMENT + 1))
    tested = [int(each.number) for each in choose_numbers([text])]
    assert tested == list(range(6, 10 * PER_DOCUMENT, 10))


@pytest.mark.parametrize(
    ("numbers", "shorter"), [("11 22 33 44", 2), ("1 2 33 44", 2), ("1 2 3 44", 1), ("1 0.5", 0)]
)
def test_half_lose_a_digit_as_far_as_they_have_one_and_years_are_balanced_apart(numbers, shorter):
    for seed in range(20):
        texts = [f"{number} and {'x' * seed}" for number in [*numbers.split(), 1984, 2001]]
        tested = choose_numbers(texts)
        years = [each.is_year for each in tested if len(each.other_magnitude) < len(each.number)]
        assert (years.count(False), years.count(True)) == (shorter, 1)
