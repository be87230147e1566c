"""The scores folder: all that `evaluate` leaves and `report` needs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import BaseModel, Field

from numerologic_core.artifacts.folders import Manifest
from numerologic_core.artifacts.provenance import Provenance
from numerologic_core.formats import NUMBER
from numerologic_core.modeling.models import Scored

QUESTIONS = "questions.parquet"
QUESTIONS_SCHEMA = pa.schema(
    {
        "subject": pa.string(),
        "index": pa.int32(),  # The row in the subject, from 0.
        "question": pa.string(),  # As in the source, never rewritten.
        "choices": pa.list_(pa.string()),
        "answer": pa.int8(),
        "logprobs": pa.list_(pa.float64()),
        "correct": pa.bool_(),
    }
)
# A further column of cloze scores: `has_uneven_numbers` of each question.
UNEVEN_NUMBERS = "uneven_numbers"
# Another, which older folders lack: the choices' log-likelihoods under the format's grammar.
LOGPROBS_NORMALIZED = pa.field("logprobs_normalized", pa.list_(pa.float64()))
# With the style `both`, `questions.parquet` holds the letters, and this file the cloze scores.
CLOZE = "cloze.parquet"

HELDOUT = "heldout.parquet"
HELDOUT_SCHEMA = pa.schema(
    {
        "document": pa.int32(),  # The row in the dataset's validation.parquet.
        "number_bytes": pa.int64(),  # Source bytes, the same in every arm.
        "other_bytes": pa.int64(),
        "number_bits": pa.float64(),  # Digits, counts and markers.
        "other_bits": pa.float64(),
        "tokens": pa.int64(),
        "marker_tokens": pa.int64(),
        "marker_bits": pa.float64(),  # The markers' part of `number_bits`.
    }
)
# Further columns, which older folders lack. `normalized` means under the format's grammar.
HELDOUT_GRAMMAR_SCHEMA = pa.schema(
    {
        "number_bits_normalized": pa.float64(),
        "other_bits_normalized": pa.float64(),
        "marker_bits_normalized": pa.float64(),
        "count_bits": pa.float64(),  # The counts' part of `number_bits`.
        "count_bits_normalized": pa.float64(),
        "numbers": pa.int64(),
        "malformed_numbers": pa.float64(),  # How many the model is expected to write wrongly.
    }
)
# A further column where the dataset has several sources: the index in `HeldOut.sources`.
SOURCE = pa.field("source", pa.int32())

# A row for each tested number of the held-out documents. Older folders lack the file.
NUMBERS = "numbers.parquet"
NUMBERS_SCHEMA = pa.schema(
    {
        "document": pa.int32(),
        "offset": pa.int64(),  # In characters of the source text.
        "number": pa.string(),
        "is_year": pa.bool_(),
        "other_magnitude": pa.string(),  # The number with a digit added or dropped.
        "other_digit": pa.string(),  # The number with one digit replaced.
        "magnitude_margin": pa.float64(),  # Bits by which the model prefers the true number.
        "digit_margin": pa.float64(),
    }
)

# tasks/<name>.parquet: a row for each question, metric and filter of an lm-eval task.
TASKS = "tasks"
TASK_SCHEMA = pa.schema(
    {
        "task": pa.string(),  # The subtask, where the name is a group's.
        "index": pa.int32(),
        "doc_hash": pa.string(),
        "prompt_hash": pa.string(),
        "has_numbers": pa.bool_(),
        "metric": pa.string(),  # As lm-eval names it, with the filter: `exact_match,strict-match`.
        "value": pa.float64(),
    }
)

LM_EVAL_RESULTS = "lm-eval-results.json"

# A question's fields that hold its id, or which choice is right. They are none of its text.
_BOOKKEEPING = re.compile(r"(?i)(.*_)?(id|idx|ind|index|labels?|gold|answer_?key)")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [
            item
            for key, item in value.items()
            if not _BOOKKEEPING.fullmatch(str(key)) and (key != "answer" or len(str(item)) > 1)
        ]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str | int | float):
        yield str(value).strip()


def has_number(sample: Mapping[str, Any]) -> bool:
    """Say whether a question of lm-eval's sample log has a number of its own.

    It has if the model is shown one from the question's fields, as text or as a choice, or if the
    answer to write holds one. The task's template and its solved examples do not count.
    """
    requests = sample["arguments"]
    if isinstance(requests, Mapping):  # As lm-eval's own command writes them.
        requests = [list(request.values()) for request in requests.values()]
    if len(requests) == 1 and NUMBER.search(str(sample["target"])):
        return True
    texts = [text.strip() for request in requests for text in request if isinstance(text, str)]
    fields = list(_texts(sample["doc"]))
    if any(len(field) > 4 and NUMBER.search(field) and field in texts[0] for field in fields):
        return True
    # A short or reworded field is looked for by its numbers, and only after the solved examples.
    shown = " ".join(text.rpartition("\n\n")[2] for text in texts)
    return not set(NUMBER.findall(shown)).isdisjoint(NUMBER.findall(" ".join(fields)))


def has_uneven_numbers(choices: Sequence[str]) -> bool:
    """Say whether some choices hold more numbers than others, and so more markers in cloze."""
    return len({len(NUMBER.findall(choice)) for choice in choices}) > 1


def default_arm_name(format: str, loss: str | None) -> str:
    """Return the name of an arm that was given none, such as `plain`, `ntl` or `braces-ntl`.

    `loss` is the short name of the run's number loss, or None for cross-entropy alone.
    """
    if not loss:
        return format
    return loss if format == "plain" else f"{format}-{loss}"


def _is_none(value: object) -> bool:
    """Keep a key out of a dump while it is unset, so that older folders keep their checksums."""
    return value is None


class QuestionSet(BaseModel):
    """How the questions of `questions.parquet` or `cloze.parquet` were put."""

    label: str = "MMLU"  # What a report calls them: the packaged sample is never called MMLU.
    style: Literal["letters", "cloze"] = "letters"
    shots: int = 0
    limit: int | None = None
    n: int
    sha256: str
    revision: str | None = None


class HeldOut(BaseModel):
    """Which documents `heldout.parquet` covers."""

    documents: int
    window_bytes: int
    sha256: str  # Of their source text.
    sources: Annotated[list[str], Field(exclude_if=lambda names: not names)] = []
    # Whether the format has a grammar. It is None where the table lacks the normalized columns.
    has_grammar: Annotated[bool | None, Field(exclude_if=_is_none)] = None


class NumberSet(BaseModel):
    """Which numbers of the held-out documents `numbers.parquet` covers."""

    n: int
    per_document: int  # The most that are tested in one document.
    sha256: str  # Of the numbers' places and their corruptions, by which two arms pair.


class Task(BaseModel):
    """One further lm-eval task, in `tasks/<name>.parquet`."""

    shots: int | None = None
    limit: int | None = None
    n: int


class ModelManifest(Manifest):
    """What every folder of a model's results records: the model, and its precision."""

    model: Scored
    dtype: str


class ScoresManifest(ModelManifest):
    """Describes a finished scores folder."""

    kind: str = "scores"
    # The name that `evaluate` was given. A stored report's checksums were taken without the key.
    arm: Annotated[str | None, Field(exclude_if=_is_none)] = None
    questions: QuestionSet | None = None
    cloze: Annotated[QuestionSet | None, Field(exclude_if=_is_none)] = None  # Only with `both`.
    heldout: HeldOut | None = None
    numbers: Annotated[NumberSet | None, Field(exclude_if=_is_none)] = None
    tasks: dict[str, Task] = {}
    # Questions whose prompt was cut to fit the window, those of them that would have fitted in
    # plain, and questions with a number across the prompt's end.
    truncated_prompts: int = 0
    truncated_by_rewriting: int = 0
    boundary_numbers: int = 0
    provenance: Annotated[Provenance | None, Field(exclude_if=_is_none)] = None
