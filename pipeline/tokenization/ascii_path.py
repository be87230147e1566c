"""Plain ASCII words of a SentencePiece vocabulary, through a byte-level tokenizer.

gigatoken's byte-level path remembers words between calls and is several times faster than its
SentencePiece path. It first cuts text with GPT-2's pattern, which changes nothing where no token
could have spanned the cut. `convert` checks that for the vocabulary, and `route` sends the few
words where it may not hold to the SentencePiece path.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from pipeline.sources.ragged import Indices, Ragged
from pipeline.tokenization import scan

Tokenise = Callable[[Ragged], Ragged]
_ORDINARY = re.compile(r"[ -~\n\x01]+")  # 0x01 opens and closes the private tokens.
_NEVER_CUT = re.compile(r" ?[A-Za-z]+| ?[0-9]+| ?[!-/:-@\[-`{-~]+| +|[\n\x01]")
# GPT-2's alphabet: printable bytes stand for themselves, and the others follow from 256 on.
_SELF = [byte for byte in range(256) if chr(byte) in ByteLevel.alphabet()]
_OTHERS = [byte for byte in range(256) if byte not in _SELF]
_LETTER = {b: chr(b) for b in _SELF} | {b: chr(256 + index) for index, b in enumerate(_OTHERS)}


def convert(spec: dict[str, Any]) -> str | None:
    """Return the byte-level twin of a SentencePiece tokenizer file, if it can have one."""
    model = spec["model"]
    if not model.get("byte_fallback") or (spec["pre_tokenizer"] or {}).get("type") != "Metaspace":
        return None
    if spec["normalizer"] or model["type"] != "BPE":
        return None
    merges = [[part.replace("▁", " ") for part in pair] for pair in model["merges"]]
    merges = [pair for pair in merges if _ORDINARY.fullmatch("".join(pair))]
    if not all(_NEVER_CUT.fullmatch("".join(pair)) for pair in merges):
        return None

    def spell(text: str) -> str:
        return text.replace("▁", " ").encode().decode("latin-1").translate(_LETTER)

    vocabulary = {spell(token): id for token, id in model["vocab"].items()}
    for byte, letter in _LETTER.items():
        if letter not in vocabulary and f"<0x{byte:02X}>" in vocabulary:
            vocabulary[letter] = vocabulary.pop(f"<0x{byte:02X}>")
    twin = {"vocab": vocabulary, "merges": [list(map(spell, pair)) for pair in merges]}
    cutter = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    return json.dumps(
        spec
        | {
            "model": model | twin | {"byte_fallback": False},
            "pre_tokenizer": cutter,
            "decoder": cutter,
        }
    )


def route(texts: Ragged, ordinary: Tokenise, general: Tokenise) -> Ragged:
    """Return the ids that `general` would give, taking most of them from the faster `ordinary`."""
    spans = scan.isolate_words(texts, _irregular_indices(texts))
    redone = general(spans.rows.take(spans.isolated))
    return ordinary(spans.rows).replace(spans.isolated, redone).merge(spans.bounds)


def _irregular_indices(texts: Ragged) -> Indices:
    text = texts.values
    odd = text - np.uint8(ord(" ")) >= 0x7F - ord(" ")
    odd &= (text != ord("\n")) & (text != 1)
    space = text == ord(" ")
    odd[1:] |= space[1:] & space[:-1]
    # GPT-2 cuts after 's, 't, 'm, 'd, 're, 've and 'll, even where more letters follow.
    quotes = np.flatnonzero(text[:-2] == ord("'"))
    odd[quotes[(text[quotes + 2] | 0x20) - np.uint8(ord("a")) < 26]] = True
    # SentencePiece puts a space before a text that starts without one.
    starts = texts.offsets[:-1]
    odd[starts] |= ~space[starts]
    return np.flatnonzero(odd)
