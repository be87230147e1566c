"""The filler control of any format: plain numbers, and fillers up to that format's count of ids.

Every number has the same run of fillers before it, which therefore says nothing about it. The
others follow it, when a model has already read it. Delimiters that are ordinary text merge with
their neighbours, so the ids are counted in context, up to halfway to the next number.
"""

import re
import string
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby, product
from typing import NamedTuple

from numerologic_core.errors import UsageError
from numerologic_core.formats.base import (
    DIGITS,
    NUMBER,
    SAMPLE_NUMBERS,
    SAMPLES,
    CountIds,
    Cut,
    Derived,
    Format,
    Marker,
    Piece,
    Span,
    Split,
    spell,
    split_numbers,
    symbols,
)
from numerologic_core.formats.fillers import FILLER, Filled, Whitespace
from numerologic_core.formats.grammar import END_OF_NUMBER, TextGrammar

PREFIX = "control-for-"
_SEVENS = ("7", "77", "7.77", "77777")  # No digit count or power of ten of these holds a 7.
_AFTER_DIGITS = (*string.ascii_letters, *string.punctuation, " ", "\n", "st", "nd", "rd", "th")
# The codec escapes a run of these, which it would not find if the run were cut in two.
_NONCHARACTERS = set(map(chr, range(0xFDD0, 0xFDF0)))
_PROSE = "the sum of 100 and 2000"


class _Part(NamedTuple):
    """A stretch of source text, and the pieces that the controlled format writes for it."""

    source: str
    pieces: Sequence[Piece]
    is_number: bool

    @property
    def is_rewritten(self) -> bool:
        is_text = all(isinstance(piece, str) for piece in self.pieces)
        return not is_text or spell(self.pieces) != self.source


def _count_characters(runs: Sequence[Sequence[Piece]]) -> list[int]:
    """Count ids where there is no tokenizer: one for each character, and one for each marker."""
    return [
        sum(len(piece) if isinstance(piece, str) else isinstance(piece, Marker) for piece in run)
        for run in runs
    ]


def _plain_spans(text: str) -> list[Span]:
    return [([part], is_number) for part, is_number in split_numbers(text)]


