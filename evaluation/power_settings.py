"""What a user can assume about an experiment's power. Light to import."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from numerologic_core.settings import Help, Settings, as_list


class PowerSettings(Settings):
    """The gain that an experiment should find, and the noise that it must be found in."""

    gain: Annotated[
        float, Field(gt=0, le=100), Help("The true gain to find, in points of accuracy.", "POINTS")
    ] = 0.5
    flips: Annotated[
        float,
        Field(gt=0, le=100),
        Help(
            "The per cent of answers that are right in a run of one arm and wrong in a run of the "
            "other.",
            "PERCENT",
        ),
    ] = 10.0
    seed_sd: Annotated[
        float,
        Field(ge=0, le=50),
        Help(
            "The standard deviation of one arm's runs beyond question-by-question noise, in "
            "points.",
            "POINTS",
        ),
    ] = 0.2
    pilot: Annotated[
        tuple[Annotated[str, Field(min_length=1)], ...],
        BeforeValidator(as_list),
        Help(
            "Scores folders or an experiment's folder. What they measure replaces the flips and "
            "the seeds' standard deviation, unless those are set.",
            "PATH",
            repeatable=True,
        ),
    ] = ()
