"""Finding a peft adapter that another tool trained, and refusing one that would be misread.

Only an adapter's config, card, tokenizer and weights are ever fetched, and never any code.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from numerologic_core import hub
from numerologic_core.artifacts.checksums import ADAPTER_CONFIG, BASE_PATH, record_file
from numerologic_core.artifacts.folders import CARD, MANIFEST, PLAN, read_record
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # peft takes the first that it finds.
_TOKENIZERS = ("tokenizer.json", "tokenizer.model", "vocab.json")
_FORMAT_TAG = b"number-format-"  # The card of each of our runs has it.
# These work inside the layers that they replace. Others also need peft's own forward pass.
_KINDS = ("LORA", "IA3", "LOHA", "LOKR")
# With another start, such as PiSSA's, an adapter was trained on base weights that had been changed.
_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_UNSUPPORTED = ("alora_invocation_tokens", "arrow_config", "layer_replication", "megatron_config")
_MERGE = "Merge it into its base model with peft, and give that model."


@dataclass(frozen=True)
class ForeignAdapter:
    """An adapter without our manifest, in a local folder or at one commit on the Hub."""

    name: str
    revision: str | None  # None for a local folder.
    folder: Path  # For one on the Hub, its folder in the cache.
    config: dict[str, Any]

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "ForeignAdapter | None":
        """Return the adapter of this name, or None if the name is not an adapter's."""
        file = None
        # A whole model may still load from the cache, and if not, its loader names the cause.
        with suppress(UsageError), hub.loading("model", name):
            file = _fetch(name, ADAPTER_CONFIG, revision)
        if file is None:
            return None
        with hub.loading("adapter", name):
            config = json.loads(file.read_bytes())
            if not isinstance(config, dict):
                raise ValueError(f"{ADAPTER_CONFIG} is not a JSON object.")
            commit = None if os.path.isdir(name) else file.parent.name
            adapter = cls(name, commit, file.parent, config)
            adapter._refuse_our_own()
            adapter._refuse_unsupported()
        return adapter

    @property
    def base(self) -> str:
        """The name or the path of the base model, as the adapter's config gives it."""
        base = self.config.get(BASE_PATH)
        if not isinstance(base, str) or not base.strip():
            raise UsageError(f"{self.name} names no base model. Set {BASE_PATH} in its config.")
        return base

    def trained_ids(self) -> list[int]:
        """Return the ids whose embedding rows the adapter trained one by one."""
        ids = self.config.get("trainable_token_indices") or []
        return [id for each in ids.values() for id in each] if isinstance(ids, dict) else ids

    def has_tokenizer(self) -> bool:
        """Say whether the adapter was saved with a tokenizer."""
        return any(map(self._file, _TOKENIZERS))

    def weights(self) -> Path:
        """Return the file of the adapter's weights, and download it if it is on the Hub."""
        for name in _WEIGHTS:
            if file := self._file(name):
                return file
        raise UsageError(f"{self.name} has no {_WEIGHTS[0]}. Give the whole adapter.")

    def identity(self, base_identity: str) -> str:
        """Return a checksum that changes with the base model, the weights or their settings."""
        own = [f"{self.name}@{self.revision}"]
        if self.revision is None:
            names = (self.weights().name, ADAPTER_CONFIG)
            own = [record_file(Folder.at(self.folder), name).sha256 for name in names]
        return hashlib.sha256(" ".join([base_identity, *own]).encode()).hexdigest()

    def _file(self, name: str) -> Path | None:
        with hub.loading("adapter", self.name):
            return _fetch(self.name, name, self.revision)

    def _refuse_our_own(self) -> None:
        folder = Folder.at(self.folder)
        if any(self._file(name) and read_record(folder, name) for name in (MANIFEST, PLAN)):
            raise UsageError(f"{self.name} is a run of ours. Download it, and give its folder.")
        card = self._file(CARD)
        if card and _FORMAT_TAG in card.read_bytes():
            raise lost_manifest(self.name)

    def _refuse_unsupported(self) -> None:
        from peft import PEFT_TYPE_TO_CONFIG_MAPPING, PeftType

        config, kind = self.config, self.config.get("peft_type")
        if kind not in _KINDS:
            raise UsageError(
                f"{self.name} is an adapter of the kind {kind}, and only these can be loaded: "
                f"{', '.join(_KINDS)}. If peft can merge it into its base model, give that model."
            )
        if (task := config.get("task_type")) not in (None, "CAUSAL_LM"):
            raise UsageError(
                f"{self.name} is an adapter for the task {task}. Give one for CAUSAL_LM."
            )
        known = {field.name for field in fields(PEFT_TYPE_TO_CONFIG_MAPPING[PeftType(kind)])}
        for key, value in config.items():
            if value and key not in known:
                raise UsageError(
                    f"{self.name} sets {key}, which this version of peft would ignore. Upgrade "
                    f"peft, or remove the key from its {ADAPTER_CONFIG} if it has no effect."
                )
            if (value and key in _UNSUPPORTED) or (
                key == "init_lora_weights" and value not in _STARTS
            ):
                raise UsageError(
                    f"{self.name} sets {key}={json.dumps(value)}, so it cannot simply be put on "
                    f"its base model. {_MERGE}"
                )


def lost_manifest(name: str) -> UsageError:
    """Return the error for an adapter that shows signs of our training, and has no record of it."""
    return UsageError(
        f"{name} is an adapter without our {MANIFEST}, but its card or its added tokens suggest "
        "that it was trained in a number format. Give the whole run folder, or a merged model."
    )


def _fetch(name: str, file: str, revision: str | None) -> Path | None:
    """Return a file of a local folder or of a repository on the Hub, or None if it has none."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    if os.path.isdir(name):
        return Path(name, file) if Path(name, file).exists() else None
    if not isinstance(try_to_load_from_cache(name, file, revision=revision), str | None):
        return None  # The cache knows that there is none, so the Hub need not be reachable.
    with suppress(EntryNotFoundError):
        return Path(hf_hub_download(name, file, revision=revision))
    return None
