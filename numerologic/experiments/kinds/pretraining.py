"""The recipe of the main experiment: continued pretraining, scored on MMLU and held-out text."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import field_validator, model_validator

from evaluation.measures import check_primary
from evaluation.power_settings import PowerSettings
from evaluation.settings import BASE_NAMES, Comparisons, EvaluateSettings, ReportSettings
from numerologic.experiments import arms
from numerologic.experiments.arms import Sweep, Variant
from numerologic.experiments.kinds.pretraining_jobs import Design
from numerologic.experiments.recipe import ArmsRecipe
from numerologic.experiments.running.graph import Job
from numerologic_core.errors import UsageError, unknown
from numerologic_core.formats import controlled_format
from numerologic_core.modeling.models import describe
from numerologic_core.options import recipe_section
from pipeline.settings import MMLU, BuildSettings, Execution

if TYPE_CHECKING:
    from evaluation.power import Forecast


class PretrainingRecipe(ArmsRecipe):
    """Continued pretraining on a corpus, scored on MMLU and on held-out text."""

    COMMAND = "run"
    SECTIONS = ("build", "train", "evaluate", "power")
    LISTS = ("build.formats", "evaluate.tasks", "sweep.train.loss")
    PATHS = (
        *("model", "build.source", "build.sources", "build.decontaminate", "evaluate.mmlu"),
        *("evaluate.task_data", "power.pilot", *LISTS, *ArmsRecipe.ARM_PATHS),
    )
    REPLACEABLE = {
        "model": "model",
        "seeds": "seeds",
        "source": "build.source",
        "formats": "build.formats",
        "mmlu": "evaluate.mmlu",
    }
    BESIDE = ("device", "skip_bad")
    DERIVED = {"seed": "List the seeds at the top, as `seeds: [0, 1, 2]`."}

    model: str
    sweep: Sweep = {}
    compare: Comparisons = ()
    primary: str | None = None  # A measure, in place of accuracy.
    select: Literal["equal", "best"] = "equal"
    score_milestones: Literal["none", "heldout", "all"] = "none"
    build: BuildSettings
    evaluate: EvaluateSettings
    power: PowerSettings

    @classmethod
    def prepare(cls, values: dict[str, Any], replaced: Sequence[str]) -> None:
        super().prepare(values, replaced)
        if "tokenizer" in values["build"]:
            raise UsageError(
                "build.tokenizer: A recipe uses its model's tokenizer. Remove the key."
            )
        if "name" in values["evaluate"]:
            raise UsageError("evaluate.name: A recipe names each arm under `arms`. Remove the key.")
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
        if self.select == "best" and (not self.sweep or self.build.validation_docs < 4):
            raise UsageError("select: `best` needs a `sweep`, and 4 or more build.validation_docs.")
        return self

    @field_validator("compare")
    @classmethod
    def _spelt_as_arms_are(cls, comparisons: tuple[str, ...]) -> tuple[str, ...]:
        for comparison in (spelt := tuple(map(arms.arm_name, comparisons))):
            names = {
                BASE_NAMES[0] if name in BASE_NAMES else name for name in comparison.split(":")
            }
            if len(names) == 1:
                raise UsageError(f"{comparison} compares a model with itself.")
        return spelt

    @model_validator(mode="after")
    def _compares_known_arms(self) -> Self:
        known = dict.fromkeys([*(each.arm for each in self.variants), *self.outside_models])
        for name in (name for comparison in self.compare for name in comparison.split(":")):
            if name not in (*known, *BASE_NAMES):
                raise UsageError(f"compare: {unknown('arm', name, [*known, BASE_NAMES[0]])}")
        return self

    @property
    def variants(self) -> list[Variant]:
        return arms.variants(self.all_arms(self.build.formats), self.train, self.sweep)

    def resolved(self) -> dict[str, Any]:
        derived = {"build": {"tokenizer", "formats"} if self.arms else {"tokenizer"}}
        values = self.model_dump(
            mode="json", exclude_none=True, exclude=derived | {"train": {"seed"}}
        )
        # A pilot replaces only the assumptions that were not set.
        values["power"] = self.power.model_dump(mode="json", exclude_unset=True)
        return {key: value for key, value in values.items() if value not in ({}, [])}

    def _design(self, root: Path, device: str | None = None, skip_bad: bool = False) -> Design:
        names = self.build.decontaminate
        # `mmlu` stands for the copy that will be scored.
        copies = tuple((self.evaluate.mmlu or name) if name == MMLU else name for name in names)
        update = {"decontaminate": copies, "formats": self.arm_formats}
        return Design(
            root=root,
            model=self.model,
            variants=[variant.on(device) for variant in self.variants],
            outside_models=self.outside_models,
            seeds=self.seeds,
            building=self.build.model_copy(update=update),
            execution=Execution(skip_bad=skip_bad),
            scoring=self.evaluate.changed(device=device),
            score_milestones=self.score_milestones,
            reporting=ReportSettings(
                compare=self.compare, primary=self.primary, select=self.select, replace=True
            ),
        )

    def check_inputs(self, root: Path, *, at_once: int) -> None:
        from evaluation.scoring.evaluate import check_inputs
        from pipeline.sources.files import listing
        from pretrain.plan import check_model

        with recipe_section("build"):
            for source in self.build.all_sources:
                path = listing.locate(source.path)
                if not listing.on_hub(path):  # `build` comes first and lists the Hub, once.
                    listing.list_source(path, reading=source)
        with recipe_section("train"):
            for variant in self.variants:
                check_model(self.model, variant.settings, self.build.seq_len)
        with recipe_section("evaluate"):
            check_inputs(self.evaluate)
            for model in self.outside_models.values():
                describe(model)
        with recipe_section(""):
            check_primary(self.primary, self.evaluate, heldout=self.build.validation_docs > 0)
        if at_once:
            self._design(root).check_free_space(at_once)

    def check_device(self, device: str | None) -> None:
        from numerologic_core.modeling.devices import choose_placement

        super().check_device(device)
        with recipe_section("evaluate"):
            choose_placement(device or self.evaluate.device, four_bit=self.evaluate.four_bit)

    @property
    def named_devices(self) -> set[str]:
        return super().named_devices | {self.evaluate.device}

    def _primary_comparisons(self) -> int:
        """Count the comparisons that the report will Holm-adjust together as its primary result."""
        counts = Counter(variant.arm for variant in self.variants)
        if self.select == "best":
            counts = Counter(counts.keys())
        if self.compare:
            return max(1, *(counts[name] for name in self.compare[0].split(":")))
        treatments = {
            variant.arm
            for variant in self.variants
            if variant.arm != "plain" and not controlled_format(variant.format)
        }
        return max(1, sum(counts[arm] for arm in treatments))

    def forecast(self) -> "Forecast | None":
        from evaluation.power import forecast
        from evaluation.scoring.questions import load_questions

        with recipe_section("evaluate"):
            questions = load_questions(self.evaluate)
        if questions is None or self.primary not in (None, "accuracy"):
            return None
        compared = {each.arm if self.select == "best" else each.name for each in self.variants}
        with recipe_section("power"):
            return forecast(
                self.power,
                questions=questions.record.n,
                seeds=len(self.seeds),
                arms=len(compared),
                comparisons=self._primary_comparisons(),
            )

    def jobs(self, root: Path, *, device: str | None = None, skip_bad: bool = False) -> list[Job]:
        return self._design(root, device, skip_bad).jobs()
