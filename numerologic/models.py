"""Describing and loading a model together with its number format.

A model is a Hub name, a model folder, a run, a milestone or an export. The last three carry their
format, so no caller ever chooses one.
"""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from numerologic import hub
from numerologic.codec import Codec
from numerologic.errors import UsageError, unknown
from numerologic.folders import MANIFEST, PLAN, read_record
from numerologic.formats import FORMATS, get_format
from numerologic.run import CONFIG_KEY, RunManifest
from numerologic.storage import Folder, is_url

if TYPE_CHECKING:
    import torch

ADAPTER_CONFIG = "adapter_config.json"
CHARACTERS = "characters"  # Names the built-in tokenizer of models trained from scratch.
FROM_SCRATCH = "from scratch"  # Stands for their base model.
DTYPES = ("float32", "bfloat16", "float16")
_ASSUMED_CONTEXT = 2048  # For the few architectures whose config states none.


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a model without loading its weights."""

    name: str
    base_model: str
    base_revision: str | None
    identity: str  # Changes with the weights, but not when their folder moves.
    context: int
    base_identity: str  # The `identity` of the untouched model.
    format: str = "plain"
    trained: bool = False
    seed: int | None = None
    steps: int = 0
    tokens: int = 0
    nominal_tokens: int | None = None  # The milestone or budget, which all arms share.
    final: bool = True
    dataset: str | None = None
    training: dict[str, Any] = field(default_factory=dict)


class Loaded(NamedTuple):
    model: Any
    tokenizer: Any
    codec: Codec
    info: ModelInfo


def locate(name_or_path: str | Path) -> str:
    """A local folder as an absolute path, and a Hub name as it is."""
    name = os.fspath(name_or_path)
    if not name.strip():
        raise UsageError("The model's name is empty. Give a Hub name or a folder.")
    if is_url(name):
        raise UsageError(f"{name} must be a local folder. Copy it to this machine.")
    path = Folder.at(name).path
    if path.is_file():
        raise UsageError(f"{name} is a file. Give the folder that holds the model.")
    return str(path) if path.is_dir() or isinstance(name_or_path, Path) else name


@cache
def _file_sha256(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def weights_sha256(folder: Path) -> str:
    """A checksum of the weights directly in a folder."""
    files: Iterable[Path] = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin"))
    sums = [_file_sha256(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    if not sums:
        raise UsageError(f"{folder} holds no weights (*.safetensors). Copy the whole model there.")
    return hashlib.sha256("".join(sums).encode()).hexdigest()


def load_config(name: str, revision: str | None = None) -> Any:
    """The config of a causal language model."""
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


def context_of(config: Any) -> int:
    """The most tokens that a model reads at once."""
    text = config.get_text_config()
    return int(getattr(text, "max_position_embeddings", None) or _ASSUMED_CONTEXT)


def _info_of(name: str, run: RunManifest, weights: str) -> ModelInfo:
    get_format(run.format)
    shared = {"base_model", "base_revision", "context", "format", "seed", "tokens", "final"}
    return ModelInfo(
        name=name,
        identity=hashlib.sha256(f"{run.base_identity} {run.format} {weights}".encode()).hexdigest(),
        trained=True,
        **run.model_dump(include=shared | {"steps", "dataset", "training", "base_identity"}),
        nominal_tokens=run.training.get("tokens") if run.final else run.milestone,
    )


def describe(name_or_path: str | Path, *, revision: str | None = None) -> ModelInfo:
    """Check that a model is there, and say what it is. No weights are loaded."""
    name = locate(name_or_path)
    local = os.path.isdir(name)
    if local:
        folder = Folder.at(name)
        record = read_record(folder, MANIFEST) or read_record(folder, PLAN)
        if record and (record["kind"] != "export" or not folder.exists(MANIFEST)):
            run = RunManifest.read(folder)
            if weights_sha256(folder.path) != run.weights_sha256:
                raise UsageError(f"The weights in {name} are damaged: their checksum differs.")
            return _info_of(name, run, run.weights_sha256)
        if folder.exists(ADAPTER_CONFIG):
            raise UsageError(
                f"{name} is an adapter without our {MANIFEST}, so its number format is unknown. "
                "Give the whole run folder, or a merged model."
            )
    config = load_config(name, revision)
    revision = None if local else revision or _hub_revision(name)
    identity = weights_sha256(Path(name)) if local else f"{name}@{revision}"
    if exported := getattr(config, CONFIG_KEY, None):
        return _info_of(name, RunManifest.model_validate(exported), identity)
    return ModelInfo(name, name, revision, identity, context_of(config), identity)


def _hub_revision(name: str) -> str:
    """The commit that the config came from, which names its folder in the Hub's cache."""
    from huggingface_hub import hf_hub_download

    with hub.loading("model", name):
        return Path(hf_hub_download(name, "config.json")).parent.name


