"""What the stages of the Python API return. Each result stands for its folder, as a path does."""

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluation.rendering import Document


@dataclass(frozen=True)
class _Result:
    path: str  # The folder's absolute path, or its URL.

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True)
class Dataset(_Result):
    """A finished dataset. `tokens` gives the training tokens of each arm."""

    tokens: dict[str, int]


@dataclass(frozen=True)
class Run(_Result):
    """A finished run or its export. `metrics` gives the last value of each field of its log."""

    format: str
    metrics: dict[str, float]


@dataclass(frozen=True)
class Scores(_Result):
    """One model's scores. `figures` gives the headline ones, by name."""

    figures: dict[str, float]


@dataclass(frozen=True)
class Report(_Result):
    """A finished report, which shows its page in a notebook. `data` is what its JSON holds."""

    verdict: str
    data: dict[str, Any] = field(repr=False)
    documents: "tuple[Document, ...]" = field(repr=False, compare=False)

    def _repr_html_(self) -> str:
        from evaluation.rendering.html import render

        # A frame keeps the page's styles and the notebook's apart.
        return "".join(
            f'<iframe title="{html.escape(document.title)}" sandbox="allow-scripts" '
            'style="width: 100%; height: 48rem; border: 0" '
            f'srcdoc="{html.escape(render(document))}"></iframe>'
            for document in self.documents
        )
