"""Repairing a finished run and its milestones, with no more training than their losses need."""

from contextlib import suppress
from dataclasses import dataclass, field

from numerologic_core.artifacts import checksums
from numerologic_core.artifacts.checksums import DamageError
from numerologic_core.artifacts.damage import Damage, find_damage
from numerologic_core.artifacts.folders import MANIFEST, read_record
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.repair import Repair, restore
from numerologic_core.artifacts.run import (
    CHECKPOINTS,
    METRICS,
    MILESTONES,
    milestones_were_deleted,
    numbered_folders,
)
from numerologic_core.artifacts.storage import Folder
from numerologic_core.processes import ProcessGroup
from pretrain.schedule import Schedule

# The model as a repair leaves it. Only its config and its tokenizer are ever taken.
SPARE = "spare"


def _is_trained(name: str) -> bool:
    """Say whether a file holds weights, or is the manifest that vouches for them."""
    return name == MANIFEST or name.endswith(".safetensors")


def _needs_training(damage: Damage) -> bool:
    return METRICS in damage or any(map(_is_trained, damage))


@dataclass(frozen=True)
class RunRepair(Repair):
    """The repair of a run. Its `damage` is that of all its folders together."""

    parts: dict[str, Damage] = field(default_factory=dict)  # By folder, and "" is the run itself.
    steps: int = 0  # How far to train again.
    dtype: str | None = None  # The precision that the run was trained in, if that is known.

    def restore(self) -> None:
        """Give each folder its lost files, from the same step or else from the spare model."""
        for part, damage in self.parts.items():
            folder = self.folder / part if part else self.folder
            made = self.workspace / part if part else self.workspace
            if not _needs_training(damage) and not made.exists(MANIFEST):
                made = self.workspace / SPARE
            restore(made, folder, damage, self.alone)


def _milestone_damage(run: Folder, schedule: Schedule) -> dict[int, tuple[str, Damage]]:
    """Return the name and the damage of each damaged milestone, by its step."""
    damaged = {}
    for step, tokens in {} if milestones_were_deleted(run) else schedule.milestones.items():
        folder = run / (part := f"{MILESTONES}/{tokens}")
        if not folder.exists(MANIFEST):
            damaged[step] = part, {MANIFEST: checksums.missing(folder, MANIFEST)}
        elif damage := find_damage(folder):
            damaged[step] = part, damage
    return damaged


def needs_repair(run: Folder, schedule: Schedule) -> bool:
    """Say whether a run that has just ended has a damaged milestone."""
    return bool(_milestone_damage(run, schedule))


def _trained_dtype(run: Folder) -> str | None:
    with suppress(DamageError):
        if manifest := read_record(run, MANIFEST):
            return str(manifest["training"]["dtype"])
    return None


def or_repair(output: Output, schedule: Schedule) -> Output:
    """Return a run's output, or if the run had ended and is damaged, the one that repairs it."""
    run, note = output.folder, ProcessGroup.launched().note
    if output.is_finished():
        own = output.restore_plan(find_damage(run))
    elif checksums.weight_files(run.path) and not numbered_folders(run.path / CHECKPOINTS):
        own = {MANIFEST: checksums.missing(run, MANIFEST)}  # Only a run that ended has these.
    else:
        return output
    if schedule.milestones and milestones_were_deleted(run):
        note(
            f"The milestones of {run} were deleted. To train them again, make an empty folder "
            f"{run / MILESTONES} and repeat the command."
        )
    damaged = _milestone_damage(run, schedule)
    if own:
        damaged[schedule.steps] = "", own
    if not damaged:
        return output
    parts = dict(damaged.values())
    steps = max((step for step in damaged if _needs_training(damaged[step][1])), default=0)
    every = {f"{part}/{name}": parts[part][name] for part in parts for name in parts[part]}
    repair = RunRepair(
        run, every, lambda name: not _is_trained(name), parts, steps, _trained_dtype(run)
    )
    repairing = output.repairing(repair)
    if steps:
        note(f"That takes training {steps:,} of its {schedule.steps:,} steps again.")
    return repairing
