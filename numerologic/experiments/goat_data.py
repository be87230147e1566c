"""The problems that `goat data` writes and `goat score` asks, from their options."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from numerologic.experiments.recipe_file import Names
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.console import note, show
from numerologic_core.errors import UsageError
from numerologic_core.modeling.models import FROM_SCRATCH, describe
from numerologic_core.problems.goat.examples import (
    CUE,
    Examples,
    draw_tests,
    source_named,
)
from numerologic_core.problems.goat.settings import ExampleSettings
from numerologic_core.problems.goat.solver import Chain, chain_named
from numerologic_core.problems.problem import OPENING, Problem, tests_of
from numerologic_core.settings import Count, comma_separated
from numerologic_core.tokenization import CHARACTERS
from pipeline.settings import Formats

_LONGEST_ROW = 4096


class DataSettings(ExampleSettings):
    tokenizer: str | None = None
    jsonl: bool
    examples: Annotated[Count, Field(gt=0)]
    task: str
    formats: Formats
    chain: Annotated[Chain, BeforeValidator(chain_named)]
    test_on: Names = ()

    @model_validator(mode="after")
    def _one_output(self) -> Self:
        if self.jsonl == bool(self.tokenizer):
            raise UsageError("Give either --tokenizer for a dataset folder, or --jsonl.")
        if self.jsonl and len(self.formats) > 1:
            raise UsageError("--jsonl writes one format. Give each its own --out.")
        if self.jsonl and self.formats[0] in ("digits", "triples"):
            raise UsageError(
                f"{self.formats[0]} changes only the tokens, which --jsonl does not keep."
            )
        return self


def write_data(settings: DataSettings, out: str) -> None:
    source = source_named(settings.task, settings.examples)
    own = "grid" if str(source) == "mix" else str(source)
    tests = draw_tests(settings.test_on or [own], settings)
    opening = OPENING * (settings.tokenizer not in (None, CHARACTERS))
    examples = Examples(source, settings.examples, tests, settings.chain, settings, opening)
    if settings.tokenizer:
        from pipeline.writing.card import summary
        from pipeline.writing.problems import Layout, build_problems

        layout = Layout(settings.tokenizer, settings.formats, _LONGEST_ROW, targets_only=True)
        show(summary(build_problems(examples.draw, examples.plan, layout, out)))
    else:
        from pipeline.writing.problem_lines import write_lines

        manifest = write_lines(examples.draw, examples.plan, settings.formats[0], out)
        for name, count in manifest.lines.items():
            print(f"{name}: {count:,} lines")


def problems_to_score(
    model: str, dataset: str | None, test_on: str | None, tests: str | None, chain: str, seed: int
) -> tuple[list[Problem], bool]:
    """And whether the model may have trained on them."""
    info = describe(model)
    if dataset is None:
        settings = ExampleSettings.parse(
            {"seed": seed} | ({} if tests is None else {"tests": tests})
        )
        drawn = draw_tests(comma_separated(test_on or "grid"), settings)
        opening = OPENING * (info.base_model != FROM_SCRATCH)
        problems, identity = [test.problem(chain_named(chain), opening) for test in drawn], None
    else:
        if test_on or tests or chain != "full" or seed:
            raise UsageError(
                "--dataset brings its own tests. Leave out the options that draw some."
            )
        data = Dataset(dataset)
        problems, identity = tests_of(data), data.manifest.identity
        if not problems[0].prompt.endswith(CUE):
            raise UsageError(f"{dataset} is not a dataset of `goat data` or `goat run`.")
    if maybe_seen := info.trained and info.dataset != identity:
        note("This model may have trained on these tests. --dataset gives those that it has not.")
    return problems, maybe_seen
