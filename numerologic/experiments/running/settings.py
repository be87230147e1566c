"""What a user can choose about where an experiment's jobs run. Light to import."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from numerologic_core.settings import Help, Names, Settings, as_list

_DEVICE = re.compile(r"cpu|(?:cuda:)?[0-9]{1,3}")
_SBATCH_OPTION = re.compile(r"-*([a-z][a-z_-]*)(?:=(.+))?")
# The launcher finds its jobs and their logs by these, and ties the jobs together.
_OWN_SBATCH_OPTIONS = ("job-name", "dependency", "output", "error", "signal", "array", "nodes")


def _sbatch_options(value: Any) -> Any:
    """Read `KEY=VALUE` texts, or a mapping, as options of sbatch. A key alone is a switch."""
    if isinstance(value, dict):
        value = [key if each is True else f"{key}={each}" for key, each in value.items()]
    if not isinstance(value := as_list(value), list | tuple):
        return value
    options: dict[str, str | bool] = {}
    for text in value:
        if not (match := _SBATCH_OPTION.fullmatch(str(text).strip())):
            raise UsageError(f"{text!r} is no option of sbatch. Write it as partition=gpu.")
        if (key := match[1].replace("_", "-")) in _OWN_SBATCH_OPTIONS:
            raise UsageError(f"numerologic sets each job's {key} itself. Leave it out.")
        options[key] = match[2] or True
    return options


SbatchOptions = Annotated[dict[str, str | bool], BeforeValidator(_sbatch_options)]


class LaunchSettings(Settings):
    """Where an experiment's jobs run. None of this decides their results."""

    device: Annotated[str | None, Help("Where every stage computes.", "auto|cpu|cuda:N")] = None
    devices: Annotated[
        Names,
        Help("Run jobs side by side, a process for each of these devices.", "all|0,1|cpu,cpu"),
    ] = ()
    gpus_per_job: Annotated[
        int, Field(ge=1, le=64), Help("The devices that each training or scoring job shares.")
    ] = 1
    executor: Annotated[
        Literal["local", "slurm"], Help("Run the jobs on this machine, or submit them to Slurm.")
    ] = "local"
    sbatch: Annotated[
        SbatchOptions,
        Help("An option of sbatch for every job, as in mem=64G.", "KEY=VALUE", repeatable=True),
    ] = {}
    sbatch_cpu: Annotated[
        SbatchOptions,
        Help("The same, for the jobs that need no GPU.", "KEY=VALUE", repeatable=True),
    ] = {}
    job: Annotated[str | None, Help("Run only this job, whose needs must be finished.", "NAME")] = (
        None
    )

    @field_validator("devices")
    @classmethod
    def _known_devices(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if names == ("all",):
            return names
        if not all(map(_DEVICE.fullmatch, names)) or len({name == "cpu" for name in names}) > 1:
            raise UsageError("Give `all`, the numbers of some GPUs such as 0,1, or cpu,cpu.")
        return tuple(name.removeprefix("cuda:") for name in names)

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        devices, slurm = option("devices"), option("executor", "slurm")
        if self.devices and self.device:
            raise UsageError(f"Give {option('device')} or {devices}, and not both.")
        if self.executor == "slurm":
            if self.devices or self.device not in (None, "auto", "cpu"):
                raise UsageError(
                    f"Slurm chooses each job's GPUs. Leave out {devices} and {option('device')}, "
                    f"or give {option('device', 'cpu')} to ask for none."
                )
        elif self.sbatch or self.sbatch_cpu:
            raise UsageError(f"Options of sbatch need {slurm}.")
        elif self.gpus_per_job > 1 and not self.devices:
            raise UsageError(f"{option('gpus_per_job')} needs {devices} or {slurm}.")
        if self.job and not self.is_serial:
            raise UsageError(f"{option('job')} runs in this process, without {devices} or {slurm}.")
        return self

    @property
    def is_serial(self) -> bool:
        """Whether the jobs run one after another, in the launcher's own process."""
        return self.executor == "local" and not self.devices
