"""Finding the word 13-grams of benchmarks' questions in documents.

An n-gram is kept as its letters and digits alone, so `1,000 well-known` also matches
`1000 well known`. At each word of a document, a hash of the next bytes says which lengths of n-gram
could start there. Hashes only propose: every match is confirmed byte for byte.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.curation.words import find_words
from pipeline.sources.ragged import Indices, Ragged, offsets_of

WORDS = 13
FEWEST_WORDS = 8  # A shorter text than an n-gram is matched whole, if it has this many words.
MOST_QUESTIONS = 10  # An n-gram of more questions than this is a stock phrase, and names none.
_WIDE, _NARROW = 32, WORDS  # The bytes that are hashed, of most n-grams and of short ones.
_FILTER_BITS = 24
_MIXERS = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53], np.uint64
)
Hashes = NDArray[np.uint64]


def _blocks(letters: NDArray[np.uint8]) -> NDArray[Any]:
    """Return a view whose item `i` is the `_WIDE` bytes from `letters[i]` on."""
    padded = np.append(letters, np.zeros(_WIDE, np.uint8))
    return np.ndarray((len(letters) + 1,), f"V{_WIDE}", padded.data, strides=(1,))


def _hash(blocks: NDArray[Any], width: int) -> Hashes:
    """Hash the first `width` bytes of each block."""
    columns = blocks.view("<u8").reshape(len(blocks), _WIDE // 8)
    hashes = np.zeros(len(blocks), np.uint64)
    for start in range(0, width, 8):
        hashes ^= columns[:, start // 8] << np.uint64(8 * max(0, start + 8 - width))
        hashes *= _MIXERS[start // 8]
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _keys(blocks: NDArray[Any], heads: Hashes, ends: Indices, lengths: Indices) -> Hashes:
    """Hash the head, the length and the last bytes of each n-gram."""
    tails = _hash(blocks[ends - _NARROW], _NARROW)
    return (heads + lengths.astype(np.uint64)) * _MIXERS[0] ^ tails


def _ranges(starts: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """Return each number of the ranges that begin at `starts`, and the range that it is in."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return starts[owners] + np.arange(len(owners)) - offsets_of(counts)[owners], owners


def _equal_to(known: Hashes, sought: Hashes) -> tuple[Indices, Indices]:
    """Return the indices of every pair of equal hashes, in the sorted `known` and in `sought`."""
    firsts = np.searchsorted(known, sought)
    present = np.flatnonzero(known.take(firsts, mode="clip") == sought)
    counts = np.searchsorted(known, sought[present], side="right") - firsts[present]
    indices, owners = _ranges(firsts[present], counts)
    return indices, present[owners]


