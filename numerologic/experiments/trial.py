"""The settings that the experiments on generated problems share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from numerologic.experiments import recipe_file
from numerologic.experiments.recipe_file import Seeds
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError
from numerologic_core.settings import Count, Settings
from numerologic_core.tokenization import CHARACTERS
from pipeline.settings import Formats
from pretrain.settings import Architecture, Positive, TrainSettings
from pretrain.train import check_model

# Settings of `train` that the experiment derives, and the keys that stand for them.
_DERIVED = {
    "seed": "`seeds`",
    "tokens": "`tasks` and `train.passes`",
    "batch_tokens": "`batch`",
    "milestone_tokens": "`curve.points`",
}
_LORA_ONLY = (
    "rank",
    "alpha",
    "lora_dropout",
    "marker_lr",
    "embedding_lr",
    "embeddings",
    "four_bit",
    "fsdp",
)


class Curve(Settings):
    points: int = Field(default=8, ge=1, le=100)  # Evenly spaced, the end among them.
    tests: Annotated[Count, Field(ge=1)] = 500  # Of each task, at every point.


class Trial(Settings):
    model: Any = None
    scratch: Architecture | None = None
    formats: Formats = ("plain",)
    seeds: Seeds = (0,)
    batch: Positive = 64  # Rows in a step.
    train: TrainSettings
    curve: Curve

    @model_validator(mode="after")
    def _one_kind_of_model(self) -> Self:
        if bool(self.model) == bool(self.scratch):
            raise UsageError("Give either a pretrained `model` or the shape of one from `scratch`.")
        unused = [key for key in _LORA_ONLY if key in self.train.model_fields_set]
        if self.scratch and unused:
            raise UsageError(f"train.{unused[0]} has no effect from scratch. Remove it.")
        return self

    def reader(self, model: str | None) -> tuple[str, int]:
        """The tokenizer and the context of a pretrained model, or of the one from scratch."""
        if self.scratch:
            return CHARACTERS, self.scratch.context
        info = check_model(str(model), self.train, seq_len=1)
        return info.name, info.context

    def on_device(self, device: str | None) -> Self:
        """Return this recipe with another device, if one is given, and check the device."""
        from numerologic_core.modeling.devices import choose_placement

        train = self.train.changed(device=device)
        choose_placement(train.device)
        return self.model_copy(update={"train": train})

    def description(self, models: str) -> str:
        if shape := self.scratch:
            return f"A character GPT of {shape.layers} layers and width {shape.width} from scratch"
        return f"{models} with a LoRA of rank {self.train.rank}"

    def train_settings(self, dataset: Dataset, seed: int) -> TrainSettings:
        manifest = dataset.manifest
        tokens = next(iter(manifest.arms.values())).tokens * self.train.passes
        between = max(-(-tokens // self.curve.points), manifest.seq_len)
        derived = {
            "seed": seed,
            "batch_tokens": self.batch * manifest.seq_len,
            "milestone_tokens": between if self.curve.points > 1 else 0,
        }
        # The held-out documents are tests, which the log does not show unless asked.
        return TrainSettings.model_validate(
            {"heldout_docs": 0} | self.train.model_dump(exclude_unset=True) | derived
        )


def read_trial(
    name: str, packaged: Path, sections: Sequence[str], **chosen: str | None
) -> dict[str, Any]:
    """The values of a packaged recipe or a YAML file, with the command line's on top."""
    path, values = recipe_file.read(name, packaged, [*sections, "train", "curve"])
    for key, instead in _DERIVED.items():
        if key in values["train"]:
            raise UsageError(f"{name}: train.{key}: This kind of recipe sets it by {instead}.")
    if chosen.get("model") is not None and "scratch" in values:
        raise UsageError(f"{name} trains from scratch, so --model does not apply. Leave it out.")
    if model := chosen.get("model"):
        chosen["model"] = ",".join(map(recipe_file.here, model.split(",")))

    def located(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [located(key, item) for item in value]
        # A shape stays a shape beside an experiment's folder of that name.
        is_shape = key == "test_on" and not set(str(value)) & set("/.")
        return value if is_shape else recipe_file.beside(path, value)

    values |= {key: located(key, values[key]) for key in values.keys() & {"model", "test_on"}}
    return values | {key: value for key, value in chosen.items() if value is not None}
