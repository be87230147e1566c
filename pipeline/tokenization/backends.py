"""The fast tokenizers, behind one seam: rows of UTF-8 in, rows of ids out."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Protocol

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from numerologic_core.errors import first_line
from pipeline.sources.ragged import Ragged
from pipeline.tokenization import ascii_path

REFERENCE = "tokenizers"
# Markers and cuts reach a back end as private tokens between two of this control character.
PRIVATE = "\x01"


class Backend(Protocol):
    """Turns rows of UTF-8 into rows of ids."""

    def __call__(self, texts: Ragged, *, parallel: bool) -> Ragged: ...


class Disagreement(Exception):
    """A back end does not do what `tokenizers` does. The message follows the back end's name."""


@contextmanager
def refusal_as_disagreement(what: str) -> Iterator[None]:
    """Turn a back end's refusal of `what` into a `Disagreement`. Any other error passes through."""
    try:
        yield
    except BaseException as error:
        # A panic in Rust code has a class of each library's own, which is no `Exception`.
        if isinstance(error, ValueError | RuntimeError) or type(error).__name__ == "PanicException":
            raise Disagreement(f"does not take {what} ({first_line(error)})") from error
        raise


def _gigatoken(spec: str, ascii_twin: str | None = None) -> Backend:
    if ascii_twin is None:
        return _gigatoken_alone(spec)
    ordinary, general = _gigatoken_alone(ascii_twin), _shared_gigatoken(spec)

    def encode(texts: Ragged, *, parallel: bool) -> Ragged:
        return ascii_path.route(
            texts, partial(ordinary, parallel=parallel), partial(general, parallel=parallel)
        )

    return encode


def _gigatoken_alone(spec: str) -> Backend:
    import awkward as ak
    import gigatoken

    tokenizer = gigatoken.Tokenizer.from_json(spec)

    def encode(texts: Ragged, *, parallel: bool) -> Ragged:
        content = ak.contents.NumpyArray(texts.values, parameters={"__array__": "byte"})
        rows = ak.contents.ListOffsetArray(
            ak.index.Index64(texts.offsets), content, parameters={"__array__": "bytestring"}
        )
        ids = tokenizer.encode_batch(ak.Array(rows), parallel=parallel).layout
        return Ragged(np.asarray(ids.content.data), np.asarray(ids.offsets.data, np.int64))

    return encode


# The SentencePiece path keeps no words, so the threads need not load one each.
_shared_gigatoken = lru_cache(1)(_gigatoken_alone)


def _fastokens(spec: str, ascii_twin: str | None = None) -> Backend:
    import fastokens

    tokenizer = fastokens.Tokenizer.from_json_str(spec)

    def encode(texts: Ragged, *, parallel: bool) -> Ragged:
        rows = texts.to_arrow().cast("large_string").to_pylist()
        ids, offsets = tokenizer.encode_batch_flat(rows)
        return Ragged(np.frombuffer(ids, np.uint32), np.frombuffer(offsets, np.int64))

    return encode


# Fastest first.
BACKENDS: dict[str, Callable[..., Backend]] = {"gigatoken": _gigatoken, "fastokens": _fastokens}


def private_token(index: int) -> str:
    """Return the text by which a marker or a cut reaches a back end."""
    return f"{PRIVATE}{index}{PRIVATE}"


def adapt(tokenizer_json: str, private_tokens: int) -> tuple[list[str], int, list[int]]:
    """Return the arguments for a back end, the first private token's id, and the suspect ids.

    A document that yields a suspect id goes to the codec instead: it spells a special token, or
    has a byte that the vocabulary lacks.
    """
    spec = json.loads(tokenizer_json)
    spec.update(truncation=None, padding=None, post_processor=None)
    added, vocabulary = spec["added_tokens"], spec["model"]["vocab"]
    suspect = [token["id"] for token in added if token["special"]]
    known = vocabulary.values() if isinstance(vocabulary, dict) else [len(vocabulary) - 1]
    next_id = 1 + max([*known, *(token["id"] for token in added)])
    if spec["model"]["type"] == "BPE" and '"ByteLevel"' in json.dumps(spec["pre_tokenizer"]):
        # gigatoken refuses a vocabulary without every byte, such as SmolLM2's.
        for byte in sorted(set(ByteLevel.alphabet()) - vocabulary.keys()):
            vocabulary[byte] = next_id
            suspect.append(next_id)
            next_id += 1
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    for index in range(private_tokens):
        added.append({"id": next_id + index, "content": private_token(index), **flags})
    twin = ascii_path.convert(spec)
    return [json.dumps(spec), *filter(None, [twin])], next_id, suspect
