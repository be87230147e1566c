"""The opening of a source, from which a build learns what the whole of it will give."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
from rich.filesize import decimal

from numerologic_core.errors import UsageError
from numerologic_core.options import option
from pipeline.curation.curator import Curator, usable
from pipeline.sources.entries import Entries, cut
from pipeline.sources.ragged import Ragged
from pipeline.sources.strata import Stratum
from pipeline.tokenization.encoder import Encoded

_FILTERED_BYTES = 2**24  # This much is read where a filter may keep few documents.
_TOKENISED_BYTES = 2**18
_UNREAD_BYTES = 2**25  # A source with less unread text is read to its end, and never estimated.
_SIZE_MARGIN = 1.5  # A source may hold this many times the text that it is expected to.


class Sample:
    """The first documents of one source, drawn from all its strata and curated."""

    def __init__(
        self,
        partitions: Sequence[Sequence[Stratum]],
        curator: Curator,
        encode: Callable[[Ragged], Encoded],
        chunk_bytes: int,
    ):
        self.size = sum(stratum.size for strata in partitions for stratum in strata)
        self.source = curator.sources[partitions[0][0].source]
        self.first_files = [stratum.parts[0].file for stratum in partitions[0]]
        self._unread: Iterator[Entries] = (
            curator.screen(entries)
            for strata in partitions
            for entries, _ in cut(curator.read(dict(enumerate(strata))), chunk_bytes, as_read=True)
        )
        self._opening: list[Entries] = []
        self.read_bytes = self.kept_bytes = self.kept_documents = 0
        enough = _FILTERED_BYTES if self.source.min_numbers_per_kb else 1
        for entries in self._unread:
            self._opening.append(entries)
            self._count(entries)
            if self.read_bytes >= (enough if self.kept_documents else _FILTERED_BYTES):
                break
        self.entries = pa.concat_batches(self._opening)
        texts = Ragged.from_arrow(usable(self.entries)["text"])
        texts = texts.head(min(len(texts), int(texts.row_of(_TOKENISED_BYTES)) + 1))
        self.tokens_per_byte = {
            arm: (len(ids.values) + 1) / (len(texts.values) + 1)
            for arm, ids in encode(texts).ids.items()
        }
        # Fixed now, since what is read later depends on how many documents are held out.
        self.kept_share = (self.kept_bytes + 1) / (self.read_bytes + 1)

    def _count(self, entries: Entries) -> None:
        kept = usable(entries.select(["problem", "bytes"]))["bytes"].to_numpy()
        self.read_bytes += int(entries["bytes"].to_numpy().sum())
        self.kept_bytes += int(kept.sum())
        self.kept_documents += len(kept)

    def read_on(self) -> Iterator[Entries]:
        """Yield the source from its start, chunk by chunk. It can be done only once."""

        def counted(entries: Entries) -> Entries:
            self._count(entries)
            return entries

        return chain(self._opening, map(counted, self._unread))

    @property
    def first_arm_rate(self) -> float:
        """The first arm's tokens for each byte that is kept."""
        return next(iter(self.tokens_per_byte.values()))

    @property
    def tokens(self) -> float:
        """About how many tokens the first arm would get from all of the source."""
        return self.size * self.kept_share * self.first_arm_rate

    @property
    def most_documents(self) -> float:
        """A high bound on the documents that another sample of this size would keep."""
        return self.kept_documents + 3 * math.sqrt(self.kept_documents + 1)

    @property
    def most_tokens(self) -> float:
        """A high bound on `tokens`, which is infinite if the source is soon read to its end."""
        if self.size - self.read_bytes < _UNREAD_BYTES:
            return math.inf
        document_bytes = self.read_bytes / max(1, len(self.entries))
        if self.kept_documents:
            document_bytes = max(document_bytes, self.kept_bytes / self.kept_documents)
        margin = (self.most_documents - self.kept_documents) * document_bytes
        share = min(1.0, (self.kept_bytes + margin) / max(1, self.read_bytes))
        return _SIZE_MARGIN * self.size * share * self.first_arm_rate

    def describe(self) -> str:
        """Say how much the sample has kept."""
        threshold = self.source.min_numbers_per_kb
        filtered = f" with {option('min_numbers_per_kb', f'{threshold:g}')}" if threshold else ""
        return (
            f"Of the first {decimal(self.read_bytes)} of {self.source.path}, "
            f"{self.kept_documents:,} documents and {decimal(self.kept_bytes)} are kept{filtered}"
        )


def check_supply(samples: Sequence[Sample], shares: Sequence[float] | None, budget: int) -> None:
    """Refuse a budget that the sources are very unlikely to meet, before they are read."""
    needs = [(samples, float(budget))]
    if shares:
        needs = [([sample], budget * share) for sample, share in zip(samples, shares, strict=True)]
    for group, needed in needs:
        if sum(sample.most_tokens * sample.source.max_epochs for sample in group) < needed:
            tokens = sum(sample.tokens for sample in group)
            remedies = [option("tokens")]
            if any(sample.source.min_numbers_per_kb for sample in group):
                remedies.append(option("min_numbers_per_kb"))
            repeats = f", or allow repeats with {option('max_epochs')}" if shares else ""
            raise UsageError(
                f"{'. '.join(sample.describe() for sample in group)}. At that rate all of it gives "
                f"about {tokens:,.0f} tokens, and {needed:,.0f} are needed. Lower "
                f"{' or '.join(remedies)}{repeats}. "
                f"{option('tokens', 'all')} takes whatever there is."
            )
