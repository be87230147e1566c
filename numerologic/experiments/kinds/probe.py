"""The helix probe on several models, each in a folder of its own."""

from functools import partial
from pathlib import Path

from pydantic import Field

from evaluation.probe.settings import ProbeSettings
from evaluation.rendering import Document
from numerologic.experiments.recipe import Recipe, folder_name
from numerologic.experiments.running.graph import Job
from numerologic_core.modeling.models import describe
from numerologic_core.settings import Names


def probe_model(
    model: str | Path,
    out: str | Path,
    settings: ProbeSettings,
    dataset: str | None = None,
    baseline: str | None = None,
) -> Document:
    """Probe one model, and return the report."""
    from evaluation.probe.presenting.report import document
    from evaluation.probe.probe import probe

    return document(probe(model, out, settings, dataset, baseline))


class ProbeRecipe(Recipe, ProbeSettings):
    """The probe's settings, and the models to probe with them."""

    COMMAND = None
    PATHS = LISTS = ("model",)
    REPLACEABLE = {name: name for name in ("model", *ProbeSettings.offered())}
    BESIDE = ("device", "dataset", "baseline")

    model: Names = Field(min_length=1)

    def folders(self) -> dict[str, str]:
        """Return the name of each model's folder. Names that clash are numbered."""
        models = [*dict.fromkeys(self.model)]
        names = [*map(folder_name, models)]
        if len(set(names)) < len(names):
            names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
        return dict(zip(models, names, strict=True))

    @property
    def named_devices(self) -> set[str]:
        return {self.device}

    def check_inputs(self, root: Path, *, at_once: int) -> None:
        for model in self.model:
            describe(model)  # A gated or misspelt model shows now, and not after the others' hours.

    def jobs(
        self,
        root: Path,
        *,
        device: str | None = None,
        dataset: str | None = None,
        baseline: str | None = None,
    ) -> list[Job]:
        settings = ProbeSettings(**self.model_dump(exclude={"model"})).changed(device=device)
        work = partial(probe_model, settings=settings, dataset=dataset, baseline=baseline)
        return [
            Job(name, "probe", partial(work, model, root / name))
            for model, name in self.folders().items()
        ]
