"""The facts of a methods section, each read from one run's scores and put in a few words."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import PurePath
from typing import Any

from evaluation.rendering.cells import listed, plural
from evaluation.report.arms.names import setting_value
from evaluation.report.reading.scores import Scores
from numerologic_core.artifacts.provenance import (
    EXAMPLE_NUMBER,
    DataRecord,
    FormatRecord,
    SourceRecord,
    Stage,
)
from numerologic_core.formats import FORMATS
from numerologic_core.modeling.models import FROM_SCRATCH

NOT_RECORDED = "not recorded"
# A text, or a template followed by its values. Runs that share a template are told together, as in
# `rank 8 or 16`. None means that the fact does not apply, as LoRA's rank to a full fine-tune.
Phrase = str | tuple[Any, ...] | None
Fact = Callable[[Scores], Phrase]
_SHOWN_DIGITS = 12  # Of a commit or a checksum.


def model(run: Scores) -> Phrase:
    """Name the model that a run began from, or that was scored as it is. No path is shown."""
    if run.manifest is None:
        name, revision, weights = run.name, run.logged.revision, None
    else:
        scored = run.manifest.model
        name, revision, weights = scored.base_model, scored.base_revision, scored.base_identity
    if name == FROM_SCRATCH:
        return "a randomly initialised GPT"
    if revision:
        name = f"{name} (revision {revision[:_SHOWN_DIGITS]})"
    elif weights:
        name = f"{PurePath(name).name} (local files, checksum {weights[:_SHOWN_DIGITS]})"
    else:
        name = f"{_without_folders(name)} (revision {NOT_RECORDED})"
    if run.manifest and run.manifest.model.adapter:
        return f"the adapter {_without_folders(run.name)} on {name}"
    return name


def _without_folders(name: str) -> str:
    return PurePath(name).name if PurePath(name).is_absolute() else name


def _of_data(describe: Callable[[DataRecord], Phrase]) -> Fact:
    @wraps(describe)
    def fact(run: Scores) -> Phrase:
        return describe(run.provenance.data) if run.provenance.data else NOT_RECORDED

    return fact


def _source(source: SourceRecord, total_tokens: int) -> str:
    named = {"config": source.config, "split": source.split}
    named["revision"] = source.revision and source.revision[:_SHOWN_DIGITS]
    details = [f"{key} {value}" for key, value in named.items() if value]
    if source.counts and source.counts.tokens < total_tokens:
        details.insert(0, f"{source.counts.tokens / total_tokens:.1%} of the tokens")
    if source.max_epochs > 1:
        details.append(f"read up to {source.max_epochs} times")
    return f"{source.name} ({', '.join(details)})" if details else source.name


@_of_data
def sources(data: DataRecord) -> Phrase:
    """List the sources, with the shares that the dataset's first arm really holds."""
    total = sum(source.counts.tokens for source in data.sources if source.counts)
    return listed([_source(source, total) for source in data.sources])


@_of_data
def filters(data: DataRecord) -> Phrase:
    """Say which documents the density filters dropped, and what was too damaged to read."""
    dropped = []
    for source in data.sources:
        if source.min_numbers_per_kb and (counts := source.counts):
            which = f"documents of {source.name}" if len(data.sources) > 1 else "documents"
            dropped.append(
                f"{which} with fewer than {source.min_numbers_per_kb:g} numbers per 1,000 bytes "
                f"({counts.filtered:,} of {counts.read:,} read)"
            )
    if data.damaged:
        dropped.append(f"damaged files and lines ({data.damaged:,})")
    return f"dropped {listed(dropped)}" if dropped else None


@_of_data
def decontamination(data: DataRecord) -> Phrase:
    """Say which benchmarks were kept out of the text."""
    benchmarks = [
        f"{each.name} ({plural(each.questions - each.unsearched, 'question')} searched for, "
        f"{plural(each.hits, 'document')} found)"
        for each in data.benchmarks
    ]
    if not benchmarks:
        return None
    overlap = f"{data.shared_words} consecutive words"
    return f"dropped documents that shared {overlap} with a question of {' or '.join(benchmarks)}"


@_of_data
def packing(data: DataRecord) -> Phrase:
    """Say how the text was cut into rows, and what the arms had in common."""
    shared = "number of tokens" if data.match == "tokens" else "documents"
    return f"sequences of {data.seq_len:,} tokens, with the same {shared} in every format"


@_of_data
def held_out(data: DataRecord) -> Phrase:
    """Count the documents that were kept from training."""
    return f"{plural(data.validation_documents, 'document')} (data seed {data.seed})"


def _format(run: Scores) -> FormatRecord | None:
    assert run.manifest is not None
    built_in = FORMATS.get(run.manifest.model.format)
    return run.provenance.format or (FormatRecord.of(built_in) if built_in else None)


def number_format(run: Scores) -> Phrase:
    """Name a run's format, and say what it does."""
    assert run.manifest is not None
    name, record = run.manifest.model.format, _format(run)
    details = []
    if record and (summary := record.summary.rstrip(".")):
        details.append(summary if summary[1:2].isupper() else summary[0].lower() + summary[1:])
    if record and record.example != EXAMPLE_NUMBER:
        details.append(f"{EXAMPLE_NUMBER} became {record.example}")
    return f"{name} ({'; '.join(details)})" if details else name


def loss(run: Scores) -> Phrase:
    """Name what a run minimised."""
    if not (name := run.training.get("loss")):
        return "cross-entropy"
    optimizer = run.provenance.optimizer
    weight = run.training.get("loss_weight") or (optimizer and optimizer.loss_weight)
    return "cross-entropy plus the number loss {} (weight {})", name, weight or NOT_RECORDED


