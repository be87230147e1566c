"""Which numbers of some documents are tested, and the wrong numbers that stand against them.

Everything here follows from the source text alone, so every arm is asked the same.
"""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from numerologic_core.formats import DIGITS

PER_DOCUMENT = 16
CONTEXT_CHARACTERS = 200
_LONGEST_CONTEXT = 4 * CONTEXT_CHARACTERS
_LONGEST_NUMBER = 20  # Characters. A longer run of digits is a code, not a quantity.
_YEARS = range(1500, 2100)

# A number that stands alone, with any thousands commas. It is no part of a name such as `H2O` or
# `5th`, nor of `1.2.3`, `10:30` or `1/2`, whose syntax would give a wrong number away.
_QUANTITY = (
    r"(?<![A-Za-z0-9_.])(?<![0-9][,:/])"
    r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})++|[1-9][0-9]*+|0(?=\.0*[1-9]))(?:\.[0-9]++)?+"
    r"(?![A-Za-z0-9_]|[.,:/][0-9])"
)
# What follows a number, to the end of the next word. Text without spaces is cut between numbers.
_FOLLOWING = r"\S{0,8}\s{1,8}\S{1,24}(?!\S)|(?s:.{2,24})(?<![0-9])(?<![0-9][.,])"
_TESTABLE = re.compile(f"{_QUANTITY}(?=(?P<after>{_FOLLOWING}))")
_WORD_START = re.compile(r"(?<=\s)\S")


@dataclass(frozen=True)
class NumberInText:
    """A number of a document, two corruptions of it, and the source text on either side."""

    document: int
    offset: int
    number: str
    is_year: bool
    other_magnitude: str
    other_digit: str
    before: str
    after: str

    @property
    def candidates(self) -> list[str]:
        """The true number and then its two corruptions, each with the text that follows.

        Without that text, a plain model would always prefer `12` to `120`, which begins with it.
        """
        return [each + self.after for each in (self.number, self.other_magnitude, self.other_digit)]


def choose_numbers(texts: Sequence[str]) -> list[NumberInText]:
    """Return the numbers to test in some documents, in order, each with its corruptions."""
    rng = random.Random("\0".join(texts))
    by_document = [_evenly_spaced(text) for text in texts]
    every = [match for matches in by_document for match in matches]
    # Reports show years apart, so they and the other numbers are each balanced on their own.
    shortened = _to_shorten([match for match in every if _is_year(match)], rng)
    shortened |= _to_shorten([match for match in every if not _is_year(match)], rng)
    return [
        NumberInText(
            document=document,
            offset=match.start(),
            number=match[0],
            is_year=_is_year(match),
            other_magnitude=_drop_digit(match[0]) if match in shortened else _add_digit(match[0]),
            other_digit=_replace_digit(match[0], rng),
            before=text[start : match.start()],
            after=match["after"],
        )
        for document, (text, matches) in enumerate(zip(texts, by_document, strict=True))
        for match, start in zip(matches, _context_starts(text, matches), strict=True)
    ]


def _evenly_spaced(text: str) -> list[re.Match[str]]:
    """Return at most `PER_DOCUMENT` numbers of a document, evenly spaced among all of them."""
    matches = [match for match in _TESTABLE.finditer(text) if len(match[0]) <= _LONGEST_NUMBER]
    count = min(len(matches), PER_DOCUMENT)
    return [matches[(2 * index + 1) * len(matches) // (2 * count)] for index in range(count)]


def last_words(text: str, size: int) -> str:
    """Return the words within the last `size` characters, or in text without spaces all of them."""
    start = len(text) - size
    if start <= 0:
        return text
    if word := _WORD_START.search(text, start):
        return text[word.start() :]
    return text[start:].lstrip(DIGITS + ".,")


def _context_starts(text: str, matches: Sequence[re.Match[str]]) -> Iterator[int]:
    """Yield where each number's context begins. Close numbers share one, to be computed once."""
    start, previous = 0, 0
    for offset in (match.start() for match in matches):
        if offset - previous > CONTEXT_CHARACTERS or offset - start > _LONGEST_CONTEXT:
            start = offset - len(last_words(text[:offset], CONTEXT_CHARACTERS))
        previous = offset
        yield start


def _is_year(match: re.Match[str]) -> bool:
    is_price = match.string.endswith(("$", "£", "€", "¥"), 0, match.start())
    return match[0].isdigit() and int(match[0]) in _YEARS and not is_price


def _to_shorten(matches: Sequence[re.Match[str]], rng: random.Random) -> set[re.Match[str]]:
    """Draw the half of some numbers that lose a digit. The others gain one.

    `7` and `0.5` have none to lose, so longer numbers take their turns, as far as there are any.
    """
    able = [match for match in matches if re.match(r"0\.0|[0-9][0-9,]", match[0])]
    return set(rng.sample(able, min(len(matches) // 2, len(able))))


def _add_digit(number: str) -> str:
    """Change the magnitude and keep the leading digits: `37` to `370`, and `0.5` to `0.05`."""
    whole, point, decimals = number.partition(".")
    if whole == "0":
        return f"0.0{decimals}"
    return _written_like(whole, int(whole.replace(",", "")) * 10) + point + decimals


def _drop_digit(number: str) -> str:
    """Change the magnitude and keep the leading digits: `375` to `37`, and `0.05` to `0.5`."""
    whole, point, decimals = number.partition(".")
    if whole == "0":
        return f"0.{decimals[1:]}"
    return _written_like(whole, int(whole.replace(",", "")) // 10) + point + decimals


def _written_like(whole: str, value: int) -> str:
    return f"{value:,}" if "," in whole else str(value)


def _replace_digit(number: str, rng: random.Random) -> str:
    """Replace one significant digit. The first never becomes 0, so the magnitude stays."""
    first = len(number) - len(number.lstrip("0."))
    index = rng.choice([index for index in range(first, len(number)) if number[index] in DIGITS])
    digits = DIGITS[1:] if index == first else DIGITS
    return number[:index] + rng.choice(digits.replace(number[index], "")) + number[index + 1 :]
