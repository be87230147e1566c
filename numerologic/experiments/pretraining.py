"""The main experiment: build, score the base model, train and score each arm, and report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from evaluation.settings import EvaluateSettings
from numerologic.experiments.recipe import Job, Recipe, Seeds
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.run import milestones
from numerologic_core.errors import UsageError
from numerologic_core.options import recipe_section
from numerologic_core.settings import ModelSettings
from pipeline.settings import MMLU, BuildSettings, Execution
from pretrain.settings import TrainSettings


class PretrainingRecipe(Recipe):
    """Continued pretraining on a corpus, scored on MMLU and on held-out text."""

    COMMAND = "run"
    SECTIONS = ("build", "train", "evaluate")
    LISTS = ("build.formats", "evaluate.tasks")
    PATHS = (
        "model",
        "build.source",
        "build.sources",
        "build.decontaminate",
        "evaluate.mmlu",
        *LISTS,
    )
    REPLACEABLE = {
        "model": "model",
        "seeds": "seeds",
        "source": "build.source",
        "formats": "build.formats",
        "mmlu": "evaluate.mmlu",
    }
    BESIDE = ("device", "skip_bad")

    model: str
    seeds: Seeds = (0,)
    score_milestones: Literal["none", "heldout", "all"] = "none"
    build: BuildSettings
    train: TrainSettings
    evaluate: EvaluateSettings

    @classmethod
    def prepare(cls, values: dict[str, Any], replaced: Sequence[str]) -> None:
        if "tokenizer" in values["build"]:
            raise UsageError(
                "build.tokenizer: A recipe uses its model's tokenizer. Remove the key."
            )
        if "seed" in values["train"]:
            raise UsageError("train.seed: List the seeds at the top, as `seeds: [0, 1, 2]`.")
        if "mmlu" in replaced:
            values["evaluate"].pop("label", None)  # It named the recipe's own questions.
        if "source" in replaced:
            values["build"].pop("sources", None)
            values["build"].pop("weight", None)
        values["build"]["tokenizer"] = str(values.get("model"))

    @model_validator(mode="after")
    def _something_to_score(self) -> Self:
        if self.score_milestones == "heldout" and not self.build.validation_docs:
            raise UsageError("score_milestones: `heldout` needs some build.validation_docs.")
        return self

    def resolved(self) -> dict[str, Any]:
        derived = {"build": {"tokenizer"}, "train": {"seed"}}
        return self.model_dump(mode="json", exclude_none=True, exclude=derived)

    def _building(self) -> BuildSettings:
        """Return the settings of `build`, in which `mmlu` is the copy that will be scored."""
        names = self.build.decontaminate
        copies = tuple((self.evaluate.mmlu or name) if name == MMLU else name for name in names)
        return self.build.model_copy(update={"decontaminate": copies})

    def _check(self, training: TrainSettings, scoring: EvaluateSettings) -> None:
        """Refuse a wrong source, model, device or question set before any long work."""
        from evaluation.scoring.evaluate import check_inputs
        from numerologic_core.modeling.devices import choose_placement
        from pipeline.sources.files import listing
        from pretrain.train import check_model

        with recipe_section("build"):
            for source in self.build.all_sources:
                path = listing.locate(source.path)
                if not listing.on_hub(path):  # `build` comes first and lists the Hub, once.
                    listing.list_source(path, reading=source)
        with recipe_section("train"):
            check_model(self.model, training, self.build.seq_len)
            choose_placement(training.device)
        with recipe_section("evaluate"):
            check_inputs(scoring)
            choose_placement(scoring.device, four_bit=scoring.four_bit)

    def jobs(self, root: Path, *, device: str | None = None, skip_bad: bool = False) -> list[Job]:
        from evaluation.report import report
        from evaluation.scoring.evaluate import evaluate
        from numerologic.experiments.disk import check_free_space
        from pipeline.build import build
        from pretrain.schedule import make_schedule
        from pretrain.train import train

        training, scoring = self.train.changed(device=device), self.evaluate.changed(device=device)
        dataset, scores = root / "dataset", list[Path]()
        runs = {
            root / "runs" / f"{arm}-seed{seed}": (arm, seed)
            for seed in self.seeds
            for arm in self.build.formats
        }
        check_space = partial(check_free_space, self.model, self.build, training, dataset, runs)
        self._check(training, scoring)
        check_space()

        def build_dataset() -> None:
            build(self._building(), dataset, Execution(skip_bad=skip_bad))
            with recipe_section("train"):
                # Refuse to train on more than the dataset holds now, and not after an hour.
                for arm in self.build.formats:
                    make_schedule(Dataset(dataset), arm, training)
            if self.build.tokens == "all":  # Only now is the size known.
                check_space()

        def score(model: str | Path, name: str, settings: EvaluateSettings) -> None:
            scores.append(root / "scores" / name)
            held_out = dataset if Dataset(dataset).manifest.validation_documents else None
            evaluate(model, scores[-1], settings, held_out)

        def score_base_model() -> None:
            score(self.model, "untouched", scoring)
            check_space()  # The model's download may have taken some.

        def score_run(run: Path) -> None:
            score(run, run.name, scoring)
            if self.score_milestones == "none":
                return
            settings = scoring
            if self.score_milestones == "heldout":
                loading = scoring.model_dump(include=set(ModelSettings.model_fields))
                settings = EvaluateSettings(tasks=("none",), **loading)
            for milestone in milestones(run):
                score(milestone, f"{run.name}-at{milestone.name}", settings)

        jobs = [
            Job("Building the dataset", build_dataset, "build"),
            Job("Scoring the base model", score_base_model, "evaluate"),
        ]
        for run, (arm, seed) in runs.items():
            train_run = partial(train, dataset, arm, self.model, run, training.changed(seed=seed))
            jobs.append(Job(f"Training on {arm}, seed {seed}", train_run, "train"))
            jobs.append(Job(f"Scoring {arm}, seed {seed}", partial(score_run, run), "evaluate"))
        return [*jobs, Job("Reporting", partial(report, scores, root / "report", replace=True))]
