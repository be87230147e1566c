"""What the model answers, writing greedily."""

import re
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from evaluation.probe.prompts import Task
from evaluation.probe.results import Accuracy
from evaluation.probe.subject import Progress, Subject, batches
from numerologic_core.modeling.generation import ordinary_text
from numerologic_core.tokenization.codec import Codec

ENOUGH = 0.2  # Of the sums. A model that gets fewer right cannot add; a constant answer gets 1%.
_LARGEST = 198
_OPEN = re.compile(r" ?-?[0-9]*")
_NUMBER = re.compile(r" ?(-?[0-9]{1,18})")
_SPARE_TOKENS = 2  # A space before the longest right answer, and a digit too many.

Written = Sequence[list[int]]  # For each question, the ids of the number that was written.


def is_one_token(codec: Codec) -> bool:
    return all(len(ids) == 1 for ids in _numbers(codec))


def _numbers(codec: Codec) -> list[list[int]]:
    """The ids of each operand and sum, as they follow an equals sign."""
    skip = len(codec.encode("="))
    return [ids[skip:] for ids in codec.encode_batch([f"={n}" for n in range(_LARGEST + 1)])]


def most_tokens(codec: Codec) -> int:
    return max(map(len, _numbers(codec))) + _SPARE_TOKENS


def number_in(codec: Codec, ids: list[int]) -> int | None:
    match = _NUMBER.match(ordinary_text(codec, ids))
    return int(match[1]) if match else None


def write(subject: Subject, task: Task, on_progress: Progress) -> Written:
    rows = subject.encode([*map(task.text, task.questions)])
    limit, one_token = most_tokens(subject.codec), is_one_token(subject.codec)
    written: dict[int, list[int]] = {}
    for places in batches([*map(len, rows)], subject.batch):
        ids = subject.tensor([rows[place] for place in places])
        written.update(zip(places, _greedy(subject, ids, limit, one_token), strict=True))
        on_progress(len(written) / len(rows))
    return [written[place] for place in range(len(rows))]


def _greedy(subject: Subject, ids: Tensor, limit: int, one_token: bool) -> Written:
    """Each row goes on until its number ends. As in the paper, a one-token number is the answer."""
    codec = subject.codec
    written: list[list[int]] = [[] for _ in ids]
    going = list(range(len(ids)))
    cache = subject.cached(ids[:, :-1]) if subject.known else None
    for _ in range(limit):
        if cache is None:
            logits = subject.model(input_ids=ids, use_cache=False).logits[:, -1]
        else:
            logits = subject.model.get_output_embeddings()(subject.run(ids[:, -1:], cache)[:, 0])
        tokens, kept = logits.argmax(-1), []
        for row, (place, token) in enumerate(zip(going, tokens.tolist(), strict=True)):
            text = ordinary_text(codec, [*written[place], token])
            if token != codec.eos_id and _OPEN.fullmatch(text):
                written[place].append(token)
                kept += [] if one_token and _NUMBER.match(text) else [row]
        if not kept:
            break
        going, ids = [going[row] for row in kept], torch.cat([ids, tokens[:, None]], 1)[kept]
        if cache is not None:
            cache.batch_select_indices(subject.tensor(kept))
    return written


def accuracy_of(codec: Codec, task: Task, written: Written) -> Accuracy:
    numbers = [number_in(codec, ids) for ids in written]
    errors = Counter(
        number - question.answer
        for question, number in zip(task.questions, numbers, strict=True)
        if number is not None
    )
    return Accuracy(
        prompt=task.prompt,
        n=len(numbers),
        right=errors.pop(0, 0),
        no_number=numbers.count(None),
        errors=dict(sorted(errors.items())),
    )
