"""Finding a model and saying what it is, without loading its weights.

A model is a Hub name, a model folder, another tool's peft adapter, a run, a milestone or an export.
The last three carry their format and the others are plain, so no caller ever chooses one.
"""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, Field

from numerologic_core import hub
from numerologic_core.artifacts.checksums import ADAPTER_CONFIG, BASE_PATH, weights_sha256
from numerologic_core.artifacts.provenance import Provenance
from numerologic_core.artifacts.run import CONFIG_KEY, RunManifest, check_trained
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError
from numerologic_core.formats import FORMATS, stored_format
from numerologic_core.modeling.foreign import ForeignAdapter, lost_manifest
from numerologic_core.processes import ProcessGroup

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerFast

FROM_SCRATCH = "from scratch"  # Stands for the base model of one trained from scratch.
# What configs call the window. transformers itself maps `n_positions` and the like to the first.
_CONTEXT_KEYS = (
    "max_position_embeddings",
    "max_seq_len",
    "max_target_positions",
    "seq_length",
    "n_positions",
    "n_ctx",
)
_ASSUMED_CONTEXT = 2048  # For a model that has none, such as BLOOM. lm-eval assumes the same.


class Scored(BaseModel):
    """What a folder records of the model that it scored, and so its role in a report."""

    name: str
    base_model: str
    base_revision: str | None = None
    base_identity: str | None = None  # Of its weights, wherever they lie.
    format: str = "plain"
    trained: bool = False  # False for a base model; the fields below are then unset.
    seed: int | None = None
    steps: int = 0
    tokens: int = 0  # Trained on so far.
    nominal_tokens: int | None = None  # The milestone or budget, which all arms share.
    final: bool = True  # False for a milestone before the end of its run.
    dataset: str | None = None  # `DatasetManifest.identity`.
    training: dict[str, Any] = {}  # The settings that two fair arms share.
    # True for a peft adapter that another tool trained. It does not count as `trained`.
    adapter: bool = Field(default=False, exclude_if=lambda adapter: not adapter)


class ModelInfo(Scored):
    """What is known of a model without loading its weights. A folder stores the `Scored` part."""

    base_identity: str  # The `identity` of the base model.
    identity: str  # Changes with the weights, but not when their folder moves.
    context: int
    provenance: Provenance = Provenance()  # Empty for a model that was not trained here.

    @classmethod
    def of_base(cls, name: str, revision: str | None, identity: str, context: int) -> Self:
        """Describe a model that is its own base."""
        base: dict[str, Any] = {"base_model": name, "base_revision": revision}
        return cls(name=name, identity=identity, base_identity=identity, context=context, **base)


def locate(name_or_path: AnyPath) -> str:
    """Return a local folder as an absolute path, and a Hub name as it is."""
    name = os.fspath(name_or_path)
    if not name.strip():
        raise UsageError("The model's name is empty. Give a Hub name or a folder.")
    path = Folder.at(name).path
    if path.is_file():
        raise UsageError(f"{name} is a file. Give the folder that holds the model.")
    return str(path) if path.is_dir() or isinstance(name_or_path, os.PathLike) else name


def load_config(name: str, revision: str | None = None) -> "PreTrainedConfig":
    """Load a config, and refuse one that is not a causal language model's."""
    from transformers import AutoConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    if os.path.isdir(name) and not Path(name, "config.json").exists():
        raise UsageError(f"{name} has no config.json. Give a model, a run or an export.")
    with hub.loading("model", name):
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    masked = any(kind.endswith("ForMaskedLM") for kind in config.architectures or ())
    if masked or config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise UsageError(
            f"{name} is a {config.model_type} model, which does not predict the next token. "
            "Give a causal language model."
        )
    return config


def context_of(config: "PreTrainedConfig") -> int:
    """Return the most tokens that a model reads at once, and say so if that is only assumed."""
    text = config.get_text_config()
    for key in _CONTEXT_KEYS:
        if (context := int(getattr(text, key, None) or 0)) > 0:
            return context
    return _assume_context(config.name_or_path)


@cache  # So that it is said once for each model.
def _assume_context(name: str) -> int:
    ProcessGroup.launched().note(
        f"{name} does not state how many tokens it reads at once, so {_ASSUMED_CONTEXT:,} is "
        f"assumed. For another window, set {_CONTEXT_KEYS[0]} in its config.json."
    )
    return _ASSUMED_CONTEXT


