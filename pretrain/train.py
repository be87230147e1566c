"""Training on one arm, by LoRA or from scratch: dataset in, run out."""

import json
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import CHECKPOINTS, RunManifest
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError, missing_extra
from numerologic_core.formats import Format, fingerprint
from numerologic_core.modeling.models import FROM_SCRATCH, ModelInfo, describe, load_config, locate
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup
from pretrain.repair import RunRepair, needs_repair, or_repair
from pretrain.schedule import Schedule, batch_rows, check_shards, make_schedule
from pretrain.settings import Architecture, TrainSettings

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

    from numerologic_core.modeling.devices import Placement

_LIBRARIES = ("torch", "transformers", "peft", "accelerate", "tokenizers")


def check_settings(name: str, context: int, settings: TrainSettings, seq_len: int) -> None:
    """Refuse rows that the model cannot read, and options whose library is missing."""
    if seq_len > context:
        raise UsageError(
            f"{name} reads at most {context:,} tokens at once, and the rows have {seq_len:,}. "
            f"Build the dataset with {option('seq_len', context, stage='build')}."
        )
    batch_rows(settings, seq_len, 1)
    if settings.four_bit and not find_spec("bitsandbytes"):
        raise missing_extra(option("four_bit", stage="train"), "bitsandbytes", "gpu")
    for library in settings.report_to:
        if not find_spec(library):
            raise missing_extra(option("report_to", stage="train"), library, library)


def check_model(
    model: AnyPath, settings: TrainSettings, seq_len: int, *, revision: str | None = None
) -> ModelInfo:
    """Make sure that `model` can be trained on rows of `seq_len`, without loading its weights."""
    info = describe(model, revision=revision)
    if info.trained:
        raise UsageError(
            f"{info.name} is already trained on the {info.format} format. "
            f"Give a base model, such as its own, {info.base_model}."
        )
    check_settings(info.name, info.context, settings, seq_len)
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
    plan = folders.read_record(run, folders.PLAN) or {}
    name, _, revision = str(plan.get("settings", {}).get("model")).rpartition("@")
    return revision if name == model else None


def dataset_tokenizer(schedule: Schedule) -> "PreTrainedTokenizerFast":
    """Load the tokenizer that a dataset holds for the arm, which already has its markers."""
    from numerologic_core.tokenization.tokenizer import load_tokenizer

    with tempfile.TemporaryDirectory() as folder:
        schedule.dataset.copy_tokenizer(schedule.arm, Path(folder))
        return load_tokenizer(folder)


def _training(
    schedule: Schedule, settings: TrainSettings, scratch: Architecture | None
) -> dict[str, Any]:
    """Return the settings that two arms of a fair comparison share."""
    return {
        "tokens": schedule.budget,
        "batch_tokens": schedule.batch_rows * schedule.seq_len,
        **({"lr": settings.lr, **scratch.model_dump()} if scratch else settings.optimisation()),
    }


def train(
    dataset: AnyPath,
    arm: str | Format,
    model: AnyPath | Architecture,
    out: AnyPath,
    settings: TrainSettings | None = None,
) -> RunManifest:
    """Train a LoRA adapter or a new model on one arm, or continue or skip the run that is there."""
    settings = settings or TrainSettings()
    run = Folder.at(Folder.at(out).path)
    schedule = make_schedule(Dataset(dataset), arm, settings)
    scratch = None
    if isinstance(model, Architecture):
        check_settings("The model", model.context, settings, schedule.seq_len)
        scratch, identity = model, json.dumps(model.model_dump())
        info = ModelInfo.of_base(FROM_SCRATCH, None, identity, model.context)
        tokenizer = dataset_tokenizer(schedule)
    else:
        revision = _begun_revision(run, locate(model))
        info = check_model(model, settings, schedule.seq_len, revision=revision)
        tokenizer = check_tokenizer(info.name, info.base_revision, schedule.dataset)
    plan = {
        "dataset": schedule.dataset.manifest.identity,
        "arm": schedule.arm,
        "model": info.identity,
        "seed": settings.seed,
        **_training(schedule, settings, scratch),
        "dtype": settings.dtype,
        "milestone_tokens": settings.milestone_tokens,
    }
    # Until a checkpoint is saved, a run that did not fit in memory may start over in less. After
    # that, the checkpoint decides whether another spelling of the dtype comes to the same.
    begun = any((run.path / CHECKPOINTS).glob("*"))
    output = Output(run, "run", plan, ("dtype",) if begun else ("dtype", "four_bit"))
    output, group = or_repair(output, schedule), ProcessGroup.launched()
    if output.is_finished():
        group.note(f"{run} is already trained.")
        return RunManifest.read(run)
    check_shards(schedule)

    from numerologic_core.modeling.devices import choose_placement
    from pretrain.sharding import uses_fsdp

    dtype = output.repair.dtype if isinstance(output.repair, RunRepair) else None
    placement = choose_placement(
        settings.device, dtype or settings.dtype, four_bit=settings.four_bit
    )
    processes = f", {group.size} processes" if group.size > 1 else ""
    sharded = " with FSDP" if uses_fsdp(settings, group) else ""
    group.note(f"Training on {placement}{processes}{sharded}.")
    with placement.in_use(_memory_remedy(settings, placement, schedule, bool(scratch))):
        group.connect(placement.device)
        _train(output, info, scratch, tokenizer, schedule, settings, placement, group)
    if begun and not output.repair and needs_repair(run, schedule):
        return train(dataset, arm, model, out, settings)  # For a milestone from before the stop.
    return RunManifest.read(run)


