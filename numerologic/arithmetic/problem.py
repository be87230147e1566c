"""One problem, as the generators give it to the dataset and to the scoring."""

from typing import NamedTuple

TESTS = "problems.parquet"  # In a dataset folder: the test problems, a column for each field.


class Problem(NamedTuple):
    task: str  # Names its row of the results.
    prompt: str
    target: str  # All that the model is to write, before its end token.
    length: str = ""  # The digits of its operands, such as `2 and 3`.
    seen: bool = False  # A test that training also holds, because its shape has so few problems.
    extra: bool = False  # A test that only fills the table by length, and not its task's score.
