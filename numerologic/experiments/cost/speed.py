"""How fast a run's model goes: measured in a short trial on this device, or as the user states."""

from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from numerologic.experiments.cost.disk import size_of
from numerologic.experiments.workload import Training
from numerologic_core.console import note
from numerologic_core.options import option, recipe_section

_LARGEST_ON_A_CPU = 2 * 10**9  # Parameters. A few steps of a larger model take many minutes.
# Training takes a forward pass and a backward one, which with LoRA costs about as much again.
_SCORING_OVER_TRAINING = 2
_NO_BEARING_ON_SPEED = {
    *("seed", "lr", "marker_lr", "embedding_lr", "alpha", "loss_weight"),
    *("tokens", "epochs", "milestone_tokens"),
}


class Rates(NamedTuple):
    """Tokens per second on one device."""

    training: float
    scoring: float


def _why_no_trial(run: Training) -> str | None:
    import torch

    from numerologic_core.modeling.devices import choose_placement

    device, size = choose_placement(run.settings.device).device, size_of(run)
    if device.type in ("cpu", "mps"):
        if size.size.parameters > _LARGEST_ON_A_CPU:
            return "this machine has no GPU, and the model is too large to try without one"
        free = psutil.virtual_memory().available
    else:
        free = torch.get_device_module(device).mem_get_info(device)[0]
    if size.memory_bytes > free:
        return f"training in one process needs more than the {free / 1e9:.1f} GB free on {device}"
    return None


@dataclass
class Speeds:
    """Gives the rates of runs, with one trial for all that differ in nothing that costs time."""

    stated: float | None  # The user's figure for training.
    elsewhere: bool  # The jobs will run on other machines than this one.
    remarks: list[str] = field(default_factory=list)  # Where the rates come from.
    _rates: dict[object, Rates | None] = field(default_factory=dict)

    def of(self, run: Training) -> Rates | None:
        """Return the rates of a run's model, or None if they cannot be told."""
        settings = run.settings.model_dump_json(exclude=_NO_BEARING_ON_SPEED)
        if (key := (run.model, run.seq_len, settings)) not in self._rates:
            with recipe_section("train"):
                self._rates[key], remark = self._find(run)
            if remark not in self.remarks:
                self.remarks.append(remark)
        return self._rates[key]

    def _find(self, run: Training) -> tuple[Rates | None, str]:
        if self.stated:
            rates = Rates(self.stated, self.stated * _SCORING_OVER_TRAINING)
            return rates, (
                f"As stated, a device trains on {rates.training:,.0f} tokens a second. It is "
                f"assumed to score {rates.scoring:,.0f}."
            )
        reason = "the jobs will run on other machines" if self.elsewhere else _why_no_trial(run)
        if reason:
            return None, (
                f"There was no trial, since {reason}. For a time, state how fast one device "
                f"trains with {option('tokens_per_second')}."
            )
        from pretrain.trial import measure_speed

        note("Timing a few steps.")
        speed = measure_speed(run.model, run.format, run.settings, run.seq_len)
        own = ", ".join(f"{key} {value}" for key, value in _method(run).items())
        return Rates(speed.training, speed.scoring), (
            f"In a trial on {speed.device}{f' with {own}' if own else ''}, rows of {run.seq_len:,} "
            f"trained at {speed.training:,.0f} tokens a second and scored at {speed.scoring:,.0f}."
        )


def _method(run: Training) -> dict[str, object]:
    """Return the settings by which the trials of a recipe's arms most often differ."""
    names = {"lora_targets", "full_finetune", "loss"}
    return run.settings.model_dump(include=names, exclude_defaults=True)
