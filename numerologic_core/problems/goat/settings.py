"""What a user can choose about Goat's problems. The command line imports this, so it is light."""

from typing import Annotated

from pydantic import Field

from numerologic_core.settings import Count, Settings

MOST_SHOTS = 3  # The worked examples that `examples.with_shots` can put before a test.


class TestSettings(Settings):
    """The settings that decide the test problems."""

    tests: Annotated[Count, Field(ge=1, le=10_000)] = 200  # Of each generated shape.
    seed: int = Field(default=0, ge=0, lt=2**32)


class ExampleSettings(TestSettings):
    """The settings that decide the test problems and the training examples that avoid them."""

    simplified: bool = False  # The bare, spaced expression is the whole instruction.
