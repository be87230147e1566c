"""What a user can choose about a training run."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from numerologic_core.options import option
from numerologic_core.settings import Count, Settings

Positive = Annotated[Count, Field(gt=0)]
Rate = Annotated[float, Field(gt=0)]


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
    tokens: Positive | None = None  # None: every row of every pass.
    passes: int = Field(default=1, ge=1, le=10_000)
    seed: int = Field(default=0, ge=0, lt=2**32)
    batch_tokens: Positive | None = None  # None: a hundredth of the run, and at most 65,536.
    lr: Rate = 2e-4
    marker_lr: Rate = 3e-3
    embedding_lr: Rate = 2e-5  # With `embeddings: full`, for all rows but the markers'.
    rank: int = Field(default=8, ge=1, le=4096)
    alpha: Positive = 16
    lora_dropout: float = Field(default=0, ge=0, lt=1)
    embeddings: Literal["new-rows", "full"] = "new-rows"
    four_bit: bool = False
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"

    # These decide what is kept and reported.
    milestone_tokens: Count = 2_000_000  # 0: none.
    heldout_docs: Count = 16
    checkpoint_seconds: float = Field(default=120, ge=0)
    report_to: tuple[Literal["tensorboard", "wandb"], ...] = ()

    # These decide only speed and memory.
    device: str = "auto"
    liger: bool = True
    micro_batch_tokens: Positive = 2048
    gradient_checkpointing: bool = False
    fsdp: bool = False

    @model_validator(mode="before")
    @classmethod
    def _one_name_is_a_list(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("report_to"), str):
            return {**values, "report_to": [values["report_to"]]}
        return values

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.fsdp and self.four_bit:
            raise ValueError(
                f"A 4-bit base cannot be sharded. Choose {option('fsdp')} or {option('four_bit')}."
            )
        if self.device == "all":
            raise ValueError(
                "Training takes one GPU in each process. For several, start it with `torchrun`."
            )
        return self

    def optimisation(self) -> dict[str, Any]:
        """The settings that decide the weights, apart from the seed, the schedule and the dtype."""
        names = {"lr", "marker_lr", "rank", "alpha", "embeddings", "four_bit"}
        if self.embeddings == "full":
            names.add("embedding_lr")
        if self.lora_dropout:
            names.add("lora_dropout")
        return self.model_dump(include=names)
