"""The fast tokenizers, behind one seam: rows of UTF-8 in, rows of ids out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from numerologic_core.errors import first_line
from pipeline.sources.ragged import Ragged
from pipeline.tokenization.adaptation import Adapted
from pipeline.tokenization.twin import Router, Tokenise
from pipeline.tokenization.word_cache import WordCache

GIGATOKEN, WORD_CACHE, REFERENCE = "gigatoken", "word-cache", "tokenizers"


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


def _gigatoken(adapted: Adapted, dtype: DTypeLike) -> Tokenise:
    if not adapted.gigatoken:
        raise ValueError("it is no BPE")
    general = _gigatoken_alone(adapted.gigatoken, dtype)
    if not adapted.twin_characters:
        return general
    twin = _gigatoken_alone(adapted.twin, dtype)
    return Router(twin, general, adapted.twin_characters, adapted.joined)


def _word_cache(adapted: Adapted, dtype: DTypeLike) -> Tokenise:
    twin = _gigatoken_alone(adapted.twin, dtype) if adapted.twin else None
    return WordCache(adapted, dtype, twin)


def _gigatoken_alone(spec: str, dtype: DTypeLike) -> Tokenise:
    import awkward as ak
    import gigatoken

    tokenizer = gigatoken.Tokenizer.from_json(spec)

    def encode(texts: Ragged) -> Ragged:
        content = ak.contents.NumpyArray(texts.values, parameters={"__array__": "byte"})
        rows = ak.contents.ListOffsetArray(
            ak.index.Index64(texts.offsets), content, parameters={"__array__": "bytestring"}
        )
        ids = tokenizer.encode_batch(ak.Array(rows), parallel=False).layout
        return Ragged(np.asarray(ids.content.data, dtype), np.asarray(ids.offsets.data, np.int64))

    return encode


BACKENDS: dict[str, Callable[[Adapted, DTypeLike], Tokenise]] = {
    GIGATOKEN: _gigatoken,
    WORD_CACHE: _word_cache,
}
