"""Writing milestones, checkpoints and the final weights, each whole or not at all."""

import os
import pickle
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import PeftModel
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.run import CHECKPOINTS, MILESTONES, RunManifest, numbered_folders
from numerologic_core.artifacts.storage import PARTIAL, Folder
from numerologic_core.errors import UsageError, first_line
from numerologic_core.modeling.models import weights_sha256

RESUME_STATE = "resume.pt"
# The last checkpoint before a loss diverges may already hold the step that caused it.
KEPT_CHECKPOINTS = 2


def _flush(folder: Path) -> None:
    """Force a folder's files to disk, or a power cut could leave them whole-looking but empty."""
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb") as stream:
            os.fsync(stream.fileno())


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
    def _staged(self, manifest: RunManifest) -> Iterator[tuple[Path, RunManifest]]:
        """Save the model where no reader looks, and yield that folder and the model's manifest."""
        staged = self.output.folder.path / f"saving{PARTIAL}"
        shutil.rmtree(staged, ignore_errors=True)
        try:
            if isinstance(self.model, PeftModel):
                # peft would add the whole frozen embedding table once it has grown.
                self.model.save_pretrained(str(staged), save_embedding_layers=False)
                (staged / "README.md").unlink(missing_ok=True)  # peft's blank model card.
            else:
                self.model.save_pretrained(staged)
            self.tokenizer.save_pretrained(staged)
            _flush(staged)
            yield staged, manifest.model_copy(update={"weights_sha256": weights_sha256(staged)})
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _discard(self, folder: Path) -> None:
        """Delete a folder after renaming it, since a kill could leave it half deleted."""
        trash = self.output.folder.path / f"deleting{PARTIAL}"
        shutil.rmtree(trash, ignore_errors=True)
        if folder.exists():
            shutil.rmtree(folder.rename(trash))

    def _keep(self, name: str, manifest: RunManifest, state: object = None) -> None:
        """Save the model, and any `state` to resume from, as the subfolder `name`."""
        folder = self.output.folder.path / name
        with self._staged(manifest) as (staged, saved):
            if state is not None:
                with (staged / RESUME_STATE).open("wb") as stream:  # So a full disk is an OSError.
                    torch.save(state, stream)
                _flush(staged)
            saved.write(Folder.at(staged))
            folder.parent.mkdir(exist_ok=True)
            self._discard(folder)
            staged.rename(folder)

    def milestone(self, tokens: int, manifest: RunManifest) -> None:
        """Keep the model as it is after so many tokens."""
        self._keep(f"{MILESTONES}/{tokens}", manifest.model_copy(update={"milestone": tokens}))

    def checkpoint(self, manifest: RunManifest, optimizer: torch.optim.Optimizer) -> None:
        """Save all that it takes to continue from this step, and delete older checkpoints."""
        state = {"weights": self._trained(), "optimizer": optimizer.state_dict()}
        self._keep(f"{CHECKPOINTS}/{manifest.steps}", manifest, state)
        for old in self.checkpoints()[:-KEPT_CHECKPOINTS]:
            self._discard(old)

    def finish(self, manifest: RunManifest, files: Mapping[str, str] = {}) -> None:
        """Save the model and further `files` in the folder itself, and delete the checkpoints."""
        folder = self.output.folder.path
        with self._staged(manifest) as (staged, saved):
            for path in list(staged.iterdir()):
                if path.is_dir():  # A killed attempt may have moved it already.
                    self._discard(folder / path.name)
                path.replace(folder / path.name)
        self.output.finish(saved, files)
        self._discard(folder / CHECKPOINTS)

    def checkpoints(self) -> list[Path]:
        """Return the folders of the checkpoints, earliest first."""
        return numbered_folders(self.output.folder.path / CHECKPOINTS)

    def resume(self, optimizer: torch.optim.Optimizer) -> RunManifest | None:
        """Put the latest checkpoint into the model and the optimiser, and return its manifest."""
        if not self.checkpoints():
            return None
        folder = self.checkpoints()[-1]
        try:
            manifest = RunManifest.read(Folder.at(folder))
            state = torch.load(folder / RESUME_STATE, map_location="cpu", weights_only=True)
        except (UsageError, OSError, RuntimeError, EOFError, pickle.PickleError) as error:
            raise UsageError(
                f"The checkpoint {folder} is damaged ({first_line(error)}). "
                "Delete it, and the run continues from the one before."
            ) from error
        for name, weight in self._trained().items():
            weight.copy_(state["weights"][name])
        optimizer.load_state_dict(state["optimizer"])
        return manifest
