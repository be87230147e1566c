"""What a job will have to do, as far as that is known before it runs. Light to import."""

import math
from dataclasses import dataclass

from pretrain.settings import Architecture, TrainSettings


@dataclass(frozen=True)
class Workload:
    """The tokens that a job writes, trains on or scores."""

    tokens: int


@dataclass(frozen=True)
class Training(Workload):
    """One run, whose tokens count every epoch."""

    model: str | Architecture
    format: str
    settings: TrainSettings
    seq_len: int

    @property
    def milestones(self) -> int:
        """How many models the run keeps before its end."""
        every = self.settings.milestone_tokens
        return max(0, math.ceil(self.tokens / every) - 1) if every else 0