def _info_of(name: str, run: RunManifest, weights: str) -> ModelInfo:
    stored_format(run.format, run.format_fingerprint, name)
    made = run.provenance or Provenance()
    return ModelInfo(
        name=name,
        identity=hashlib.sha256(f"{run.base_identity} {run.format} {weights}".encode()).hexdigest(),
        trained=True,
        **run.model_dump(include=ModelInfo.model_fields.keys() - {"provenance"}),
        provenance=made.model_copy(update={"versions": made.versions | {"train": run.versions}}),
        nominal_tokens=run.training.get("tokens") if run.final else run.milestone,
    )


def describe(name_or_path: AnyPath, *, revision: str | None = None) -> ModelInfo:
    """Check that a model is there, and say what it is. No weights are loaded."""
    name = locate(name_or_path)
    if os.path.isdir(name) and (run := check_trained(Folder.at(name))):
        return _info_of(name, run, run.weights_sha256)
    if adapter := ForeignAdapter.find(name, revision):
        return _describe_foreign(adapter)
    return _describe_whole(name, revision)


def _describe_whole(name: str, revision: str | None) -> ModelInfo:
    """Describe a model that has all of its weights."""
    local = os.path.isdir(name)
    config = load_config(name, revision)
    revision = None if local else revision or _hub_revision(name)
    identity = weights_sha256(Path(name)) if local else f"{name}@{revision}"
    if exported := getattr(config, CONFIG_KEY, None):
        return _info_of(name, RunManifest.model_validate(exported), identity)
    return ModelInfo.of_base(name, revision, identity, context_of(config))


def _describe_foreign(adapter: ForeignAdapter) -> ModelInfo:
    """Describe an adapter that another tool trained as a model in the plain format."""
    try:
        name, revision = locate(adapter.base), adapter.config.get("revision")
        is_ours = os.path.isdir(name) and check_trained(Folder.at(name))
        if is_ours or ForeignAdapter.find(name, revision):
            raise UsageError(f"{name} is itself an adapter or a run.")
        base = _describe_whole(name, revision)
        if base.trained:
            raise UsageError(
                f"{name} was trained here, and the adapter's number format is unknown."
            )
    except UsageError as error:
        raise UsageError(
            f"Cannot use the base model of the adapter {adapter.name}, which {BASE_PATH} in its "
            f"{ADAPTER_CONFIG} names. {error}"
        ) from error
    tokenizer = foreign_tokenizer(adapter, base)
    # Our runs train the rows of their markers one by one, and a user's markers are not known here.
    added = {id for id, token in tokenizer.added_tokens_decoder.items() if not token.special}
    if format_of_markers(tokenizer) or any(
        id in added or id >= len(tokenizer) for id in adapter.trained_ids()
    ):
        raise lost_manifest(adapter.name)
    identity = adapter.identity(base.identity)
    _note_foreign(adapter.name, base.name)
    return base.model_copy(update={"name": adapter.name, "identity": identity, "adapter": True})


def foreign_tokenizer(adapter: ForeignAdapter, info: ModelInfo) -> "PreTrainedTokenizerFast":
    """Load the adapter's own tokenizer if it has one, and otherwise its base model's."""
    from numerologic_core.tokenization.tokenizer import load_tokenizer

    if adapter.has_tokenizer():
        return load_tokenizer(adapter.name, revision=adapter.revision)
    return load_tokenizer(info.base_model, revision=info.base_revision)


def format_of_markers(tokenizer: "PreTrainedTokenizerFast") -> str | None:
    """Return the name of a built-in format whose markers have been added to a tokenizer."""
    added = tokenizer.get_added_vocab()
    for format in FORMATS.values():
        if format.markers and all(marker.text in added for marker in format.markers):
            return format.name
    return None


@cache  # So that it is said once for each adapter.
def _note_foreign(name: str, base: str) -> None:
    ProcessGroup.launched().note(
        f"{name} is a peft adapter of {base} that was not trained here, so it is given numbers in "
        "the plain format."
    )


def _hub_revision(name: str) -> str:
    """Return the commit that the config came from, which names its folder in the Hub's cache."""
    from huggingface_hub import hf_hub_download

    with hub.loading("model", name):
        return Path(hf_hub_download(name, "config.json")).parent.name
