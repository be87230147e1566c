"""What a user can choose about `goat data` and `goat score`. Light to import."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from numerologic_core.problems.goat.settings import MOST_SHOTS, ExampleSettings, TestSettings
from numerologic_core.problems.goat.solver import Chain, chain_named
from numerologic_core.settings import DeviceOrAll, Help, Names, Positive, Settings
from pipeline.settings import Formats

ChainName = Annotated[Chain, BeforeValidator(chain_named), Help("The chain of thought's steps.")]
Shots = Annotated[int, Field(ge=0, le=MOST_SHOTS), Help("Solved examples before each problem.")]
_TEST_ON = "Shapes such as mul-4x8, `grid`, or BIG-bench files."


class ChainSettings(Settings):
    """How a solution is worked."""

    chain: ChainName = "full"


class DataSettings(ExampleSettings, ChainSettings):
    """The examples that `goat data` writes."""

    tokenizer: Annotated[
        str | None, Help("Write a dataset folder with this model's tokenizer.", "NAME|DIR")
    ] = None
    jsonl: Annotated[bool, Help("Write JSON Lines for other trainers.")] = False
    examples: Annotated[Positive, Help("Training examples.")] = 1_000_000
    task: Annotated[str, Help("The paper's mix, or one shape such as mul-4x8.", "mix|SHAPE")] = (
        "mix"
    )
    formats: Formats = ("plain",)
    test_on: Annotated[Names, Help(_TEST_ON, "A,B", "grid, or the task's shape")] = ()

    @model_validator(mode="after")
    def _one_output(self) -> Self:
        jsonl = option("jsonl")
        if self.jsonl == bool(self.tokenizer):
            raise UsageError(f"Give either {option('tokenizer')} for a dataset folder, or {jsonl}.")
        if self.jsonl and len(self.formats) > 1:
            raise UsageError(f"{jsonl} writes one format. Give each its own {option('out')}.")
        if self.jsonl and (format := self.formats[0]) in ("digits", "triples"):
            raise UsageError(f"{format} changes only the tokens, which {jsonl} does not keep.")
        return self


class ScoreSettings(TestSettings, ChainSettings):
    """The problems that `goat score` asks, and how."""

    dataset: Annotated[
        str | None, Help("Ask the tests that this dataset of `goat data` keeps out.", "DATASET")
    ] = None
    test_on: Annotated[Names, Help(_TEST_ON, "A,B", "grid")] = ()
    shots: Shots = 0
    device: DeviceOrAll = "auto"

    @model_validator(mode="after")
    def _one_source_of_tests(self) -> Self:
        draws = self.model_fields_set & {"test_on", "tests"} or self.chain != "full" or self.seed
        if self.dataset and draws:
            raise UsageError(
                f"{option('dataset')} brings its own tests. Leave out the options that draw some."
            )
        return self
