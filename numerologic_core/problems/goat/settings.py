"""What a user can choose about Goat's problems. The command line imports this, so it is light."""

from typing import Annotated

from pydantic import Field

from numerologic_core.settings import Count, Help, Seed, Settings

MOST_SHOTS = 3  # The worked examples that `examples.with_shots` can put before a test.


class TestSettings(Settings):
    """The settings that decide the test problems."""

    tests: Annotated[Count, Field(ge=1, le=10_000), Help("Tests of each shape.")] = 200
    seed: Annotated[Seed, Help("Draws the problems.")] = 0


class ExampleSettings(TestSettings):
    """The settings that decide the test problems and the training examples that avoid them."""

    simplified: Annotated[bool, Help("The bare expression is the whole instruction.")] = False
