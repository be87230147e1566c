"""Writing milestones, checkpoints and the final weights, each whole or not at all."""

import os
import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.run import CHECKPOINTS, MILESTONES, RunManifest
from numerologic_core.artifacts.storage import PARTIAL, Folder
from numerologic_core.errors import UsageError, first_line
from numerologic_core.modeling.models import weights_sha256

RESUME_STATE = "resume.pt"
# The last checkpoint before a loss diverges may already hold the step that caused it.
KEPT_CHECKPOINTS = 2


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """An empty folder to write in, which no reader looks at and which is cleared afterwards."""
    folder = parent / f"saving{PARTIAL}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _flush(folder: Path) -> None:
    """Without this, a power cut could leave a whole-looking folder of empty files."""
    for path in folder.iterdir():
        if path.is_file():
            with path.open("rb") as stream:
                os.fsync(stream.fileno())


def publish(staged: Path, folder: Path) -> None:
    """Move staged files into a folder that is in use, the manifest last."""
    _flush(staged)
    for path in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.is_dir():
            shutil.rmtree(folder / path.name, ignore_errors=True)
        path.replace(folder / path.name)


class Saver:
    """The weights in one run folder. `model` has an adapter, or is trained whole."""

    def __init__(self, run: Path, model: Any, tokenizer: Any, optimizer: torch.optim.Optimizer):
        self.run, self.model, self.tokenizer, self.optimizer = run, model, tokenizer, optimizer

    def _trained(self) -> dict[str, torch.Tensor]:
        return {name: p.data for name, p in self.model.named_parameters() if p.requires_grad}

    def weights_are_finite(self) -> bool:
        return all(bool(weight.isfinite().all()) for weight in self._trained().values())

    def _write(self, folder: Path, manifest: RunManifest) -> None:
        # peft would add the whole frozen embedding table once it has grown.
        options = {"save_embedding_layers": False} if hasattr(self.model, "peft_config") else {}
        self.model.save_pretrained(folder, **options)
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank model card.
        self.tokenizer.save_pretrained(folder)
        checked = manifest.model_copy(update={"weights_sha256": weights_sha256(folder)})
        checked.write(Folder.at(folder))

    def _rename(self, staged: Path, folder: Path) -> None:
        _flush(staged)
        folder.parent.mkdir(exist_ok=True)
        self._discard(folder)
        staged.rename(folder)

    def _discard(self, folder: Path) -> None:
        """Renamed first, since a kill could leave a folder half deleted."""
        bin_ = self.run / f"deleting{PARTIAL}"
        shutil.rmtree(bin_, ignore_errors=True)
        if folder.exists():
            shutil.rmtree(folder.rename(bin_))

    def milestone(self, tokens: int, manifest: RunManifest) -> None:
        with staging(self.run) as staged:
            self._write(staged, manifest.model_copy(update={"milestone": tokens}))
            self._rename(staged, self.run / MILESTONES / str(tokens))

    def checkpoint(self, manifest: RunManifest) -> None:
        with staging(self.run) as staged:
            self._write(staged, manifest)
            state = {"weights": self._trained(), "optimizer": self.optimizer.state_dict()}
            with (staged / RESUME_STATE).open("wb") as stream:  # So a full disk is an OSError.
                torch.save(state, stream)
            self._rename(staged, self.run / CHECKPOINTS / str(manifest.steps))
        for old in self.checkpoints()[:-KEPT_CHECKPOINTS]:
            self._discard(old)

    def finish(self, manifest: RunManifest) -> None:
        with staging(self.run) as staged:
            self._write(staged, manifest)
            publish(staged, self.run)
        self._discard(self.run / CHECKPOINTS)

    def checkpoints(self) -> list[Path]:
        """The checkpoints there are, earliest first."""
        found = (path for path in (self.run / CHECKPOINTS).glob("*") if path.name.isdigit())
        return sorted(found, key=lambda path: int(path.name))

    def resume(self) -> RunManifest | None:
        """Put the latest checkpoint into the model and the optimiser, and return its manifest."""
        for folder in self.checkpoints()[-1:]:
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
            self.optimizer.load_state_dict(state["optimizer"])
            return manifest
        return None
