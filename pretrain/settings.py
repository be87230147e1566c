"""What a user can choose about a training run, and about exporting one."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from numerologic_core.options import option
from numerologic_core.settings import (
    Count,
    Device,
    Dtype,
    DtypeName,
    FourBit,
    Help,
    Positive,
    Seed,
    Settings,
    as_list,
    comma_separated,
)
from pretrain.losses import CROSS_ENTROPY, is_instance_key, loss_text

Rate = Annotated[float, Field(gt=0)]
_DEFAULT_RATE, _FULL_FINETUNE_RATE = 2e-4, 2e-5
# A full fine-tune tolerates these, so that one arm of a recipe can ask for it.
LORA_ONLY = ("rank", "alpha", "lora_dropout", "lora_targets", "embeddings", "embedding_lr")


def _lora_targets(value: object) -> str | tuple[str, ...]:
    """Return `attention` or `all` as a text, and any other names as a sorted tuple."""
    names = comma_separated(value)
    if not (isinstance(names, list) and names and all(names)):
        raise ValueError(f"Give attention, all, or names such as q_proj,v_proj, not {value!r}.")
    if names in (["attention"], ["all"]):
        return str(names[0])
    return tuple(sorted(set(names)))


class Architecture(Settings):
    """A GPT to train from scratch. The defaults are those of Lee et al. (arXiv:2307.03381)."""

    layers: int = Field(default=6, ge=1, le=128)
    heads: int = Field(default=6, ge=1, le=128)
    width: int = Field(default=384, ge=1, le=8192)
    context: int = Field(default=256, ge=2, le=32_768)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    weight_decay: float = Field(default=0.1, ge=0, le=10)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"A width of {self.width} cannot be shared by {self.heads} heads.")
        if (size := 12 * self.layers * self.width**2 / 1e9) > 2:
            raise ValueError(f"That is {size:.1f} billion parameters, and the limit is 2 billion.")
        return self


class TrainSettings(Settings):
    """Token counts are of the dataset's first arm, and are rounded down to whole rows."""

    # These decide the weights.
    tokens: Annotated[Positive | None, Help("Tokens to train on.", default="all")] = None
    epochs: Annotated[
        int,
        Field(ge=1, le=10_000, validation_alias=AliasChoices("epochs", "passes")),
        Help("Times to read the dataset."),
    ] = 1
    seed: Annotated[Seed, Help("Seeds the adapter and the order of rows.")] = 0
    batch_tokens: Annotated[
        Positive | None,
        Help("Tokens per step, over all processes.", default="1% of the run, at most 65536"),
    ] = None
    # None, and not a number, so that settings which are written out in full still leave the rate
    # to `full_finetune`. Read it as `learning_rate`.
    lr: Annotated[
        Rate | None, Help("The learning rate.", "RATE", "2e-4, or 2e-5 for a full fine-tune")
    ] = None
    marker_lr: Annotated[Rate, Help("The learning rate of the markers' rows.", "RATE")] = 3e-3
    embedding_lr: Annotated[
        Rate, Help("The learning rate of the other rows, with `full` embeddings.", "RATE")
    ] = 2e-5
    rank: Annotated[int, Field(ge=1, le=4096), Help("LoRA's rank.")] = 8
    alpha: Annotated[Positive, Help("LoRA's scale is alpha / rank.")] = 16
    lora_dropout: Annotated[float, Field(ge=0, lt=1), Help("Dropout on LoRA's input.", "P")] = 0
    lora_targets: Annotated[
        str | tuple[str, ...],
        BeforeValidator(_lora_targets),
        Help(
            "The linear layers that get a LoRA: Q, K, V and O, all of the decoder's, or a list "
            "such as q_proj,v_proj.",
            "attention|all|NAMES",
        ),
    ] = "attention"
    embeddings: Annotated[
        Literal["new-rows", "full"], Help("Train the markers' embedding rows, or all rows.")
    ] = "new-rows"
    full_finetune: Annotated[bool, Help("Train all weights, in place of a LoRA.")] = False
    loss: Annotated[
        str,
        BeforeValidator(loss_text),
        Help("A number loss to add to the cross-entropy.", "cross-entropy|ntl|del|FILE.py:CLASS"),
    ] = CROSS_ENTROPY
    loss_weight: Annotated[
        float | None,
        Field(gt=0),
        Help("The weight of the number loss.", "W", "the loss's own: 0.3 for ntl, 0.01 for del"),
    ] = None
    four_bit: FourBit = False
    dtype: Dtype = "auto"

    # These decide what is kept and reported.
    milestone_tokens: Annotated[Count, Help("Keep the model every N tokens; 0 for none.")] = (
        2_000_000
    )
    heldout_docs: Annotated[
        Count, Help("Held-out documents to score at the start, each milestone and the end.")
    ] = 16
    checkpoint_seconds: Annotated[float, Field(ge=0), Help("Time between checkpoints.", "S")] = 120
    report_to: Annotated[
        tuple[Literal["tensorboard", "wandb"], ...],
        BeforeValidator(as_list),
        Help("Also log to these services.", "tensorboard|wandb", repeatable=True),
    ] = ()

    # These decide only speed and memory.
    device: Device = "auto"
    liger: Annotated[bool, Help("Use Liger's kernels where the GPU and the model allow.")] = True
    micro_batch_tokens: Annotated[
        Positive, Help("Tokens in one micro-batch of one process; at least a row.")
    ] = 2048
    gradient_checkpointing: Annotated[bool, Help("Recompute activations to save memory.")] = False
    fsdp: Annotated[bool, Help("Shard the base model over a launcher's processes.")] = False

    @model_validator(mode="before")
    @classmethod
    def _one_spelling_of_epochs(cls, values: Any) -> Any:
        if isinstance(values, dict) and {"epochs", "passes"} <= values.keys():
            epochs, passes = (option(name, stage="train") for name in ("epochs", "passes"))
            raise ValueError(f"{passes} is another name for {epochs}. Give only one.")
        return values

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.fsdp and self.four_bit:
            fsdp, four_bit = (option(name, stage="train") for name in ("fsdp", "four_bit"))
            raise ValueError(f"A 4-bit base cannot be sharded. Choose {fsdp} or {four_bit}.")
        if self.full_finetune and (self.fsdp or self.four_bit):
            frozen = option("fsdp" if self.fsdp else "four_bit", stage="train")
            full = option("full_finetune", stage="train")
            raise ValueError(f"{frozen} is for a frozen base model. Choose it or {full}.")
        if self.device == "all":
            raise ValueError(
                "Training takes one GPU in each process. For several, start it with `torchrun`."
            )
        return self

    @property
    def learning_rate(self) -> float:
        """The rate of LoRA, or of the weights themselves: `lr`, or else its default."""
        return self.lr or (_FULL_FINETUNE_RATE if self.full_finetune else _DEFAULT_RATE)

    def optimisation(self) -> dict[str, Any]:
        """Return the settings that decide what is trained, and how fast.

        A setting that version 0.1.0 lacked is left out at its default, so its runs continue.
        """
        if self.full_finetune:
            names = {"marker_lr", "full_finetune"}
        else:
            names = {"marker_lr", "rank", "alpha", "embeddings", "four_bit"}
            if self.embeddings == "full":
                names.add("embedding_lr")
            if self.lora_dropout:
                names.add("lora_dropout")
            if self.lora_targets != "attention":
                names.add("lora_targets")
        return {"lr": self.learning_rate, **self.model_dump(mode="json", include=names)}

    def without_effect(self) -> list[str]:
        """Return the settings that are not at their defaults, but that others make moot."""
        names = [*LORA_ONLY] if self.full_finetune else []
        if self.loss == CROSS_ENTROPY:
            names.append("loss_weight")
        fields = type(self).model_fields
        return [name for name in names if getattr(self, name) != fields[name].default]


def is_portable(settings: TrainSettings) -> bool:
    """Say whether another process could train by these settings. It lacks a loss's instance."""
    return not is_instance_key(settings.loss)


class ExportSettings(Settings):
    """How a run is merged into one model."""

    dtype: Annotated[DtypeName, Help("The weights' precision.")] = "float32"
    device: Annotated[str, Help("Where to merge.", "cpu|auto|cuda:N")] = "cpu"
