"""What the recipes on generated problems share: their settings, and training and asking one arm."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from numerologic.experiments.recipe import Recipe, Seeds
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.run import milestones
from numerologic_core.errors import UsageError
from numerologic_core.options import option
from numerologic_core.problems.problem import tests_of
from numerologic_core.settings import Positive, Settings
from numerologic_core.tokenization import CHARACTERS
from pipeline.settings import Formats
from pretrain.settings import Architecture, TrainSettings
from pretrain.train import check_model, train

if TYPE_CHECKING:
    from evaluation.problems.answers import Grade
    from evaluation.problems.arithmetic.analysis import Run

# Settings of `train` that the experiment derives, and the keys that stand for them.
_DERIVED = {
    "seed": "`seeds`",
    "tokens": "`tasks` and `train.epochs`",
    "batch_tokens": "`batch`",
    "milestone_tokens": "`curve.points`",
}
_LORA_ONLY = (
    *("rank", "alpha", "lora_dropout", "marker_lr", "embedding_lr", "embeddings"),
    *("four_bit", "fsdp"),
)


class Curve(Settings):
    """The points of a learning curve."""

    points: int = Field(default=8, ge=1, le=100)  # Evenly spaced, the end among them.
    tests: Positive = 500  # Of each task, at every point.


class ProblemRecipe(Recipe):
    """Training a LoRA or a model from scratch on generated problems, and grading its answers."""

    REPLACEABLE = {"model": "model", "formats": "formats", "seeds": "seeds"}

    model: Any = None
    scratch: Architecture | None = None
    formats: Formats = ("plain",)
    seeds: Seeds = (0,)
    batch: Positive = 64  # Rows per step.
    train: TrainSettings
    curve: Curve

    @classmethod
    def prepare(cls, values: dict[str, Any], replaced: Sequence[str]) -> None:
        for key, instead in _DERIVED.items():
            if key in values["train"]:
                raise UsageError(f"train.{key}: This kind of recipe sets it by {instead}.")
        if "model" in replaced and "scratch" in values:
            raise UsageError(f"It trains from scratch, so {option('model')} does not apply.")

    @model_validator(mode="after")
    def _one_kind_of_model(self) -> Self:
        if bool(self.model) == bool(self.scratch):
            raise UsageError("Give either a pretrained `model` or the shape of one from `scratch`.")
        unused = [key for key in _LORA_ONLY if key in self.train.model_fields_set]
        if self.scratch and unused:
            raise UsageError(f"train.{unused[0]} has no effect from scratch. Remove it.")
        return self

    def checked_device(self, device: str | None) -> str:
        """Return the device that was given, or else the recipe's, refusing one that cannot run."""
        from numerologic_core.modeling.devices import choose_placement

        name = self.train.changed(device=device).device
        choose_placement(name)
        return name

    def tokenizer_and_context(self, model: str | None) -> tuple[str, int]:
        """Return the tokenizer and context of a pretrained model, or of the one from scratch."""
        if self.scratch:
            return CHARACTERS, self.scratch.context
        info = check_model(str(model), self.train, seq_len=1)
        return info.name, info.context

    def description(self, models: str) -> str:
        """Say for the report what was trained."""
        if shape := self.scratch:
            return f"A character GPT of {shape.layers} layers and width {shape.width} from scratch"
        return f"{models} with a LoRA of rank {self.train.rank}"

    def _train_settings(self, dataset: Dataset, seed: int, device: str) -> TrainSettings:
        manifest = dataset.manifest
        tokens = next(iter(manifest.arms.values())).tokens * self.train.epochs
        between = max(-(-tokens // self.curve.points), manifest.seq_len)
        return self.train.changed(
            seed=seed,
            device=device,
            batch_tokens=self.batch * manifest.seq_len,
            milestone_tokens=between if self.curve.points > 1 else 0,
            # The held-out documents are tests, which the log does not show unless asked.
            heldout_docs=None if "heldout_docs" in self.train.model_fields_set else 0,
        )

    def train_and_answer(
        self, model: str | None, folder: Path, format: str, seed: int, device: str, grade: "Grade"
    ) -> "Run":
        """Train one arm on the dataset in `folder`, and have it and its milestones answer."""
        from evaluation.problems.answers import answer
        from evaluation.problems.arithmetic.analysis import Run

        dataset, name = Dataset(folder / "dataset"), f"{format}-seed{seed}"
        run, answers = folder / "runs" / name, folder / "answers"
        settings = self._train_settings(dataset, seed, device)
        train(folder / "dataset", format, self.scratch or str(model), run, settings)
        ask = partial(answer, tests=tests_of(dataset), grade=grade, device=device)
        earlier = [
            ask(milestone, out=answers / f"{name}-at{milestone.name}", limit=self.curve.tests)
            for milestone in milestones(run)
        ]
        return Run(ask(run, out=answers / name), earlier)
