"""Turning a partition's strata into chunks of tokenised documents, mixed in the shares asked for.

With weights, each source is read and tokenised by itself. A document is due once the tokens before
its middle, divided by its source's share, are the fewest. So every stretch holds the mixture, give
or take half a document of each source.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from pipeline.curation.curator import Curator, content_hashes, is_usable, usable
from pipeline.settings import BuildSettings
from pipeline.sources.entries import START, Entries, Position, cut, merge, with_columns
from pipeline.sources.ragged import Indices, Ragged, offsets_of
from pipeline.sources.strata import Stratum
from pipeline.tokenization.encoder import Encoded

MOST_THREADS = 8  # Of one task. More would only wait for the one that reads.
Piece = tuple[Entries, bool]  # Some entries, and whether they end their stream.


@dataclass(frozen=True)
class Chunk:
    """Consecutive entries of a partition, and the ids of those that are usable."""

    entries: Entries
    encoded: Encoded
    end: Position
    last: bool  # Whether it ends its partition.

    @classmethod
    def of_texts(cls, texts: Ragged, files: pa.Array, rows: Indices, encoded: Encoded) -> "Chunk":
        """Return a chunk of texts that come from no source, such as generated problems."""
        nothing, zeros = pa.nulls(len(texts), pa.string()), np.zeros(len(texts), np.int64)
        columns = {
            "file": files,
            "row": rows,
            "bytes": texts.lengths,
            "hash": content_hashes(texts),
        }
        unused = {"problem": nothing, "hits": nothing, "source": zeros, "numbers": zeros}
        return cls(pa.record_batch(columns | unused), encoded, START, last=True)


@dataclass(frozen=True)
class Mixer:
    """Makes the chunks of any partition of one build."""

    settings: BuildSettings
    curator: Curator
    encode: Callable[[Ragged], Encoded]  # Must be safe to call from several threads.
    dtype: DTypeLike  # Of the ids.
    threads: int = 1

    def chunks(
        self, strata: Sequence[Stratum], after: Position, count: int | None = None
    ) -> Generator[Chunk, None, None]:
        """Yield `count` chunks after a position, or all. The partition's last may be empty."""
        size, shares = self.settings.unit_bytes, self.settings.shares
        ended: list[int] = []
        pieces: Iterator[Piece]
        if shares:
            streams = [self._weighted(strata, after, n, ended) for n in range(len(shares))]
            pieces = islice(cut(merge(streams, until_one_ends=True), size), count)
        else:
            stream = self.curator.read(dict(enumerate(strata)), after)
            pieces = self._tokenised(islice(cut(stream, size), count))
        for entries, last in pieces:
            if not len(entries):  # It may lack the columns that the others have.
                entries, _ = self._tokenise((entries, last))
            after = after.after(entries)
            if last and ended:
                after = after.model_copy(update={"ran_out": ended[0]})
            yield Chunk(entries, self._encoded(entries), after, last)

    def _weighted(
        self, strata: Sequence[Stratum], after: Position, source: int, ended: list[int]
    ) -> Iterator[Entries]:
        """Yield one source's entries, due by their tokens, and then add it to `ended`."""
        share = (self.settings.shares or [])[source]
        own = {number: each for number, each in enumerate(strata) if each.source == source}
        # In pieces of half a chunk, little is tokenised that the last chunk does not need.
        size = max(1, int(share * self.settings.unit_bytes / 2))
        given = after.tokens.get(source, 0)
        for entries, _ in self._tokenised(cut(self.curator.read(own, after), size)):
            if len(entries):
                lengths = Ragged.from_arrow(entries["ids 0"], self.dtype).lengths
                tokens = given + np.cumsum(lengths)
                given = int(tokens[-1])
                yield with_columns(entries, tokens=tokens, due=(tokens - lengths / 2) / share)
        ended.append(source)

    def _tokenised(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Screen and tokenise the pieces in order, and some ahead where there are threads."""
        if self.threads == 1:
            yield from map(self._tokenise, pieces)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            pending: deque[Future[Piece]] = deque()
            for piece in pieces:
                pending.append(pool.submit(self._tokenise, piece))
                if len(pending) >= self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _tokenise(self, piece: Piece) -> Piece:
        """Screen some entries, and add their ids as columns, so that they can be mixed."""
        entries = self.curator.screen(piece[0])
        kept = is_usable(entries)
        encoded = self.encode(Ragged.from_arrow(usable(entries)["text"]))

        def column(values: Any, lengths: Any) -> pa.Array:
            spread = np.zeros(len(entries), np.int64)
            spread[kept] = lengths
            return Ragged(values, offsets_of(spread)).to_arrow()

        columns = {
            f"ids {number}": column(encoded.ids[arm].values, encoded.ids[arm].lengths)
            for number, arm in enumerate(self.settings.formats)
        }
        numbers = np.bincount(encoded.number_document, minlength=int(kept.sum()))
        columns["digits"] = column(encoded.number_digits, numbers)
        columns["fallback"] = pa.repeat(pa.scalar(encoded.fallback_cause, pa.string()), len(kept))
        return with_columns(entries, **columns), piece[1]

    def _encoded(self, entries: Entries) -> Encoded:
        """Gather the columns that `_tokenise` added."""
        documents = usable(entries.drop_columns("text"))
        ids = {
            arm: Ragged.from_arrow(documents[f"ids {number}"], self.dtype)
            for number, arm in enumerate(self.settings.formats)
        }
        digits = Ragged.from_arrow(documents["digits"], np.int64)
        number_document = np.repeat(np.arange(len(digits)), digits.lengths)
        causes = documents["fallback"].drop_null()[:1].to_pylist()
        return Encoded(ids, number_document, digits.values, next(iter(causes), None))
