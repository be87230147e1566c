"""Keeping SentencePiece's opening space out of the middle of a number.

SentencePiece puts a space before a text. Many tokenizers converted from it, such as Mistral's and
Phi-3's, put one after every added token too, so `<sn>2<mn>42<en>` would be read as
`<sn> 2<mn> 42<en>`.
"""

import json
from typing import TYPE_CHECKING, Any

from tokenizers import Tokenizer, models

if TYPE_CHECKING:  # A Beam worker has no transformers.
    from transformers import PreTrainedTokenizerFast

_SPACE = "▁"
_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
# The two normalisers by which a text gets its opening space even if it already begins with one.
_PREPEND = {"type": "Prepend", "prepend": _SPACE}
_DOUBLE = {"type": "Replace", "pattern": {"Regex": rf"\A{_SPACE}"}, "content": 2 * _SPACE}


def _steps(part: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return [] if part is None else list(part.get(key, [part]))


def _metaspace(replacement: str, scheme: str) -> dict[str, Any]:
    options = {"replacement": replacement, "prepend_scheme": scheme, "split": False}
    return {"type": "Metaspace", **options}


def remove_repeated_prefix(spec: dict[str, Any]) -> tuple[bool, bool]:
    """Make a tokenizer file put no space after an added token, in place, and say whether it did.

    Also say whether its space was unconditional, so that even a text that began with one got
    another. The file then no longer adds that space at all.
    """
    normalizers = _steps(spec["normalizer"], "normalizers")
    cutters = _steps(spec["pre_tokenizer"], "pretokenizers")
    if {"type": "WhitespaceSplit"} in cutters:  # As in T5's, where every word needs the prefix.
        return False, False
    everywhere = [step for step in cutters if step.get("prepend_scheme") == "always"]
    unconditional = _SPACES in normalizers and (_PREPEND in normalizers or _DOUBLE in normalizers)
    for step in everywhere:
        step["prepend_scheme"] = "first"
    if unconditional:
        rest = [step for step in normalizers if step not in (_PREPEND, _DOUBLE)]
        spec["normalizer"] = {"type": "Sequence", "normalizers": rest}
    return bool(everywhere) or unconditional, unconditional


def prefix_only_the_start(tokenizer: "PreTrainedTokenizerFast") -> None:
    """Put no space after an added token, in place. A text without one keeps its ids."""
    backend = tokenizer.backend_tokenizer
    steps = Tokenizer(models.BPE())  # Without the vocabulary, which is slow to write and read.
    steps.normalizer, steps.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    spec = json.loads(steps.to_str())
    repeated, unconditional = remove_repeated_prefix(spec)
    if not repeated:
        return
    if unconditional:
        # Only Metaspace knows where the whole text starts, and it adds nothing to a text that
        # begins with its sign. So one adds a real space, of which the normaliser has left none,
        # and the next turns that into SentencePiece's.
        cutters = _steps(spec["pre_tokenizer"], "pretokenizers")
        cutters = [_metaspace(" ", "first"), _metaspace(_SPACE, "never"), *cutters]
        spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": cutters}
    changed = Tokenizer.from_str(json.dumps(spec))
    backend.normalizer, backend.pre_tokenizer = changed.normalizer, changed.pre_tokenizer
    # Some classes, such as Llama's, make these steps anew from this setting when they are loaded.
    tokenizer.legacy = tokenizer.init_kwargs["legacy"] = False
