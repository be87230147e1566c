"""The arithmetic figures of NumeroLogic (Schwartz et al., EMNLP 2024, arXiv:2404.00459)."""

from typing import NamedTuple


class PaperTable(NamedTuple):
    model: str
    formats: tuple[str, ...]
    tasks: dict[str, tuple[float, ...]]  # Exact match in per cent, for each format.


_GPT, _LLAMA = "a 6-layer character GPT from scratch", "Llama-2-7B with a LoRA for each task"
TABLES = {
    1: PaperTable(
        _GPT,
        ("plain", "braces"),
        {
            "add-int-3": (88.37, 99.96),
            "sub-int-3": (73.76, 97.20),
            "mul-int-2": (13.81, 28.94),
            "sin-4": (30.59, 34.59),
            "sqrt-4": (22.13, 26.66),
        },
    ),
    2: PaperTable(
        _LLAMA,
        ("plain", "numerologic"),
        {
            "add-int-5": (99.86, 100.0),
            "sub-int-5": (99.60, 99.93),
            "mul-int-3": (34.20, 35.33),
            "add-float-5": (91.40, 94.43),
            "sub-float-5": (88.76, 92.73),
            "mul-float-3": (24.73, 31.03),
            "sin-5": (25.06, 28.13),
            "sqrt-5": (13.00, 17.16),
        },
    ),
    5: PaperTable(
        _GPT,
        ("plain", "braces-operands", "braces-result", "braces"),
        {"add-int-3": (88.37, 89.34, 98.05, 99.78)},
    ),
    6: PaperTable(
        _LLAMA,
        ("plain", "count-token", "prefix-only", "numerologic"),
        {"mul-int-3": (34.20, 33.56, 34.93, 35.33)},
    ),
    7: PaperTable(
        _LLAMA,
        ("plain", "whitespace", "random-whitespace", "numerologic"),
        {"mul-float-3": (24.73, 24.37, 27.76, 31.03)},
    ),
}
