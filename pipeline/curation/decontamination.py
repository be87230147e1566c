"""Finding the documents that share 13 words in a row with a question of a benchmark."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numerologic_core.artifacts.dataset import Benchmark
from numerologic_core.artifacts.storage import Folder
from pipeline.curation.benchmarks import Question, checksum
from pipeline.curation.ngrams import WORDS, NgramIndex
from pipeline.sources.ragged import Indices, Ragged

_INDEX, _QUESTIONS = "ngrams.npz", "questions.json"
_SHOWN_CHARACTERS = 300  # Of a question, in a hit.


def _spellings(question: Question) -> Iterator[str]:
    """Yield the ways in which a page may quote a question."""
    yield " ".join([question.text, *question.choices])
    if question.choices:
        # What comes earlier is covered by the first spelling.
        ending = question.text.rsplit(maxsplit=2 * WORDS)[-2 * WORDS :]
        lettered = (f"{chr(ord('A') + n)} {choice}" for n, choice in enumerate(question.choices))
        yield " ".join([*ending, *lettered])
        if len(ending) < 2 * WORDS:
            yield question.text


@dataclass(frozen=True)
class Decontaminator:
    """The questions of some benchmarks, indexed. Threads can share it."""

    index: NgramIndex
    benchmarks: list[Benchmark]
    questions: list[list[str]]  # The label and the opening of each, benchmark after benchmark.

    @classmethod
    def of(cls, benchmarks: Mapping[str, Sequence[Question]]) -> "Decontaminator":
        """Index the questions of each benchmark."""
        questions = [question for each in benchmarks.values() for question in each]
        texts, numbers = [], []
        first_copy: dict[tuple[Any, ...], int] = {}  # Repeats must not make it a stock phrase.
        copies: list[int] = []
        for name, each in benchmarks.items():
            for question in each:
                number = first_copy.setdefault((name, *question[1:]), len(copies))
                if number == len(copies):
                    spellings = list(_spellings(question))
                    texts += spellings
                    numbers += [number] * len(spellings)
                copies.append(number)
        index = NgramIndex.of(texts, numbers)
        searched = np.bincount(index.questions, minlength=len(questions))[copies] > 0
        records = []
        for name, each in benchmarks.items():
            unsearched, searched = int((~searched[: len(each)]).sum()), searched[len(each) :]
            sha256 = checksum(each)
            records.append(
                Benchmark(name=name, questions=len(each), unsearched=unsearched, sha256=sha256)
            )
        return cls(index, records, [[label, _shortened(text)] for label, text, _ in questions])

    @property
    def sha256(self) -> str:
        """A checksum of all the questions."""
        named = [[benchmark.name, benchmark.sha256] for benchmark in self.benchmarks]
        return hashlib.sha256(json.dumps(named).encode()).hexdigest()

    def write(self, folder: Folder) -> None:
        """Stage the index for the workers."""
        folder.write(_INDEX, self.index.to_bytes())
        benchmarks = [benchmark.model_dump() for benchmark in self.benchmarks]
        folder.write(_QUESTIONS, json.dumps([benchmarks, self.questions]))

    @classmethod
    def read(cls, folder: Folder) -> "Decontaminator":
        """Read what `write` has staged."""
        benchmarks, questions = json.loads(folder.read(_QUESTIONS))
        index = NgramIndex.from_bytes(folder.read(_INDEX))
        return cls(index, list(map(Benchmark.model_validate, benchmarks)), questions)

    def find(self, documents: Ragged) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each document that meets a benchmark, and the part of a `Hit` that says where."""
        counts = [benchmark.questions for benchmark in self.benchmarks]
        benchmark_of: Indices = np.repeat(np.arange(len(counts)), counts)
        for document, ngram in self.index.find(documents, benchmark_of):
            number = self.index.questions[ngram]
            label, question = self.questions[number]
            name, words = self.benchmarks[benchmark_of[number]].name, self.index.words(ngram)
            yield (
                document,
                {"benchmark": name, "label": label, "question": question, "words": words},
            )


def _shortened(text: str) -> str:
    """Return a question's opening and its end, since a long one begins with a passage."""
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]} … {text[-half:]}"
