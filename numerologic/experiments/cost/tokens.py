"""Counting the tokens that an experiment will train on and score, before its dataset is built."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from evaluation.settings import EvaluateSettings
from numerologic_core.formats import get_format
from numerologic_core.options import recipe_section
from pipeline.settings import BuildSettings, Execution

if TYPE_CHECKING:
    from pipeline.estimate import Outlook


def token_lengths(tokenizer: str, format: str, texts: Sequence[str]) -> list[int]:
    """Return the number of ids that each text has as a document in some format."""
    from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec

    loaded = load_tokenizer(tokenizer)
    add_markers(loaded, get_format(format))
    codec = make_codec(loaded, get_format(format))
    return [len(codec.prefix) + len(ids) + 1 for ids in codec.encode_batch(texts)]


def _question_texts(settings: EvaluateSettings) -> list[str]:
    """Return the text that scoring reads. A subject's solved examples are read only once."""
    from evaluation.scoring.questions import load_questions

    with recipe_section("evaluate"):
        questions = load_questions(settings)
    if questions is None:
        return []
    rows = [
        row for split in (questions.test, questions.dev) for rows in split.values() for row in rows
    ]
    before_choices = {"letters": ["\nA. ", "\nB. ", "\nC. ", "\nD. "], "cloze": [" "] * 4}
    return [
        row.question + "".join(map(str.__add__, before_choices[style], row.choices)) + "\nAnswer:"
        for style in settings.styles
        for row in rows
    ]


def _unshared(texts: Iterable[str]) -> list[str]:
    """Cut from each text the opening that it shares with another, as scoring reads that once."""
    return [
        text[len(os.path.commonprefix([before, text])) :]  # noqa: RUF071  These are no paths.
        for before, text in pairwise(["", *sorted(set(texts))])
    ]


def _task_texts(settings: EvaluateSettings) -> list[str]:
    """Return the text that scoring reads for the tasks other than MMLU."""
    from evaluation.scoring.harness import request_texts
    from evaluation.scoring.tasks import load_tasks

    with recipe_section("evaluate"):
        tasks = load_tasks(settings)
    return _unshared(text for task in tasks for text in request_texts(task.loaded, settings.limit))


def _number_texts(documents: Sequence[str]) -> list[str]:
    """Return the text that scoring reads to test the numbers of the held-out documents."""
    from evaluation.scoring.corruptions import choose_numbers

    tested = choose_numbers(documents)
    return _unshared(each.before + candidate for each in tested for candidate in each.candidates)


@dataclass
class TokenCounts:
    """Counts an experiment's tokens, each once, from its datasets or a sample of their sources."""

    tokenizer: str
    datasets: Mapping[Path, BuildSettings]
    execution: Execution
    _outlooks: "dict[Path, Outlook]" = field(default_factory=dict)
    _scored: dict[tuple[str, bool, tuple[str, ...], bool], int] = field(default_factory=dict)

    def _outlook(self, format: str) -> "Outlook":
        from pipeline.estimate import outlook

        path = next(path for path, each in self.datasets.items() if format in each.formats)
        if path not in self._outlooks:
            # A dataset that adds a format to the first is sampled as a new one would be.
            with recipe_section("build"), TemporaryDirectory() as empty:
                out = path if path == next(iter(self.datasets)) else empty
                self._outlooks[path] = outlook(self.datasets[path], out, self.execution)
        return self._outlooks[path]

    def of_an_epoch(self, format: str) -> int:
        """Return the tokens of one format's copy of the dataset."""
        return self._outlook(format).tokens[format]

    def scored(self, format: str, settings: EvaluateSettings, has_heldout: bool) -> int:
        """Return the tokens that scoring reads. Answers that a model writes are not counted."""
        key = format, bool(settings.questions), tuple(settings.other_tasks), has_heldout
        if key not in self._scored:
            texts = _question_texts(settings) + _task_texts(settings)
            if has_heldout:
                documents = self._outlook(next(iter(self.datasets.values())).formats[0]).held_out
                texts += [*documents, *_number_texts(documents)]
            self._scored[key] = sum(token_lengths(self.tokenizer, format, texts))
        return self._scored[key]
