"""Rewrite the numbers in text, and talk to models trained on the rewritten form."""

from typing import TYPE_CHECKING

from numerologic.errors import UsageError
from numerologic.formats import Cut, Format, Marker, decode, encode

if TYPE_CHECKING:
    from pathlib import Path

    from numerologic.generation import Model

__all__ = ["Cut", "Format", "Marker", "UsageError", "decode", "encode", "load"]


def load(run: "str | Path", *, device: str | None = None, dtype: str | None = None) -> "Model":
    """Open a run, a milestone, an export or an untouched model, to talk to it in ordinary text."""
    # Imported late, so that `encode` does not wait for torch.
    from numerologic.generation import Model
    from numerologic.models import load_model

    return Model(load_model(run, device=device, dtype=dtype))
