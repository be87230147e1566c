"""From a recipe and a user's options to the experiment's work, or to its dry run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from evaluation.rendering import Document
from numerologic.experiments.commands import own_format_flags
from numerologic.experiments.loader import load_recipe
from numerologic.experiments.recipe import Recipe
from numerologic.experiments.released import recipe_begun_in
from numerologic.experiments.running import launcher
from numerologic.experiments.running.graph import Experiment
from numerologic.experiments.running.local import slots_of
from numerologic.experiments.running.settings import LaunchSettings
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import TextTable, note
from numerologic_core.errors import UsageError
from numerologic_core.formats import given_locations


@dataclass(frozen=True)
class Request:
    """A recipe that a user asks to have run in some folder."""

    name: str  # The recipe's name or path.
    recipe: Recipe
    root: Path
    launch: LaunchSettings
    options: Mapping[str, Any]  # Those that replace the recipe's values, or stand beside it.

    @classmethod
    def of(cls, name: str, out: str, kind: str | None, options: Mapping[str, Any]) -> Self:
        """Load the recipe, and refuse a folder that holds anything but its kind of experiment."""
        launching = LaunchSettings.model_fields.keys() & options.keys()
        launch = LaunchSettings.parse({key: options[key] for key in launching})
        options = {key: value for key, value in options.items() if key not in launching}
        root = Folder.at(out).path
        name = recipe_begun_in(root, name, kind)
        recipe = load_recipe(name, kind, **options)
        launcher.check_folder(root, recipe.COMMAND)
        return cls(name, recipe, root, launch, options)

    @property
    def _device(self) -> str | None:
        """The device that replaces the recipe's own, if any does."""
        return "cpu" if "cpu" in self.launch.devices else self.launch.device

    def _experiment(self) -> Experiment:
        beside = {key: value for key, value in self.options.items() if key in self.recipe.BESIDE}
        jobs = self.recipe.jobs(self.root, device=self._device, **beside)
        flags = own_format_flags(*given_locations())
        if beside.get("skip_bad"):
            flags.append("--skip-bad")
        return Experiment(self.root, self.recipe.COMMAND, jobs, self.recipe.resolved(), flags)

    def _check(self, *, at_once: int) -> None:
        self.recipe.check_inputs(self.root, at_once=at_once)
        if self.launch.is_serial:
            self.recipe.check_device(self.launch.device)
            return
        self.recipe.check_portable()
        named = sorted(self.recipe.named_devices - {"auto", "all", "cuda"})
        if named and self._device != "cpu":
            raise UsageError(
                f"The recipe names the device {named[0]}, but each job is given GPUs of its own. "
                "Remove the key `device` from it."
            )

    def run(self) -> list[Document]:
        """Do what the experiment still lacks, and return its reports."""
        if self.launch.job:
            return launcher.run_one_job(self._experiment(), self.launch.job)
        at_once = len(slots_of(self.launch)) if self.launch.devices else 1
        self._check(at_once=at_once)
        is_new = not self.root.exists() or not any(self.root.iterdir())
        if is_new and (forecast := self.recipe.forecast()) and forecast.warning:
            note(f"{forecast.warning} A dry run gives the assumptions.")
        return launcher.launch(self._experiment(), self.launch)

    def dry_run(self, tokens_per_second: float | None) -> list[TextTable | str]:
        """Return the jobs that are left, their price and the power, for `console.show`."""
        from numerologic.experiments.cost.dry_run import dry_run

        self._check(at_once=0)
        experiment, forecast = self._experiment(), self.recipe.forecast()
        command = ["run", self.name, "--out", str(self.root)]
        for key, value in {**self.options, "device": self.launch.device}.items():
            if key != "skip_bad" and value is not None:
                values = value if isinstance(value, list) else [value]
                command += [word for each in values for word in (f"--{key}", str(each))]
        return dry_run(
            experiment,
            self.launch,
            forecast,
            launch_command=[*command, *experiment.options],
            tokens_per_second=tokens_per_second,
        )