def _memory_remedy(
    settings: TrainSettings, placement: "Placement", schedule: Schedule, scratch: bool
) -> str:
    """List the settings that would save memory and are not in use yet."""
    anytime, from_the_start = [], []
    if not settings.gradient_checkpointing:
        anytime.append(option("gradient_checkpointing", True))
    if settings.micro_batch_tokens >= 2 * schedule.seq_len:
        anytime.append(option("micro_batch_tokens", schedule.seq_len))
    if ProcessGroup.launched().size > 1 and not (settings.fsdp or settings.four_bit or scratch):
        anytime.append(option("fsdp", True))
    if not (settings.four_bit or settings.fsdp or scratch):
        from_the_start.append(option("four_bit", True))
    if placement.dtype_name == "float32":
        from_the_start.append(option("dtype", "bfloat16"))
    remedies = [f"Try again with {' or '.join(anytime)}."] if anytime else []
    if from_the_start:
        remedies.append(
            f"{' or '.join(from_the_start)} saves more, and needs a new folder only if this run "
            "already has a checkpoint."
        )
    return " ".join(remedies) or "Use a GPU with more memory, or a dataset of shorter rows."


def _train(
    output: Output,
    info: ModelInfo,
    scratch: Architecture | None,
    tokenizer: "PreTrainedTokenizerFast",
    schedule: Schedule,
    settings: TrainSettings,
    placement: "Placement",
    group: ProcessGroup,
) -> None:
    from numerologic_core.tokenization.tokenizer import add_markers, make_codec
    from pretrain.adapter import make_optimizer, prepare_model
    from pretrain.checkpoints import Saver
    from pretrain.objective import Objective
    from pretrain.scratch import make_gpt
    from pretrain.session import Session

    format = schedule.dataset.format(schedule.arm)
    add_markers(tokenizer, format)
    codec = make_codec(tokenizer, format)
    # Before the folder is made, so that weights that will not load leave nothing behind.
    model: PreTrainedModel | PeftModel
    if scratch:
        model, optimizer = make_gpt(scratch, codec, tokenizer, settings, placement)
    else:
        model = prepare_model(info, codec, tokenizer, settings, placement, group)
        optimizer = make_optimizer(model, codec, settings)
    manifest = RunManifest(
        versions=folders.versions(*_LIBRARIES),
        base_model=info.name,
        base_revision=info.base_revision,
        base_identity=info.identity,
        context=info.context,
        format=format.name,
        format_fingerprint=fingerprint(format),
        dataset=output.plan["dataset"],
        seed=settings.seed,
        training={**_training(schedule, settings, scratch), "dtype": placement.dtype_name},
        steps=0,
        tokens=0,
        final=False,
        weights_sha256="",
        metrics={},
    )
    saver, objective = Saver(output, model, tokenizer), Objective(model, placement)
    with ExitStack() as stack:
        group.wait()  # No process may still be inspecting the folder when the main one takes it.
        finished = group.is_main_process and stack.enter_context(output.claim())
        if not group.any_rank(finished):
            Session(saver, objective, optimizer, codec, schedule, settings, group, manifest).train()
    group.wait()  # A repair ends only when the main process lets the folder go.