def has_bfloat16(device: "torch.device") -> bool:
    """Whether the device computes in bfloat16 natively. A CPU counts as not doing so."""
    import torch

    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def load_weights(name: str, revision: str | None, dtype: "torch.dtype", **options: Any) -> Any:
    """`AutoModelForCausalLM`, refusing a checkpoint that would leave some weights random."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    with hub.loading("model", name):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    model, found = loaded
    if found["missing_keys"]:
        raise UsageError(
            f"{name} lacks the weights {min(found['missing_keys'])}. "
            "Give a whole causal language model."
        )
    return model


def grow_vocabulary(model: Any, size: int) -> None:
    """Make room for `size` ids. A padded table already has it, and must not shrink."""
    if size > model.get_input_embeddings().weight.shape[0]:
        model.resize_token_embeddings(size, mean_resizing=False)


def _merge(run: Path, vocabulary: int, dtype: "torch.dtype", *, apart: bool) -> Any:
    from peft import PeftModel

    from numerologic.precision import keep_lora_apart

    manifest = RunManifest.read(Folder.at(run))
    with hub.loading("adapter", str(run)):
        base = json.loads((run / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
    if manifest.base_revision is None and not (
        os.path.isdir(base) and weights_sha256(Path(base)) == manifest.base_identity
    ):
        raise UsageError(
            f"The model that {run} was trained from is no longer at {base}. Put it back, or "
            f"set base_model_name_or_path in the run's {ADAPTER_CONFIG} to where it is now."
        )
    model = load_weights(base, manifest.base_revision, dtype)
    grow_vocabulary(model, vocabulary)
    with hub.loading("adapter", str(run)), warnings.catch_warnings():
        # peft loads GPT-2's fully trained, tied table as two equal ones, and warns of it twice.
        warnings.filterwarnings("ignore", ".*(ensure_weight_tying|no longer tied)")
        adapted = PeftModel.from_pretrained(model, run, torch_device="cpu")
        if apart:
            keep_lora_apart(adapted)
        return adapted.merge_and_unload()


def load_model(
    name_or_path: str | Path,
    *,
    device: "str | torch.device | None" = None,
    dtype: "str | torch.dtype | None" = None,
    for_saving: bool = False,
) -> Loaded:
    """A model in eval mode, with its adapter merged, and the codec of its format.

    By default it goes to a GPU where there is one, in bfloat16 if that has it; else float32.
    In 16 bits, LoRA and the logits stay in float32, unless the weights are `for_saving`.
    """
    import torch

    from numerologic.precision import widen_logits
    from numerologic.tokenizer import load_tokenizer, make_codec

    if dtype == "auto":
        dtype = None
    if isinstance(dtype, str) and dtype not in DTYPES:
        raise unknown("dtype", dtype, ["auto", *DTYPES])
    info = describe(name_or_path)
    place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    dtype = dtype or ("bfloat16" if has_bfloat16(place) else "float32")
    precision = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    revision = None if info.trained else info.base_revision
    tokenizer = load_tokenizer(info.name, revision=revision)
    if not info.trained:
        _refuse_stray_markers(info.name, tokenizer)
    codec = make_codec(tokenizer, get_format(info.format))
    narrow = precision != torch.float32 and not for_saving
    if Path(info.name, ADAPTER_CONFIG).exists():
        model = _merge(Path(info.name), len(tokenizer), precision, apart=narrow)
    else:
        model = load_weights(info.name, revision, precision)
    if narrow:
        widen_logits(model)
    return Loaded(model.to(place).eval().requires_grad_(False), tokenizer, codec, info)


def _refuse_stray_markers(name: str, tokenizer: Any) -> None:
    """A model merged by other tools has our markers and no record of them; it is not plain."""
    added = tokenizer.get_added_vocab()
    for format in FORMATS.values():
        if format.markers and all(marker.text in added for marker in format.markers):
            raise UsageError(
                f"{name} has the markers of the {format.name} format, but no record of its "
                "training. Give its run folder, or what `numerologic export` makes of that."
            )
