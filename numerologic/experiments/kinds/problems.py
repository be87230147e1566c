"""What the recipes on generated problems share: their settings, and their checks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from numerologic.experiments import arms
from numerologic.experiments.arms import Variant
from numerologic.experiments.kinds.problem_jobs import Lessons
from numerologic.experiments.recipe import ArmsRecipe
from numerologic_core.errors import UsageError
from numerologic_core.modeling.models import describe
from numerologic_core.options import option, recipe_section
from numerologic_core.settings import Positive, Settings, as_list
from pipeline.settings import Formats
from pretrain.plan import check_model
from pretrain.settings import Architecture

_PRETRAINED_ONLY = (
    *("rank", "alpha", "lora_dropout", "lora_targets", "full_finetune"),
    *("marker_lr", "embedding_lr", "embeddings", "four_bit", "fsdp"),
)


class Curve(Settings):
    """The points of a learning curve."""

    points: int = Field(default=8, ge=1, le=100)  # Evenly spaced, the end among them.
    tests: Positive = 500  # Of each task, at every point.


class ProblemRecipe(ArmsRecipe):
    """Training a LoRA or a model from scratch on generated problems, and grading its answers."""

    REPLACEABLE = {"model": "model", "formats": "formats", "seeds": "seeds"}
    DERIVED = {
        "seed": "This kind of recipe sets it by `seeds`.",
        "tokens": "This kind of recipe sets it by `tasks` and `train.epochs`.",
        "batch_tokens": "This kind of recipe sets it by `batch`.",
        "milestone_tokens": "This kind of recipe sets it by `curve.points`.",
    }

    model: Any = None
    scratch: Architecture | None = None
    formats: Formats = ("plain",)
    batch: Positive = 64  # Rows per step.
    curve: Curve

    @classmethod
    def prepare(cls, values: dict[str, Any], replaced: Sequence[str]) -> None:
        super().prepare(values, replaced)
        if "model" in replaced and "scratch" in values:
            raise UsageError(f"It trains from scratch, so {option('model')} does not apply.")

    @model_validator(mode="after")
    def _one_kind_of_model(self) -> Self:
        if bool(self.model) == bool(self.scratch):
            raise UsageError("Give either a pretrained `model` or the shape of one from `scratch`.")
        given = {key for variant in self.variants for key in variant.settings.model_fields_set}
        unused = [key for key in _PRETRAINED_ONLY if key in given]
        if self.scratch and unused:
            raise UsageError(f"train.{unused[0]} has no effect from scratch. Remove it.")
        return self

    @property
    def variants(self) -> list[Variant]:
        return arms.variants(self.all_arms(self.formats), self.train, sweep={})

    def check_inputs(self, root: Path, *, at_once: int) -> None:
        with recipe_section("train"):
            for model in as_list(self.model) or ():
                for variant in self.variants:
                    check_model(model, variant.settings, seq_len=1)
        for model in self.outside_models.values():
            describe(model)

    def lessons(self, root: Path, device: str | None) -> Lessons:
        """Return how every set of problems of this recipe is taught and tested."""
        return Lessons(
            root=root,
            variants=[variant.on(device) for variant in self.variants],
            seeds=self.seeds,
            batch=self.batch,
            curve_points=self.curve.points,
            curve_tests=self.curve.tests,
        )

    def description(self, models: str) -> str:
        """Say for the report what was trained."""
        if shape := self.scratch:
            return f"A character GPT of {shape.layers} layers and width {shape.width} from scratch"
        methods = dict.fromkeys(
            "full fine-tuning" if each.full_finetune else f"a LoRA of rank {each.rank}"
            for each in (variant.settings for variant in self.variants)
        )
        return f"{models} with {' or '.join(methods)}"
