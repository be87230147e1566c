"""Writing milestones, checkpoints and the final weights, each whole or not at all."""

import os
import pickle
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from numerologic_core.artifacts import checksums
from numerologic_core.artifacts.checksums import DamageError
from numerologic_core.artifacts.damage import check_files
from numerologic_core.artifacts.folders import CARD, MANIFEST
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import (
    CHECKPOINTS,
    METRICS,
    MILESTONES,
    RESUME_STATE,
    RunManifest,
    numbered_folders,
)
from numerologic_core.artifacts.storage import PARTIAL, Folder
from numerologic_core.errors import first_line
from numerologic_core.processes import ProcessGroup
from pretrain.card import write_card

# The last checkpoint may be damaged, or already hold the step that made the loss diverge.
KEPT_CHECKPOINTS = 2


def _settle(folder: Path) -> None:
    """Give a new folder's files the user's usual permissions, and force them to the disk."""
    mode = folder.stat().st_mode & 0o666  # The folder followed the umask. safetensors does not.
    for path in filter(Path.is_file, folder.rglob("*")):
        with suppress(OSError):  # Some mounts have no permissions to set.
            path.chmod(mode)
        with path.open("rb") as stream:
            os.fsync(stream.fileno())


def _read_checkpoint(path: Path) -> tuple[RunManifest, dict[str, Any]]:
    """Check what continuing reads of a checkpoint, and return its manifest and its state."""
    folder = Folder.at(path)
    if not folder.exists(MANIFEST):
        raise checksums.missing(folder, MANIFEST)
    manifest = RunManifest.read(folder)
    files = {name: file for name, file in manifest.files.items() if name in (RESUME_STATE, METRICS)}
    if damage := check_files(folder, files):
        raise next(iter(damage.values()))
    try:
        return manifest, torch.load(path / RESUME_STATE, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.PickleError) as error:
        if files:  # It is sound, so the cause is another, such as too little memory.
            raise
        raise DamageError(f"{path / RESUME_STATE} is damaged ({first_line(error)}).") from error


@dataclass(frozen=True)
class Saver:
    """Saves a model and its tokenizer in the folder of a run or an export."""

    output: Output
    model: PreTrainedModel | PeftModel
    tokenizer: PreTrainedTokenizerFast

    def _trained(self) -> dict[str, torch.Tensor]:
        return {name: p.data for name, p in self.model.named_parameters() if p.requires_grad}

    def weights_are_finite(self) -> bool:
        """Say whether every trained weight is a finite number."""
        return all(bool(weight.isfinite().all()) for weight in self._trained().values())

    @contextmanager
    def _staged(
        self, manifest: RunManifest, state: object = None
    ) -> Iterator[tuple[Path, RunManifest]]:
        """Save the model where no reader looks, and yield that folder and the model's manifest.

        A `state` to resume from is saved with a copy of the log.
        """
        staged = self.output.folder.path / f"saving{PARTIAL}"
        shutil.rmtree(staged, ignore_errors=True)
        try:
            if isinstance(self.model, PeftModel):
                # peft would add the whole frozen embedding table once it has grown.
                self.model.save_pretrained(str(staged), save_embedding_layers=False)
            else:
                self.model.save_pretrained(staged)
            self.tokenizer.save_pretrained(staged)
            write_card(staged, manifest)
            if state is not None:
                with (staged / RESUME_STATE).open("wb") as stream:  # So a full disk is an OSError.
                    torch.save(state, stream)
                shutil.copyfile(staged.parent / METRICS, staged / METRICS)
            _settle(staged)
            folder = Folder.at(staged)
            files = checksums.record_files(folder, sorted(folder.sizes().keys() - {CARD}))
            sums = {"files": files, "weights_sha256": checksums.weights_sha256(staged)}
            yield staged, manifest.model_copy(update={**sums, "parts": []})
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _discard(self, folder: Path) -> None:
        """Delete a folder after renaming it, since a kill could leave it half deleted."""
        trash = self.output.folder.path / f"deleting{PARTIAL}"
        shutil.rmtree(trash, ignore_errors=True)
        if folder.exists():
            shutil.rmtree(folder.rename(trash))

    def keep(self, name: str, manifest: RunManifest, state: object = None) -> None:
        """Save the model, and any `state` to resume from, as the subfolder `name`."""
        folder = self.output.folder.path / name
        with self._staged(manifest, state) as (staged, saved):
            saved.write(Folder.at(staged))
            folder.parent.mkdir(exist_ok=True)
            self._discard(folder)
            staged.rename(folder)

    def milestone(self, tokens: int, manifest: RunManifest) -> None:
        """Keep the model as it is after so many tokens."""
        self.keep(f"{MILESTONES}/{tokens}", manifest.model_copy(update={"milestone": tokens}))

    def checkpoint(self, manifest: RunManifest, optimizer: torch.optim.Optimizer) -> None:
        """Save all that it takes to continue from this step, and delete older checkpoints."""
        state = {"weights": self._trained(), "optimizer": optimizer.state_dict()}
        self.keep(f"{CHECKPOINTS}/{manifest.steps}", manifest, state)
        for old in self.checkpoints()[:-KEPT_CHECKPOINTS]:
            self._discard(old)

    def finish(
        self, manifest: RunManifest, files: Mapping[str, str] = {}, *, parts: Sequence[str] = ()
    ) -> None:
        """Save the model and further `files` in the folder itself, and delete the checkpoints.

        `parts` are the folders of the run's milestones.
        """
        folder = self.output.folder.path
        with self._staged(manifest) as (staged, saved):
            for path in list(staged.iterdir()):
                if path.is_dir():  # A killed attempt may have moved it already.
                    self._discard(folder / path.name)
                path.replace(folder / path.name)
        if (folder / METRICS).exists():
            saved.files |= checksums.record_files(self.output.folder, [METRICS])
        saved.parts = list(parts)
        self.output.finish(saved, files)
        self._discard(folder / CHECKPOINTS)

    def checkpoints(self) -> list[Path]:
        """Return the folders of the checkpoints, earliest first."""
        return numbered_folders(self.output.folder.path / CHECKPOINTS)

    def resume(self, optimizer: torch.optim.Optimizer) -> RunManifest | None:
        """Put the latest sound checkpoint in the model and optimiser, and return its manifest."""
        checkpoints = self.checkpoints()
        for folder in reversed(checkpoints):
            try:
                manifest, state = _read_checkpoint(folder)
            except DamageError as error:
                instead = "the start" if folder == checkpoints[0] else "the checkpoint before"
                ProcessGroup.launched().note(f"{error.problem} Going back to {instead}.")
                continue
            for name, weight in self._trained().items():
                weight.copy_(state["weights"][name])
            optimizer.load_state_dict(state["optimizer"])
            return manifest
        return None

    def discard_after(self, step: int) -> None:
        """Delete the damaged checkpoints that `resume` passed over on its way back to `step`."""
        for folder in self.checkpoints():
            if int(folder.name) > step:
                self._discard(folder)