def _is_new(*columns: NDArray[Any]) -> NDArray[np.bool_]:
    """Say of each row of some sorted columns whether it differs from the row before."""
    is_new = np.ones(len(columns[0]), bool)
    is_new[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return is_new


@dataclass(frozen=True)
class NgramIndex:
    """The n-grams of some questions, sorted by their keys."""

    letters: NDArray[np.uint8]
    word_starts: Indices
    keys: Hashes
    starts: Indices  # Of each n-gram, in `letters`.
    ends: Indices
    questions: Indices
    heads: Hashes  # Sorted. With `head_lengths`, the distinct pairs of a head and a length.
    head_lengths: Indices

    @classmethod
    def of(cls, texts: Sequence[str], questions: Sequence[int]) -> "NgramIndex":
        """Index some texts, each of which is a way to write the question of the given number."""
        words = find_words(Ragged.of_texts(texts), punctuation_splits=False)
        letters = words.texts.values
        bounds = np.searchsorted(words.starts, words.texts.offsets)
        sizes = np.minimum(np.diff(bounds), WORDS)
        counts = np.where(sizes < FEWEST_WORDS, 0, np.diff(bounds) - sizes + 1)
        firsts, text = _ranges(bounds[:-1], counts)
        edges = np.append(words.starts, len(letters))
        starts, ends = edges[firsts], edges[firsts + sizes[text]]
        long_enough = ends - starts >= _NARROW
        starts, ends = starts[long_enough], ends[long_enough]
        question = np.asarray(questions, np.int64)[text[long_enough]]

        blocks = _blocks(letters)
        heads = _hash(blocks[starts], _WIDE)
        short = np.flatnonzero(ends - starts < _WIDE)
        heads[short] = _hash(blocks[starts[short]], _NARROW)
        keys = _keys(blocks, heads, ends, ends - starts)
        order = np.argsort(keys, kind="stable")
        order = order[_is_new(keys[order], question[order])]
        group = np.cumsum(_is_new(keys[order])) - 1
        order = order[np.bincount(group)[group] <= MOST_QUESTIONS]

        by_head = order[np.argsort(heads[order])]
        is_first = _is_new(heads[by_head])
        repeated = np.flatnonzero(~(is_first & np.roll(is_first, -1)))  # Few heads are shared.
        sharing = by_head[repeated]
        by_head[repeated] = sharing[np.lexsort((ends[sharing] - starts[sharing], heads[sharing]))]
        lengths = (ends - starts)[by_head]
        distinct = _is_new(heads[by_head], lengths)
        ngrams = keys[order], starts[order], ends[order], question[order]
        return cls(letters, words.starts, *ngrams, heads[by_head[distinct]], lengths[distinct])

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, **{field.name: getattr(self, field.name) for field in fields(self)})
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "NgramIndex":
        return cls(**np.load(io.BytesIO(content)))

    @cached_property
    def _may_be_head(self) -> NDArray[np.bool_]:
        """A table over the top bits of a hash, which rules out most words of a document."""
        table = np.zeros(2**_FILTER_BITS, bool)
        table[self.heads >> np.uint64(64 - _FILTER_BITS)] = True
        return table

    def words(self, ngram: int) -> str:
        """Return an n-gram's words as they are matched."""
        first, stop = np.searchsorted(self.word_starts, [self.starts[ngram], self.ends[ngram]])
        edges = [*self.word_starts[first:stop], self.ends[ngram]]
        return " ".join(self.letters[a:b].tobytes().decode() for a, b in pairwise(edges))

    def find(self, documents: Ragged, group_of: Indices) -> Iterator[tuple[int, int]]:
        """Yield a document and its first n-gram, once for each group of questions that it meets.

        `group_of` gives the group of each question.
        """
        if not len(self.keys) or not len(documents):
            return
        words = find_words(documents, punctuation_splits=True)
        letters, blocks = words.texts.values, _blocks(words.texts.values)
        at_words = blocks[words.starts]
        heads, starts = [], []
        for width in (_WIDE, _NARROW):
            hashes = _hash(at_words, width)
            possible = self._may_be_head[(hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)]
            heads.append(hashes[possible])
            starts.append(words.starts[possible])
        head, start = np.concatenate(heads), np.concatenate(starts)
        by_hash = np.argsort(head)  # Sorted lookups stay in the processor's cache.
        known, matched = _equal_to(self.heads, head[by_hash])
        head, start = head[by_hash[matched]], start[by_hash[matched]]
        end, document = start + self.head_lengths[known], words.texts.row_of(start)
        # An n-gram ends where a word does, and inside the same document.
        edges = np.append(words.starts, len(letters))
        fits = edges.take(np.searchsorted(edges, end), mode="clip") == end
        fits &= end <= words.texts.offsets[document + 1]
        head, start, end, document = head[fits], start[fits], end[fits], document[fits]
        ngrams, matched = _equal_to(self.keys, _keys(blocks, head, end, end - start))

        met: set[tuple[int, int]] = set()
        order = np.lexsort((ngrams, start[matched]))
        columns = document[matched], group_of[self.questions[ngrams]], ngrams, start[matched]
        for number, group, ngram, at in zip(*(c[order].tolist() for c in columns), strict=True):
            if (number, group) not in met:
                expected = self.letters[self.starts[ngram] : self.ends[ngram]]
                if np.array_equal(letters[at : at + len(expected)], expected):
                    met.add((number, group))
                    yield number, ngram