class Control(Whitespace, Derived):
    """Gives a text as many ids as `origin` does, with fillers that say nothing of a number.

    Where `origin` writes a number in fewer ids than its plain digits take, later numbers get
    fewer fillers. A text that ends before that is made up has more ids than in `origin`.
    """

    def __init__(self, origin: Format, count_ids: CountIds = _count_characters):
        super().__init__()
        self.name = PREFIX + origin.name
        self.summary = f"A filler in place of each token that {origin.name} adds."
        self.origin, self._count_ids = origin, count_ids
        self._alone = lru_cache(2**14)(self._fill_alone)

    def for_tokenizer(self, split: Split) -> Format:
        return Control(self.origin.for_tokenizer(split), self._count_ids)

    def counting_with(self, count_ids: CountIds) -> "Control":
        """Return this control for the tokenizer whose ids `count_ids` counts."""
        return Control(self.origin, count_ids)

    def write(self, number: str) -> Sequence[Piece]:
        return self._alone(number)[0]

    def grammar(self, state: Filled | None, symbol: str) -> Hashable | None:
        state = state or Filled()
        if not state.whole and state.before < self._fillers_around("7")[0]:
            return Filled(state.before + 1) if symbol == FILLER.text else None
        if symbol not in (FILLER.text, END_OF_NUMBER):
            return None if state.after else state.extended(symbol)
        if state.number is None:
            return None
        owed = self._fillers_around(state.number)[1] - state.after
        if symbol == END_OF_NUMBER:
            return None if owed else state
        return state._replace(after=state.after + 1) if owed else None

    def text_grammar(self) -> TextGrammar | None:
        """Return a grammar if `origin` has one, and a number's length decides its fillers."""
        if self.origin.text_grammar() is None or not self.by_number:
            return None
        before = self._fillers_around("7")[0]
        for number in SAMPLE_NUMBERS:
            after = self._fillers_around(re.sub("[0-9]", "7", number))[1]
            if self._fillers_around(number) != (before, after):
                return None
        return super().text_grammar()

    def _fillers_around(self, number: str) -> tuple[int, int]:
        """Count the fillers before a number and after it."""
        written = symbols(self.write(number))
        before = written.index(number[0])
        return before, len(written) - len(number) - before

    def spans(self, text: str) -> Iterator[Span]:
        if self.by_number:
            return super().spans(text)
        return iter(self._fill(self._parts(text))[0])

    def spans_with_cut(self, prompt: str, target: str) -> list[Span]:
        """Return the spans of `prompt` alone, a cut, and those that `target` has after it."""
        head, excess = self._fill(self._parts(prompt))
        parts, start = [], 0
        for part in self._parts(prompt + target):
            if start >= len(prompt):
                parts.append(part)
            elif rest := part.source[len(prompt) - start :]:
                parts.append(_Part(rest, [rest], is_number=False))
            start += len(part.source)
        return [*head, ([Cut()], False), *self._fill(parts, excess, after_cut=True)[0]]

    def adds_ids(self) -> bool:
        """Say whether the controlled format gives some sample numbers more ids than plain does."""
        text = " ".join(SAMPLES)
        written = [piece for pieces, _ in self.origin.spans(text) for piece in pieces]
        return self._count_ids([written]) > self._count_ids([[text]])

    @cached_property
    def by_number(self) -> bool:
        """Whether no number's fillers depend on the text around it, which `build` does faster."""
        if not self.origin.by_number:
            return False
        if self._count_ids([[_PROSE]]) != [len(_PROSE)]:  # The tokenizer joins characters.
            for number in SAMPLE_NUMBERS:
                pieces = [piece for piece in self.origin.write(number) if piece]
                if not pieces or isinstance(pieces[0], str):
                    return False
                last = pieces[-1]
                if isinstance(last, str) and not (last[-1] in DIGITS and self._digits_end_tokens):
                    return False
        return not any(self._alone(number)[1] for number in SAMPLE_NUMBERS)

    @cached_property
    def _digits_end_tokens(self) -> bool:
        """Whether the tokenizer always begins a new token after a number."""
        pairs = list(product(("0", "1", "2", "3", "4", "5", "10", "000"), _AFTER_DIGITS))
        joined = self._count_ids([[Cut(), number + after] for number, after in pairs])
        return joined == self._count_ids([[Cut(), number, Cut(), after] for number, after in pairs])

    @cached_property
    def _leading(self) -> int:
        """The fewest ids that the controlled format puts between a space and a number's digits."""
        counts = []
        for number in _SEVENS:
            before: list[Piece] = []
            for piece in self.origin.write(number):
                if isinstance(piece, str) and "7" in piece:
                    before.append(piece.partition("7")[0])
                    break
                before.append(piece)
            else:
                return 0
            counts += self._count_ids([["a ", *before, Cut()]])
        return max(0, min(counts) - self._count_ids([["a ", Cut()]])[0])

    def _parts(self, text: str) -> list[_Part]:
        """Pair each of the controlled format's numbers, and each text between, with its source."""
        runs = [
            ([piece for pieces, _ in spans for piece in pieces], is_number)
            for is_number, spans in groupby(self.origin.spans(text), lambda span: span[1])
        ]
        parts, start = [], 0
        for pieces, is_number in runs:
            source = spell(pieces)
            if is_number:
                # A format may take more or less than `NUMBER` for a number, such as its sign too.
                source = self.origin.decode(source)
                if not text.startswith(source, start) and (number := NUMBER.match(text, start)):
                    source = number[0]
            parts.append(_Part(source, pieces, is_number))
            start += len(source)
        if "".join(part.source for part in parts) != text or any(
            part.is_rewritten and not part.is_number for part in parts
        ):
            raise UsageError(
                f"The format {self.origin.name} cannot have a control, since it also rewrites the "
                "text between numbers."
            )
        return parts

    def _fill_alone(self, number: str) -> tuple[Sequence[Piece], int]:
        """Return the pieces of a number that has no text around it, and its excess of ids."""
        part = _Part(number, self.origin.write(number), is_number=True)
        spans, excess = self._fill([part], after_cut=True)
        return tuple(piece for pieces, _ in spans for piece in pieces if piece), excess

    def _fill(
        self, parts: Sequence[_Part], excess: int = 0, *, after_cut: bool = False
    ) -> tuple[list[Span], int]:
        """Return the spans of some parts, and by how many ids the text so far is too long."""
        numbers, between = [], [""]
        for part in parts:
            if part.is_rewritten:
                numbers.append(part)
                between.append("")
            else:
                between[-1] += part.source
        spans = _plain_spans(between[0])
        if not numbers:
            return spans, excess
        leading = list(map(self._most_before, numbers))
        # Cuts stand where fillers may, so that each filler then adds exactly one id.
        bare: list[Sequence[Piece]] = [
            [Cut(), part.source, Cut()]
            if most or not isinstance(part.pieces[0], str)
            else [part.source, Cut()]
            for part, most in zip(numbers, leading, strict=True)
        ]
        goals = self._count_in_context([part.pieces for part in numbers], between, after_cut)
        counts = self._count_in_context(bare, between, after_cut)
        for index, pieces in enumerate(bare):
            missing = goals[index] - counts[index] - excess
            fillers, excess = max(0, missing), max(0, -missing)
            before = min(leading[index], fillers)
            spans.append(([*[FILLER] * before, *pieces, *[FILLER] * (fillers - before)], True))
            spans += _plain_spans(between[index + 1])
        return spans, excess

    def _most_before(self, number: _Part) -> int:
        """Return the fillers that go before a number: none where the format only closes it."""
        if number.pieces[0] == number.source and number.source not in number.pieces[1:]:
            return 0
        return self._leading

    def _count_in_context(
        self, numbers: Sequence[Sequence[Piece]], between: Sequence[str], after_cut: bool
    ) -> list[int]:
        """Count the ids of each number together with the nearer half of the text on either side."""
        runs: list[list[Piece]] = [[Cut(), between[0]] if after_cut else [between[0]]]
        for pieces, text in zip(numbers[:-1], between[1:], strict=False):
            middle = (len(text) + 1) // 2
            while text[middle : middle + 1] in _NONCHARACTERS:
                middle += 1
            runs[-1] += [*pieces, text[:middle]]
            runs.append([text[middle:]])
        runs[-1] += [*numbers[-1], between[-1]]
        return self._count_ids(runs)
