"""How well a digit's place value can be read from the state at that digit, on real text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from evaluation.probe.measuring import fits
from evaluation.probe.measuring.hooked_model import HookedModel, Progress
from evaluation.probe.results import Mean, Places, PlaceScores, Readout, mean_of
from numerologic_core.errors import UsageError
from numerologic_core.options import option
from numerologic_core.tokenization.codec import Codec

PLACES = 5  # Units, tens, hundreds, thousands, and all above.
# No part of a decimal or of a number with commas, where a run's length is not its place.
_INTEGER = re.compile(r"(?<![0-9])(?<![0-9][.,])(?<!\.)[0-9]{1,12}(?![.,]?[0-9])")
_CONTEXT = 100  # Characters before a number.
_A_DOCUMENT, _MOST_NUMBERS, _FEWEST_DOCUMENTS = 20, 2000, 10
_RIDGE = 0.1  # For each digit, on states of unit variance.

Digit = tuple[int, int]  # Which number, and how many digits follow in it.


class Number(NamedTuple):
    """A whole number in a held-out document, with the text before it."""

    document: int
    before: str
    digits: str


def _numbers_in(document: int, text: str) -> Iterator[Number]:
    for match in islice(_INTEGER.finditer(text), _A_DOCUMENT):
        before = text[max(0, match.start() - _CONTEXT) : match.start()]
        if match.start() > _CONTEXT:
            before = re.sub(r"^\S+(?=\s)", "", before)
        yield Number(document, before, match[0])


def find_numbers(texts: Sequence[str]) -> list[Number]:
    """Return the whole numbers of some documents, refusing too few documents that have any."""
    every = (number for item in enumerate(texts) for number in _numbers_in(*item))
    numbers = list(islice(every, _MOST_NUMBERS))
    if (documents := len({number.document for number in numbers})) < _FEWEST_DOCUMENTS:
        raise UsageError(
            f"The place-value probe needs {_FEWEST_DOCUMENTS} held-out documents with whole "
            f"numbers, and the dataset has {documents}. Build one with more "
            f"{option('validation_docs', stage='build')}."
        )
    return numbers


def digit_columns(codec: Codec, ids: Sequence[int], digits: str) -> dict[int, int]:
    """Return the column of each digit of the number that ends `ids`, by its place value.

    Of a token of several digits, only the last counts. A digit count comes before the number, so
    the number's own digits are the last that are written.
    """
    backwards = re.sub("[^0-9]", "", codec.format.encode("12")).endswith("21")
    markers, written, columns = set(codec.marker_ids.values()), "", {}
    for column in reversed(range(len(ids))):
        text = "" if ids[column] in markers else codec.continued([ids[column]])
        if part := re.sub("[^0-9]", "", text):
            columns[len(digits) - 1 - len(written) if backwards else len(written)] = column
            written = part + written
        if len(written) >= len(digits):
            break
    return columns if written == (digits[::-1] if backwards else digits) else {}


def digit_states(
    hooked: HookedModel, numbers: Sequence[Number], context: int, on_progress: Progress
) -> dict[Digit, Tensor]:
    """Return the states by layer of each digit that ends a token."""
    codec = hooked.codec
    opening = codec.prefix or [codec.eos_id]  # As for held-out text: no digit is the first token.
    encoded = codec.encode_batch([number.before + number.digits for number in numbers])
    rows = [opening + ids[1 - context :] for ids in encoded]
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    size = max(1, hooked.micro_batch // 16)
    by_digit: dict[Digit, Tensor] = {}
    for start in range(0, len(order), size):
        part = order[start : start + size]
        at = {
            (index, power): (row, column)
            for row, index in enumerate(part)
            for power, column in digit_columns(codec, rows[index], numbers[index].digits).items()
        }
        if at:
            states = hooked.states([rows[index] for index in part], [*at.values()])
            by_digit.update(zip(at, states.unbind(1), strict=True))
        on_progress((start + len(part)) / len(order))
    return by_digit


def read_labels(states: Tensor, labels: Tensor, documents: Tensor) -> Tensor:
    """Say whether a ridge classifier, fitted to other documents, gets each label right."""
    right = torch.empty_like(labels, dtype=torch.bool)
    for _, held_documents in fits.folds(int(documents.max()) + 1):
        held = held_documents[documents]
        seen = states[~held].double()
        mean, spread = seen.mean(0), seen.std(0).clamp(min=1e-6)
        seen = (seen - mean) / spread
        targets = torch.nn.functional.one_hot(labels[~held], PLACES).flatten(1).double()
        gram = seen.T @ seen + _RIDGE * len(seen) * torch.eye(seen.shape[1])
        weights = torch.linalg.solve(gram, seen.T @ targets)
        votes = (states[held].double() - mean) / spread @ weights + targets.mean(0)
        right[held] = votes.unflatten(1, (-1, PLACES)).argmax(-1) == labels[held]
    return right


def _as_share(mean: Mean) -> Mean:
    """Clip a t interval, which knows no bounds, to those of a share."""
    if mean.low is None or mean.high is None:
        return mean
    return Mean(value=mean.value, low=max(mean.low, 0), high=min(mean.high, 1))


def read_places(numbers: Sequence[Number], models: Mapping[str, Mapping[Digit, Tensor]]) -> Places:
    """Classify place values in the probed model and then any baseline, at the same digits."""
    digits = sorted(set.intersection(*map(set, models.values())))
    present, documents = torch.tensor([numbers[at].document for at, _ in digits]).unique(
        return_inverse=True
    )
    if len(present) < _FEWEST_DOCUMENTS:
        raise UsageError("Too few digits could be found among the tokens of this number format.")
    labels = torch.tensor([min(power, PLACES - 1) for _, power in digits])
    labels = torch.stack([labels, labels[fits.fixed_order(len(labels))]], 1)
    right = {}
    for name, by_digit in models.items():
        layers = range(len(by_digit[digits[0]]))
        states = (torch.stack([by_digit[digit][layer] for digit in digits]) for layer in layers)
        right[name] = torch.stack(
            [read_labels(layer, labels, documents) for layer in states]
        ).double()

    def scores(chosen: Tensor) -> PlaceScores:
        sizes = documents[chosen].bincount()

        def means(table: Tensor) -> list[Mean]:
            totals = (documents[chosen].bincount(row[chosen]) for row in table)
            return [mean_of(row[sizes > 0], sizes[sizes > 0]) for row in totals]

        probed, *baseline = right.values()
        return PlaceScores(
            n=int(chosen.sum()),
            commonest=int(labels[chosen, 0].bincount().max()) / int(chosen.sum()),
            models={
                name: Readout(
                    accuracy=[*map(_as_share, means(table[..., 0]))],
                    shuffled=[*map(_as_share, means(table[..., 1]))],
                )
                for name, table in right.items()
            },
            difference=means((probed - baseline[0])[..., 0]) if baseline else None,
        )

    leading = torch.tensor([power == len(numbers[at].digits) - 1 for at, power in digits])
    subsets = {"all": torch.ones_like(leading), "leading": leading}
    return Places(
        documents=len(present),
        layer=len(layers) // 2,
        digits={name: scores(chosen) for name, chosen in subsets.items() if chosen.any()},
    )
