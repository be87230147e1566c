"""The ordinary words of a SentencePiece vocabulary, through a byte-level twin of the tokenizer.

gigatoken's byte-level path remembers words between calls and is several times faster than its
SentencePiece path. It first cuts text with GPT-2's pattern, which changes nothing where no token
could have spanned the cut. `convert` finds the characters for which that holds, and `Router` sends
the few words with any other to the SentencePiece path.
"""

import json
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from pipeline.sources.ragged import Indices, Ragged
from pipeline.tokenization import scan
from pipeline.tokenization.unicode import Characters

Tokenise = Callable[[Ragged], Ragged]  # Every back end: rows of UTF-8 in, rows of ids out.
# GPT-2's alphabet: printable bytes stand for themselves, and the others follow from 256 on.
_SELF = sorted(byte for byte in map(ord, ByteLevel.alphabet()) if byte < 256)
_OTHERS = [byte for byte in range(256) if byte not in _SELF]
LETTER = {b: chr(b) for b in _SELF} | {b: chr(256 + index) for index, b in enumerate(_OTHERS)}
_ASCII = set(map(chr, range(0x80)))
# The steps of a tokenizer file that do nothing but write a space as `▁`.
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_SPLIT = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
_NORMALIZERS = (None, _REPLACE, {"type": "Sequence", "normalizers": [_REPLACE]})
_CUTTER = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
STEPS = {"normalizer": None, "pre_tokenizer": _CUTTER, "decoder": _CUTTER}


def _kind(character: str) -> str:
    """Say whether GPT-2's pattern takes a character for a letter, a number, a space or a sign."""
    if character.isspace():
        return "space"
    return {"L": "letter", "N": "number"}.get(unicodedata.category(character)[0], "sign")


def _spans_a_cut(token: str) -> bool:
    kinds = set(map(_kind, token.removeprefix(" ")))
    return bool(token.strip(" ")) and (len(kinds) > 1 or kinds == {"space"})


def _spell(text: bytes) -> str:
    return text.decode("latin-1").translate(LETTER)


def _is_sentencepiece(spec: dict[str, Any]) -> bool:
    cutter = spec["pre_tokenizer"]
    return (
        spec["model"]["type"] == "BPE"
        and spec["model"]["byte_fallback"]
        and not any(re.match("<0x..>", part) for pair in spec["model"]["merges"] for part in pair)
        and spec["normalizer"] in _NORMALIZERS
        and (cutter in (None, _SPLIT | {"invert": False}) or cutter["type"] == "Metaspace")
    )


def convert(spec: dict[str, Any]) -> tuple[str, str] | None:
    """Return the byte-level twin of a tokenizer file and the characters that it takes, or None."""
    if not _is_sentencepiece(spec):
        return None
    normalized = [token["content"] for token in spec["added_tokens"] if token["normalized"]]
    if spec["normalizer"] and "▁" in "".join(normalized):  # The twin has no normalizer to find it.
        return None
    model = spec["model"]
    tokens = {token.replace("▁", " "): id for token, id in model["vocab"].items()}
    pairs = [[part.replace("▁", " ") for part in pair] for pair in model["merges"]]
    regular = _ASCII | {token for token in tokens if len(token) == 1}
    for token in filter(_spans_a_cut, map("".join, pairs)):
        unusual = {each for each in token if not " " <= each <= "~"}
        if not (blamed := unusual or set(token) & set(string.punctuation)):
            return None
        regular -= blamed

    vocabulary = {_spell(token.encode()): id for token, id in tokens.items()}
    last_id = max([*tokens.values(), *(token["id"] for token in spec["added_tokens"])])
    unused_ids = count(last_id + 1)
    for byte, letter in LETTER.items():
        if letter not in vocabulary:
            vocabulary[letter] = vocabulary.pop(f"<0x{byte:02X}>", None) or next(unused_ids)
    # SentencePiece begins with characters, so the first merges make each one from its bytes.
    merges = []
    for character in sorted(regular - _ASCII):
        spelt = _spell(character.encode())
        for size in range(2, len(spelt) + 1):
            if size == len(spelt) or spelt[:size] not in vocabulary:
                vocabulary.setdefault(spelt[:size], next(unused_ids))
                merges.append([spelt[: size - 1], spelt[size - 1]])
    for pair in pairs:
        if regular.issuperset("".join(pair)):
            merges.append([_spell(part.encode()) for part in pair])
    model = model | {"vocab": vocabulary, "merges": merges, "byte_fallback": False}
    return json.dumps(spec | STEPS | {"model": model}), "".join(sorted(regular))


class Router:
    """Gives the ids that `general` would, but takes most of them from the faster `twin`."""

    def __init__(self, twin: Tokenise, general: Tokenise, regular: str, joined: Sequence[int]):
        self._twin, self._general, self._joined = twin, general, joined
        self._irregular_bytes = [ord(character) for character in _ASCII - set(regular)]
        self._irregular = Characters.other_than(regular)

    def __call__(self, texts: Ragged) -> Ragged:
        spans = scan.isolate_words(texts, self._irregular_indices(texts), self._joined)
        redone = self._general(spans.rows.take(spans.isolated))
        return self._twin(spans.rows).replace(spans.isolated, redone).merge(spans.bounds)

    def _irregular_indices(self, texts: Ragged) -> Indices:
        text = texts.values
        space = text == ord(" ")
        odd = np.zeros(len(text), bool)
        np.logical_and(space[1:], space[:-1], out=odd[1:])
        for byte in self._irregular_bytes:
            odd |= text == byte
        odd[self._irregular.indices(text)] = True
        # GPT-2 cuts after 's, 't, 'm, 'd, 're, 've and 'll, even where more letters follow.
        quotes = np.flatnonzero(text[:-2] == ord("'"))
        odd[quotes[text[quotes + 2] >= ord("A")]] = True
        # SentencePiece puts a space before a text that starts without one.
        starts = texts.offsets[:-1][texts.lengths > 0]
        odd[starts] |= ~space[starts]
        return np.flatnonzero(odd)
