"""What a user can choose about a probe. Light to import."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, field_validator

from evaluation.settings import Dtype
from numerologic_core.errors import UsageError, unknown
from numerologic_core.settings import Count, Settings, comma_separated

Analysis = Literal["behaviour", "representation", "causes"]
ANALYSES: tuple[Analysis, ...] = get_args(Analysis)
_LONGEST_PROMPT = 500
# An operand must be a number of its own, and the answer must begin a new one.
_PROMPT = re.compile(r"(?s)(?:.*[^0-9])?(?<![0-9]\.)\{a\}(?!\.\{b\})[^0-9]+\{b\}[^0-9]+")


class ProbeSettings(Settings):
    analyses: tuple[Analysis, ...] = ANALYSES
    prompt: tuple[str, ...] = Field(default=(), max_length=16)  # Empty: the usual ones.
    pairs: Annotated[Count, Field(ge=2, le=2000)] = 100
    seed: int = Field(default=0, ge=0, lt=2**32)
    dtype: Dtype = None
    device: str = "auto"
    micro_batch_rows: Annotated[Count, Field(ge=8, le=16_384)] = 256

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

    @field_validator("prompt", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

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
