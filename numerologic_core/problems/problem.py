"""One problem, as the generators give it to the dataset and to the scoring."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError

TESTS = "problems.parquet"  # In a dataset folder: the test problems, a column for each field.
MOST_PROBLEMS = 2_000_000  # In one dataset. They are all held in memory.
# Before a pretrained model's prompts. It uses its first position as an attention sink, and without
# a BOS a digit would stand there in `plain`, but only a marker in the formats compared with it.
OPENING = "\n"


class Problem(NamedTuple):
    """A prompt, and the target that a model is trained or expected to write after it."""

    task: str  # Names its row of the results.
    prompt: str
    target: str  # All that the model is to write, before its end token.
    length: str = ""  # The digits of its operands, such as `2 and 3`.
    seen: bool = False  # A test that training also holds, because its shape has so few problems.
    extra: bool = False  # A test that only fills the table by length, and not its task's score.


Draw = Callable[[], tuple[Iterable[Problem], Sequence[Problem]]]  # Training problems, and tests.


def check_size(count: int) -> None:
    """Refuse more problems than one dataset can hold."""
    if count > MOST_PROBLEMS:
        raise UsageError(f"One dataset holds at most {MOST_PROBLEMS:,} problems, not {count:,}.")


def tests_of(dataset: Dataset) -> list[Problem]:
    """Read the test problems that a dataset of generated problems holds."""
    if TESTS not in dataset.manifest.files:
        raise UsageError(f"{dataset.folder} holds text, and no generated problems.")
    return [Problem(**row) for row in dataset.read_table(TESTS).to_pylist()]
