"""Short names for sources and benchmarks, as tables show them."""

from collections.abc import Iterable


def short_names(locations: Iterable[str]) -> list[str]:
    """Name a folder by itself, and a file with its folder: `refinedweb`, `gsm8k/train.jsonl`.

    A name that is already taken gets a number.
    """
    names: list[str] = []
    for location in locations:
        *folders, last = location.rstrip("/").split("/")
        name = "/".join([*folders[-1:], last]) if set(last) & set(".*") else last
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names
