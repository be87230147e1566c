"""What the suite's task files call: a subtask's questions, and the metrics of one answer."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from scipy.special import softmax

from evaluation.numeracy import parse
from numerologic_core.problems.goat.checker import digit_match
from numerologic_core.problems.numeracy import Question, draw_questions

SEED = 0
QUESTIONS = 48  # Of each subtask. With the examples, that is most of all two-digit roundings.
EXAMPLES = 8  # The most that a prompt can show.
_GROUPING = re.compile(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))")


def splits(subtask: str, **_metadata: object) -> dict[str, Dataset]:
    """Return a subtask's solved examples and questions, which are the same in both forms."""
    parts = parse(subtask)
    assert parts, subtask
    questions = draw_questions(
        parts.skill, parts.length, decimal=parts.numbers == "decimal", seed=SEED
    )
    docs = [_doc(question, parts.form) for question in islice(questions, EXAMPLES + QUESTIONS)]
    # Computing a fingerprint would take longer than drawing the questions.
    return {
        split: Dataset(pa.Table.from_pylist(rows), fingerprint=f"{subtask}_{split}")
        for split, rows in (("examples", docs[:EXAMPLES]), ("test", docs[EXAMPLES:]))
    }


def _doc(question: Question, form: str) -> dict[str, Any]:
    if form == "generated":
        return {"prompt": question.written.question, "answer": question.written.answer}
    return {"prompt": question.prompt, "choices": question.choices, "label": question.label}


def score_choices(doc: Mapping[str, Any], results: Sequence[Sequence[float]]) -> dict[str, float]:
    """Return whether the right choice is the likeliest, and its probability among the choices."""
    logprobs, label = [logprob for logprob, _ in results], doc["label"]
    return {
        "acc": float(np.argmax(logprobs) == label),
        "probability": float(softmax(logprobs)[label]),
    }


def score_answer(doc: Mapping[str, Any], results: Sequence[str]) -> dict[str, float]:
    """Compare a written line with the answer, but for spaces, a full stop and grouping commas."""
    written, right = (
        "".join(_GROUPING.sub("", text).split()).removesuffix(".").replace("×", "x")
        for text in (results[0], doc["answer"])
    )
    return {"exact_match": float(written == right), "digit_match": digit_match(written, right)}
