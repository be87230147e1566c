"""What the model answers, writing greedily."""

import re
from collections import Counter
from collections.abc import Sequence

from evaluation.probe.measuring.hooked_model import HookedModel, Progress, batches
from evaluation.probe.measuring.prompts import Task
from evaluation.probe.results import Accuracy
from numerologic_core.modeling.decoding import Decoding, generate
from numerologic_core.modeling.reading import ordinary_text
from numerologic_core.tokenization.codec import Codec

ENOUGH = 0.2  # Of the sums. A model that gets fewer right cannot add; a constant answer gets 1%.
_LARGEST = 198
_OPEN = re.compile(r" ?-?[0-9]*")
_NUMBER = re.compile(r" ?(-?[0-9]{1,18})")
_SPARE_TOKENS = 2  # A space before the longest right answer, and a digit too many.

Written = Sequence[list[int]]  # For each question, the ids of the number that was written.


def is_one_token(codec: Codec) -> bool:
    """Say whether every operand and every sum is a single token."""
    return all(len(ids) == 1 for ids in _numbers(codec))


def _numbers(codec: Codec) -> list[list[int]]:
    """Return the ids of each operand and sum, as they follow an equals sign."""
    skip = len(codec.encode("="))
    return [ids[skip:] for ids in codec.encode_batch([f"={n}" for n in range(_LARGEST + 1)])]


def most_tokens(codec: Codec) -> int:
    """Return how many tokens the model may write for one answer."""
    return max(map(len, _numbers(codec))) + _SPARE_TOKENS


def number_in(codec: Codec, ids: list[int]) -> int | None:
    """Return the whole number that some ids open with, if there is one."""
    match = _NUMBER.match(ordinary_text(codec, ids))
    return int(match[1]) if match else None


def write(hooked: HookedModel, task: Task, on_progress: Progress) -> Written:
    """Have the model answer each question. As in the paper, a one-token number is the answer."""
    codec, one_token = hooked.codec, is_one_token(hooked.codec)

    def is_past_number(ids: list[int]) -> bool:
        return ids[-1] == codec.eos_id or not _OPEN.fullmatch(ordinary_text(codec, ids))

    def is_done(ids: list[int]) -> bool:
        return is_past_number(ids) or (one_token and number_in(codec, ids) is not None)

    rows = hooked.encode([*map(task.text, task.questions)])
    decoding = Decoding(codec, most_tokens(codec), is_done=is_done)
    written: dict[int, list[int]] = {}
    for indices in batches([*map(len, rows)], hooked.micro_batch):
        prompts = [rows[index] for index in indices]
        cache = hooked.cached(hooked.tensor(prompts)[:, :-1]) if hooked.known else None
        for index, ids in zip(
            indices, generate(hooked.model, prompts, decoding, cache), strict=True
        ):
            written[index] = ids[:-1] if is_past_number(ids) else ids
        on_progress(len(written) / len(rows))
    return [written[index] for index in range(len(rows))]


def accuracy_of(codec: Codec, task: Task, written: Written) -> Accuracy:
    """Count a task's right answers, and how far off the wrong ones are."""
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
