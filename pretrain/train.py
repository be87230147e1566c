"""Training on one arm, by LoRA, in full or from scratch: dataset in, run out."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import RunManifest
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.formats import Format, fingerprint_of
from numerologic_core.options import option
from numerologic_core.processes import ProcessGroup
from pretrain.plan import RunPlan, plan_run
from pretrain.repair import RunRepair, needs_repair, or_repair
from pretrain.schedule import check_shards
from pretrain.settings import Architecture, TrainSettings

if TYPE_CHECKING:
    from numerologic_core.modeling.devices import Placement


_LIBRARIES = ("torch", "transformers", "peft", "accelerate", "tokenizers")


def check_run(
    dataset: AnyPath,
    arm: str | Format,
    model: AnyPath | Architecture,
    out: AnyPath,
    settings: TrainSettings,
) -> None:
    """Refuse, as `train` would, a folder that was begun with other settings. Nothing is written.

    If `out` does not exist there is nothing to check, and the dataset need not exist either.
    """
    if Folder.at(out).path.exists():
        plan_run(dataset, arm, model, out, settings).output.is_finished()


def train(
    dataset: AnyPath,
    arm: str | Format,
    model: AnyPath | Architecture,
    out: AnyPath,
    settings: TrainSettings | None = None,
) -> RunManifest:
    """Train an adapter or a whole model on one arm, or continue or skip the run that is there."""
    settings = settings or TrainSettings()
    plan = plan_run(dataset, arm, model, out, settings)
    run, schedule = plan.output.folder, plan.schedule
    output, group = or_repair(plan.output, schedule), ProcessGroup.launched()
    if output.is_finished():
        group.note(f"{run} is already trained.")
        return RunManifest.read(run)
    check_shards(schedule)

    from numerologic_core.modeling.devices import choose_placement
    from pretrain.model.sharding import uses_fsdp

    dtype = output.repair.dtype if isinstance(output.repair, RunRepair) else None
    placement = choose_placement(
        settings.device, dtype or settings.dtype, four_bit=settings.four_bit
    )
    processes = f", {group.size} processes" if group.size > 1 else ""
    sharded = " with FSDP" if uses_fsdp(settings, group) else ""
    group.note(f"Training on {placement}{processes}{sharded}.")
    if moot := settings.without_effect():
        group.note(f"Without effect in this run: {', '.join(map(option, moot))}.")
    with placement.in_use(_memory_remedy(settings, placement, plan)):
        group.connect(placement.device)
        _train(output, plan, settings, placement, group)
    if plan.has_checkpoint and not output.repair and needs_repair(run, schedule):
        return train(dataset, arm, model, out, settings)  # For a milestone from before the stop.
    return RunManifest.read(run)


def _memory_remedy(settings: TrainSettings, placement: "Placement", plan: RunPlan) -> str:
    """List the settings that would save memory and are not in use yet."""
    anytime, from_the_start, schedule = [], [], plan.schedule
    has_frozen_base = not (settings.full_finetune or plan.scratch)
    can_shrink_base = has_frozen_base and not (settings.fsdp or settings.four_bit)
    if not settings.gradient_checkpointing:
        anytime.append(option("gradient_checkpointing", True))
    if settings.micro_batch_tokens >= 2 * schedule.seq_len:
        anytime.append(option("micro_batch_tokens", schedule.seq_len))
    if ProcessGroup.launched().size > 1 and can_shrink_base:
        anytime.append(option("fsdp", True))
    if can_shrink_base:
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
    plan: RunPlan,
    settings: TrainSettings,
    placement: "Placement",
    group: ProcessGroup,
) -> None:
    from numerologic_core.tokenization.tokenizer import add_markers, make_codec
    from pretrain.checkpoints import Saver
    from pretrain.losses.term import NumberTerm
    from pretrain.model.preparing import prepare_model
    from pretrain.objective import Objective
    from pretrain.provenance import provenance_of
    from pretrain.session import Session

    info, schedule, tokenizer = plan.info, plan.schedule, plan.tokenizer
    format = schedule.dataset.format(schedule.arm)
    add_markers(tokenizer, format)
    codec = make_codec(tokenizer, format)
    term = NumberTerm(plan.loss, settings.loss_weight, codec, tokenizer) if plan.loss else None
    if term:
        term.note_reach(schedule.dataset, schedule.arm)
    # Before the folder is made, so that weights that will not load leave nothing behind.
    base = plan.scratch or info
    model, optimizer = prepare_model(base, codec, tokenizer, settings, placement, group)
    saver, objective = Saver(output, model, tokenizer), Objective(model, placement, term)
    manifest = RunManifest(
        versions=folders.versions(*_LIBRARIES),
        base_model=info.name,
        base_revision=info.base_revision,
        base_identity=info.identity,
        context=info.context,
        format=format.name,
        format_fingerprint=fingerprint_of(format.name),
        dataset=output.plan["dataset"],
        seed=settings.seed,
        training={**plan.training, "dtype": placement.dtype_name},
        steps=0,
        tokens=0,
        final=False,
        weights_sha256="",
        metrics={},
        provenance=provenance_of(schedule, objective, optimizer),
    )
    with ExitStack() as stack:
        group.wait()  # No process may still be inspecting the folder when the main one takes it.
        finished = group.is_main_process and stack.enter_context(output.claim())
        if not group.any_rank(finished):
            Session(saver, objective, optimizer, codec, schedule, settings, group, manifest).train()
    group.wait()  # A repair ends only when the main process lets the folder go.
