"""Reducing megabytes of text to its letters and digits, so that case and punctuation vanish."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.sources.ragged import Indices, Ragged, offsets_of

_PUNCTUATION, _SPACE = 0, 1
_NOT_WORD = re.compile(r"[^\w\s]|_")


def _byte_classes() -> NDArray[np.uint8]:
    """Return a table from a byte to its lower case, or to `_SPACE` or `_PUNCTUATION`."""
    table = np.arange(256, dtype=np.uint8)
    for character in map(chr, range(128)):
        if character.isalnum():
            table[ord(character)] = ord(character.lower())
        else:
            table[ord(character)] = _SPACE if character.isspace() else _PUNCTUATION
    return table


_CLASSES = _byte_classes()


@dataclass(frozen=True)
class Words:
    """The letters and digits of some texts, in lower case and without accents or gaps."""

    texts: Ragged
    starts: Indices  # Where each word starts in `texts.values`.


def _fold(characters: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", characters).casefold())
    # Combining marks and format characters, such as a soft hyphen, do not end a word.
    visible = "".join(c for c in decomposed if unicodedata.category(c) not in ("Mn", "Mc", "Cf"))
    return re.sub(r"\s", " ", _NOT_WORD.sub(".", visible))


def _fold_beyond_ascii(texts: Ragged) -> Ragged:
    """Fold each run of characters outside ASCII. Only distinct runs pass through Python."""
    indices = np.flatnonzero(texts.values >= 0x80)
    if not len(indices):
        return texts
    opens = np.diff(indices, prepend=-2) > 1
    pieces, bounds = texts.split(indices[opens], indices[np.roll(opens, -1)] + 1)
    runs = np.flatnonzero(pieces.values[pieces.offsets[:-1]] >= 0x80)
    distinct = pieces.take(runs).to_arrow().dictionary_encode()
    folded = Ragged.of_texts(map(_fold, distinct.dictionary.cast(pa.large_string()).to_pylist()))
    return pieces.replace(runs, folded.take(distinct.indices)).merge(bounds)


def find_words(texts: Ragged, *, punctuation_splits: bool) -> Words:
    """Return the words of some UTF-8 texts. `don't` is two words if `punctuation_splits`."""
    texts = _fold_beyond_ascii(texts)
    classes = _CLASSES.take(texts.values)
    is_letter = classes > _SPACE
    # A run is some letters and digits in a row, within one text.
    opens = np.append(is_letter[:1], is_letter[1:] > is_letter[:-1])
    firsts = texts.offsets[:-1][texts.lengths > 0]
    opens[firsts] = is_letter[firsts]
    runs, starts = np.flatnonzero(opens), np.flatnonzero(opens[is_letter])
    letters = classes[is_letter]
    offsets = np.append(starts, len(letters))[np.searchsorted(runs, texts.offsets)]
    if not punctuation_splits:
        gaps = np.searchsorted(np.flatnonzero(classes == _SPACE), runs) + texts.row_of(runs)
        starts = starts[np.diff(gaps, prepend=-1) > 0]
    return Words(Ragged(letters, offsets_of(np.diff(offsets))), starts)
