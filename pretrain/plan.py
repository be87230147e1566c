"""What happens before a run: checking its inputs, and deciding the plan of its folder."""

import json
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import CHECKPOINTS
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError, missing_extra
from numerologic_core.formats import Format
from numerologic_core.modeling.models import FROM_SCRATCH, ModelInfo, describe, load_config, locate
from numerologic_core.options import option
from numerologic_core.tokenization import CHARACTERS
from pretrain.losses import LOSSES, Loss, load_loss, own
from pretrain.schedule import Schedule, batch_rows, make_schedule
from pretrain.settings import Architecture, TrainSettings

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


def check_settings(name: str, context: int, settings: TrainSettings, seq_len: int) -> None:
    """Refuse rows that the model cannot read, an unfit loss, and options that lack a library."""
    if seq_len > context:
        raise UsageError(
            f"{name} reads at most {context:,} tokens at once, and the rows have {seq_len:,}. "
            f"Build the dataset with {option('seq_len', context, stage='build')}."
        )
    batch_rows(settings, seq_len, 1)
    load_loss(settings.loss)
    if settings.four_bit and not find_spec("bitsandbytes"):
        raise missing_extra(option("four_bit", stage="train"), "bitsandbytes", "gpu")
    for library in settings.report_to:
        if not find_spec(library):
            raise missing_extra(option("report_to", stage="train"), library, library)


def _check_scratch(shape: Architecture, settings: TrainSettings, seq_len: int) -> ModelInfo:
    for name in ("fsdp", "four_bit", "full_finetune"):
        if getattr(settings, name):
            raise UsageError(
                f"{option(name, stage='train')} is for a pretrained model. "
                "Leave it out to train from scratch."
            )
    check_settings("The model", shape.context, settings, seq_len)
    return ModelInfo.of_base(FROM_SCRATCH, None, json.dumps(shape.model_dump()), shape.context)


def check_model(
    model: AnyPath | Architecture,
    settings: TrainSettings,
    seq_len: int,
    *,
    revision: str | None = None,
) -> ModelInfo:
    """Make sure that `model` can be trained on rows of `seq_len`, without loading its weights."""
    if isinstance(model, Architecture):
        return _check_scratch(model, settings, seq_len)
    info = describe(model, revision=revision)
    if info.adapter:
        raise UsageError(
            f"{info.name} is a peft adapter, and training starts from a whole model. Give its base "
            f"model, {info.base_model}, or merge the two with peft first."
        )
    if info.trained:
        raise UsageError(
            f"{info.name} is already trained on the {info.format} format. "
            f"Give a base model, such as its own, {info.base_model}."
        )
    check_settings(info.name, info.context, settings, seq_len)
    if isinstance(settings.lora_targets, tuple) and not settings.full_finetune:
        from pretrain.model.targets import check_targets

        check_targets(load_config(info.name, info.base_revision), settings.lora_targets)
    return info


def check_tokenizer(name: str, revision: str | None, dataset: Dataset) -> "PreTrainedTokenizerFast":
    """Load the model's tokenizer, and refuse it unless the dataset was built with it."""
    from numerologic_core.modeling.vocabulary import fit_tokenizer
    from numerologic_core.tokenization.tokenizer import fingerprint as tokenizer_fingerprint
    from numerologic_core.tokenization.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(name, revision=revision)
    if tokenizer_fingerprint(tokenizer) != dataset.manifest.tokenizer_sha256:
        raise UsageError(
            f"{dataset.folder} was built with the tokenizer of {dataset.manifest.tokenizer}, and "
            f"{name} has another. Build the dataset with "
            f"{option('tokenizer', name, stage='build')}, or change {option('model')}."
        )
    if rowless := fit_tokenizer(tokenizer, load_config(name, revision)):
        # Unlike special tokens, these are in the dataset wherever its text spells them.
        for chunk in chain.from_iterable(map(dataset.chunks, dataset.manifest.arms)):
            if len(held := chunk.input_ids[np.isin(chunk.input_ids, rowless)]):
                raise UsageError(
                    f"{dataset.folder} holds the token {tokenizer.decode(held[:1])}, for which "
                    f"{name} has no embedding. Mark it as special in the tokenizer's files, and "
                    "build the dataset again."
                )
    return tokenizer