def _settings(run: Scores, template: str, *keys: str) -> Phrase:
    """Fill a template with some training settings, if the run records them all."""
    if not run.training.keys() >= set(keys):
        return NOT_RECORDED
    return template, *(setting_value(run.training[key]) for key in keys)


def method(run: Scores) -> Phrase:
    """Say which weights were trained. A run leaves out the settings that are at their default."""
    training = run.training
    if "layers" in training:
        template = "training from scratch ({} layers, {} heads, width {}, dropout {})"
        return _settings(run, template, "layers", "heads", "width", "dropout")
    if training.get("full_finetune"):
        return "full fine-tuning"
    if not training.keys() >= {"rank", "alpha"}:
        return NOT_RECORDED
    targets = training.get("lora_targets", "attention")
    layers = {"attention": "the attention projections", "all": "the decoder's linear layers"}
    return (
        "LoRA (rank {}, alpha {}, dropout {}) on {}",
        training["rank"],
        training["alpha"],
        training.get("lora_dropout", 0),
        layers.get(targets, targets) if isinstance(targets, str) else listed(targets),
    )


def trained_parameters(run: Scores) -> Phrase:
    """Count the weights that the optimiser updated."""
    optimizer = run.provenance.optimizer
    return f"{optimizer.trained_parameters:,}" if optimizer else NOT_RECORDED


def tokens(run: Scores) -> Phrase:
    """Say how long a run was trained."""
    assert run.manifest is not None
    template, values = "{} tokens", [f"{run.tokens:,}"]
    if steps := run.manifest.model.steps:
        template += " in {} steps" if steps > 1 else " in {} step"
        values.append(f"{steps:,}")
    if (data := run.provenance.data) and run.tokens > data.tokens:
        template += " ({} epochs)"
        values.append(f"{round(run.tokens / data.tokens, 2):g}")
    return template + ("" if run.final else ", a checkpoint before the run's end"), *values


def batch(run: Scores) -> Phrase:
    """Give the size of a step."""
    size = run.training.get("batch_tokens")
    return ("{} tokens per step", f"{size:,}") if size else NOT_RECORDED


def rate(run: Scores) -> Phrase:
    """Give the peak learning rate of LoRA, or of the weights themselves."""
    return _settings(run, "{}", "lr")


def marker_rate(run: Scores) -> Phrase:
    """Give the peak rate of the embeddings that a format adds, unless it is known to add none."""
    record = _format(run)
    if "marker_lr" not in run.training or (record and not record.markers):
        return None
    return _settings(run, "{}", "marker_lr")


def embedding_rate(run: Scores) -> Phrase:
    """Give the peak rate of the other embeddings, where they were trained beside a LoRA."""
    return _settings(run, "{}", "embedding_lr") if "embedding_lr" in run.training else None


def optimizer(run: Scores) -> Phrase:
    """Describe the optimiser."""
    if not (record := run.provenance.optimizer):
        return NOT_RECORDED
    return (
        f"{record.name} (betas {record.betas[0]:g} and {record.betas[1]:g}, weight decay "
        f"{record.weight_decay:g}, gradient norm clipped at {record.max_grad_norm:g})"
    )


def schedule(run: Scores) -> Phrase:
    """Describe how the learning rates changed."""
    if not (record := run.provenance.optimizer):
        return NOT_RECORDED
    template = "a linear warm-up over {} followed by a cosine decay to {} of the peak"
    return template, plural(record.warmup_steps, "step"), f"{record.final_rate:.0%}"


def _precision(dtype: str | None, *, four_bit: bool) -> Phrase:
    if not dtype:
        return NOT_RECORDED
    return f"{dtype} with the base weights in 4-bit NF4" if four_bit else dtype


def training_precision(run: Scores) -> Phrase:
    """Give the precision of training. What is trained is always held in float32."""
    dtype = run.training.get("dtype")
    if dtype not in (None, "float32"):
        dtype = f"{dtype} mixed precision"
    return _precision(dtype, four_bit=bool(run.training.get("four_bit")))


def scoring_precision(run: Scores) -> Phrase:
    """Give the precision in which a model was scored."""
    dtype = run.manifest.dtype if run.manifest else run.logged.dtype or ""
    return _precision(dtype.removesuffix("-nf4"), four_bit=dtype.endswith("-nf4"))


def hardware(stage: Stage) -> Fact:
    """Return the fact of what each job of a stage ran on."""

    def fact(run: Scores) -> Phrase:
        used = run.provenance.hardware.get(stage, [])
        names = [f"{each.count} × {each.name}" if each.count > 1 else each.name for each in used]
        return " and then ".join(names) or NOT_RECORDED

    return fact


def versions_of(run: Scores, stage: Stage) -> Mapping[str, str]:
    """Return the versions of the libraries with which one stage ran, if they are recorded."""
    if stage != "evaluate":
        return run.provenance.versions.get(stage, {})
    return run.manifest.versions if run.manifest else run.logged.versions


def software(versions: Iterable[tuple[str, str]]) -> str:
    """List libraries with their versions. One that was used in several has them all."""
    by_name: dict[str, dict[str, None]] = {}
    for name, version in versions:
        by_name.setdefault(name, {})[version] = None
    by_name.pop("matplotlib", None)  # It decides no figure.
    texts = [f"{name} {' or '.join(each)}" for name, each in by_name.items()]
    return listed(texts) if texts else NOT_RECORDED


def libraries(stage: Stage) -> Fact:
    """Return the fact of the libraries with which a stage ran."""
    return lambda run: software(versions_of(run, stage).items())
