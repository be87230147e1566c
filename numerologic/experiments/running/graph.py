"""An experiment as a graph of jobs, and which of them are still to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numerologic.experiments.workload import Workload
from numerologic_core.artifacts.audit import is_sound
from numerologic_core.artifacts.storage import Folder
from numerologic_core.options import recipe_section

Stage = Literal["build", "train", "evaluate", "probe", "report"]


@dataclass(frozen=True)
class Job:
    """One stage of an experiment, which fills one folder and skips what that already holds."""

    name: str  # The path of its folder inside the experiment's.
    stage: Stage
    work: Callable[[], object]  # A report or a probe returns its `Document`.
    reads: Sequence[str] = ()  # The jobs whose folders are its inputs.
    after: Sequence[str] = ()  # Further jobs whose failure would make its work pointless.
    section: str = ""  # Of the recipe, which holds the settings that its messages name.
    # Raises what `work` would if its folder was begun with other settings, and does nothing else.
    check: Callable[[], object] | None = None
    # A run's milestones are known only once it is trained, so one job scores them all.
    milestone_folders: Callable[[], Sequence[Path]] | None = None
    spreads: bool = False  # With several GPUs it divides its model among them, in one process.
    command: Callable[[], Sequence[str] | None] | None = None  # The stage's own command line.
    workload: Callable[[], Workload] | None = None

    @property
    def needs(self) -> list[str]:
        """The jobs that must have finished before this one starts."""
        return list(dict.fromkeys([*self.reads, *self.after]))

    @property
    def uses_device(self) -> bool:
        """Whether the job runs a model, and so needs a GPU if there is one."""
        return self.stage not in ("build", "report")

    def folders(self, root: Path) -> Sequence[Path]:
        """Return the folders that the job fills in the experiment `root`."""
        return self.milestone_folders() if self.milestone_folders else [root / self.name]

    def processes(self, devices: int) -> int:
        """Return how many processes the job has when it is given so many devices."""
        return devices if self.stage in ("train", "evaluate") and not self.spreads else 1


def report_job(write: Callable[[], object], jobs: Sequence[Job]) -> Job:
    """Return the job that reports on what some jobs have scored."""
    return Job("report", "report", write, [job.name for job in jobs if job.stage == "evaluate"])


@dataclass(frozen=True)
class Experiment:
    """The jobs that fill one folder. Each comes after those that it needs."""

    root: Path
    command: str | None  # What its plan names. An experiment without one writes no plan.
    jobs: Sequence[Job]
    recipe: Mapping[str, Any] | None = None  # With its paths made absolute.
    options: Sequence[str] = ()  # Those beside the recipe that a job's own process must be given.

    def call(self, job: Job, function: Callable[[], object]) -> object:
        """Call one of a job's functions, so that its messages name the keys of the recipe."""
        with recipe_section(job.section if self.recipe else None):
            return function()

    def _is_finished(self, job: Job) -> bool:
        folders = map(Folder.at, job.folders(self.root))
        # Only writing a report shows whether it is still of the same scores.
        return job.stage != "report" and all(map(is_sound, folders))

    def unfinished(self) -> list[Job]:
        """Return the jobs that have work left, or that read the folder of one that has."""
        unfinished: dict[str, Job] = {}
        for job in self.jobs:
            if unfinished.keys() & job.reads or not self._is_finished(job):
                unfinished[job.name] = job
        return list(unfinished.values())

    def refuse_changed_settings(self, unfinished: Sequence[Job]) -> None:
        """Refuse a folder that holds other work, before any job begins one with new settings."""
        names = {job.name for job in unfinished}
        for job in self.jobs:
            if job.name not in names:
                self.call(job, job.work)  # On a sound folder, a stage only compares the plans.
            elif job.check and names.isdisjoint(job.reads) and (self.root / job.name).exists():
                self.call(job, job.check)