def _begun_revision(run: Folder, model: str) -> str | None:
    """Return the Hub revision that a run began with, which it keeps when the model is updated."""
    name, _, revision = str(folders.planned_settings(run).get("model")).rpartition("@")
    return revision if name == model else None


def dataset_tokenizer(schedule: Schedule) -> "PreTrainedTokenizerFast":
    """Load the tokenizer that a dataset holds for the arm, which already has its markers."""
    from numerologic_core.tokenization.tokenizer import load_tokenizer

    with tempfile.TemporaryDirectory() as folder:
        schedule.dataset.copy_tokenizer(schedule.arm, Path(folder))
        return load_tokenizer(folder)


def model_tokenizer(model: str | Architecture) -> "PreTrainedTokenizerFast":
    """Load the tokenizer of a model that has no dataset yet. A new model reads characters."""
    from numerologic_core.modeling.vocabulary import fit_tokenizer
    from numerologic_core.tokenization.tokenizer import load_tokenizer

    if isinstance(model, Architecture):
        return load_tokenizer(CHARACTERS)
    tokenizer = load_tokenizer(model)
    fit_tokenizer(tokenizer, load_config(model))
    return tokenizer


def _loss_record(loss: Loss | None, weight: float | None) -> dict[str, Any]:
    """Return what a run records of its number loss. That is a name, and never a path."""
    if loss is None:
        return {}
    record: dict[str, Any] = {"loss": loss.name}
    if weight not in (None, loss.weight):
        record["loss_weight"] = weight
    if loss.name not in LOSSES:
        record["loss_fingerprint"] = own.fingerprint(loss)
    return record


@dataclass(frozen=True)
class RunPlan:
    """A run whose inputs are checked."""

    output: Output
    schedule: Schedule
    info: ModelInfo
    scratch: Architecture | None
    tokenizer: "PreTrainedTokenizerFast"
    loss: Loss | None
    training: dict[str, Any]  # The manifest's record of the settings, but for the dtype.
    has_checkpoint: bool


def _refuse_edited_loss(run: Folder, training: dict[str, Any]) -> None:
    begun = folders.planned_settings(run)
    name, fingerprint = training.get("loss"), training.get("loss_fingerprint")
    if name == begun.get("loss") and fingerprint != begun.get("loss_fingerprint"):
        raise UsageError(
            f"The loss {name} has been edited: its weight or its costs are not those that {run} "
            f"was trained with. Restore the old code, or give {option('out')} a new folder."
        )


def plan_run(
    dataset: AnyPath,
    arm: str | Format,
    model: AnyPath | Architecture,
    out: AnyPath,
    settings: TrainSettings,
) -> RunPlan:
    """Check the inputs of a run and decide its plan, without loading weights or writing."""
    run = Folder.at(Folder.at(out).path)
    schedule = make_schedule(Dataset(dataset), arm, settings)
    scratch = None
    if isinstance(model, Architecture):
        scratch, info = model, check_model(model, settings, schedule.seq_len)
        tokenizer = dataset_tokenizer(schedule)
        optimisation = {"lr": settings.learning_rate, **model.model_dump()}
    else:
        revision = _begun_revision(run, locate(model))
        info = check_model(model, settings, schedule.seq_len, revision=revision)
        tokenizer = check_tokenizer(info.name, info.base_revision, schedule.dataset)
        optimisation = settings.optimisation()
    loss = load_loss(settings.loss)
    training = {
        "tokens": schedule.budget,
        "batch_tokens": schedule.batch_rows * schedule.seq_len,
        **optimisation,
        **_loss_record(loss, settings.loss_weight),
    }
    _refuse_edited_loss(run, training)
    plan = {
        "dataset": schedule.dataset.manifest.identity,
        "arm": schedule.arm,
        "model": info.identity,
        "seed": settings.seed,
        **training,
        "dtype": settings.dtype,
        "milestone_tokens": settings.milestone_tokens,
    }
    # Until a checkpoint is saved, a run that did not fit in memory may start over in less. After
    # that, the checkpoint decides whether another spelling of the dtype comes to the same.
    begun = any((run.path / CHECKPOINTS).glob("*"))
    output = Output(run, "run", plan, ("dtype",) if begun else ("dtype", "four_bit"))
    return RunPlan(output, schedule, info, scratch, tokenizer, loss, training, begun)
