"""Find out whether handling numbers differently makes a language model better.

The stages are `build`, `train`, `evaluate` and `report`, and `run` chains them from a recipe.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numerologic_core.errors import RunError, UsageError
from numerologic_core.formats import Cut, Format, Marker, decode, encode

if TYPE_CHECKING:
    from evaluation.statistics import Difference, holm, paired_accuracy, paired_mean
    from numerologic.api import build, evaluate, export, load, probe, report, run, train
    from numerologic.results import Dataset, Report, Run, Scores
    from numerologic_core.modeling.generation import Model
    from pretrain.losses import Loss

    __version__: str

__all__ = [
    "Cut",
    "Dataset",
    "Difference",
    "Format",
    "Loss",
    "Marker",
    "Model",
    "Report",
    "Run",
    "RunError",
    "Scores",
    "UsageError",
    "__version__",
    "build",
    "decode",
    "encode",
    "evaluate",
    "export",
    "holm",
    "load",
    "paired_accuracy",
    "paired_mean",
    "probe",
    "report",
    "run",
    "train",
]
# The other names are imported on their first use, so that `encode` does not wait for torch.
_LATE = {
    "numerologic.api": ("build", "evaluate", "export", "load", "probe", "report", "run", "train"),
    "numerologic.results": ("Dataset", "Report", "Run", "Scores"),
    "numerologic_core.modeling.generation": ("Model",),
    "pretrain.losses": ("Loss",),
    "evaluation.statistics": ("Difference", "holm", "paired_accuracy", "paired_mean"),
}


def _refuse_hidden_packages() -> None:
    """Python looks in the folder of a user's script first, and our packages have common names."""
    for package in ("pipeline", "pretrain", "evaluation"):
        spec = find_spec(package)
        if spec and spec.origin and Path(spec.origin).parents[1] != Path(__file__).parents[1]:
            raise UsageError(f"{spec.origin} hides numerologic's package {package}. Rename it.")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("numerologic")
    for module, names in _LATE.items():
        if name in names:
            _refuse_hidden_packages()
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'numerologic' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
