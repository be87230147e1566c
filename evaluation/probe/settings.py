"""What a user can choose about a probe. Light to import."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, field_validator

from numerologic_core.errors import UsageError, unknown
from numerologic_core.settings import (
    Count,
    Device,
    DtypeOrNone,
    Help,
    Seed,
    Settings,
    as_list,
    comma_separated,
)

Analysis = Literal["behaviour", "representation", "causes"]
ANALYSES: tuple[Analysis, ...] = get_args(Analysis)
_LONGEST_PROMPT = 500
# An operand must be a number of its own, and the answer must begin a new one.
_PROMPT = re.compile(r"(?s)(?:.*[^0-9])?(?<![0-9]\.)\{a\}(?!\.\{b\})[^0-9]+\{b\}[^0-9]+")


class ProbeSettings(Settings):
    """Which analyses the probe runs, and on how much."""

    analyses: Annotated[
        tuple[Analysis, ...],
        Help("Some of `behaviour`, `representation` and `causes`, or `none`.", "A,B", "all three"),
    ] = ANALYSES
    prompt: Annotated[
        tuple[str, ...],
        BeforeValidator(as_list),
        Field(max_length=16),
        Help("A prompt in place of the usual three, as 'Add: {a}+{b}='.", "TEXT", repeatable=True),
    ] = ()
    pairs: Annotated[Count, Field(ge=2, le=2000), Help("Pairs of prompts to patch.")] = 100
    seed: Annotated[Seed, Help("Draws the pairs and the samples of sums.")] = 0
    dtype: DtypeOrNone = None
    device: Device = "auto"
    micro_batch_rows: Annotated[
        Count, Field(ge=8, le=16_384), Help("Rows in a micro-batch; fewer need less memory.")
    ] = 256

    @field_validator("analyses", mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        names = comma_separated(value)
        if not isinstance(names, list):
            return value
        asked = {name.lower().replace("behavior", "behaviour") for name in names} - {"none"}
        for name in sorted(asked.difference(ANALYSES)):
            raise unknown("analysis", name, [*ANALYSES, "none"])
        # The causal analyses use the sums that the model gets right.
        asked |= {"behaviour"} if "causes" in asked else set()
        return [name for name in ANALYSES if name in asked]

    @field_validator("prompt")
    @classmethod
    def _usable(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        prompts = tuple(dict.fromkeys(prompt.replace("\\n", "\n") for prompt in given))
        for prompt in prompts:
            if len(prompt) > _LONGEST_PROMPT:
                raise UsageError(f"A prompt has at most {_LONGEST_PROMPT} characters.")
            if re.search("[\ud800-\udfff]", prompt):
                raise UsageError("The prompt is not valid UTF-8. Check the terminal's encoding.")
            once = prompt.count("{a}") == prompt.count("{b}") == 1
            if not (once and _PROMPT.fullmatch(prompt)):
                raise UsageError(
                    f"{prompt!r} must hold {{a}} and then {{b}}, once each, with some text and no "
                    "digit after each of them, as 'Add: {a}+{b}='."
                )
        return prompts
