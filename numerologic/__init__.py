"""Rewrite the numbers in text, and talk to models trained on the rewritten form."""

from typing import TYPE_CHECKING

from numerologic_core.errors import UsageError
from numerologic_core.formats import Cut, Format, Marker, decode, encode

if TYPE_CHECKING:
    from pathlib import Path

    from numerologic_core.modeling.generation import Model

__all__ = ["Cut", "Format", "Marker", "UsageError", "decode", "encode", "load"]


def load(
    run: "str | Path",
    *,
    device: str | None = None,
    dtype: str | None = None,
    four_bit: bool = False,
) -> "Model":
    """Open a run, a milestone, an export or a base model, to talk to it in ordinary text."""
    # Imported late, so that `encode` does not wait for torch.
    from numerologic_core.console import note
    from numerologic_core.modeling.devices import choose_placement, scoring_remedy
    from numerologic_core.modeling.generation import Model
    from numerologic_core.modeling.loading import load_model

    placement = choose_placement(device, dtype, four_bit=four_bit)
    with placement.in_use(scoring_remedy(placement)):
        model = Model(load_model(run, placement), placement)
    note(f"Loaded {run} on {placement}.")
    return model
