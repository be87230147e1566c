"""A dataset that adds arms to a finished one, and the checks that it holds the same text.

The finished dataset is never touched. All of its arms are built again beside the new ones, since
they decide how the chunks are matched, and they must come out as they were.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from numerologic_core.artifacts import folders
from numerologic_core.artifacts.dataset import VALIDATION_TEXT, Dataset, Extended, Rows, shard_path
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError
from pipeline.sources.changes import changed_source
from pipeline.sources.files.listing import Listing
from pipeline.writing.finalize import EXTENDS
from pipeline.writing.shards import ShardRecord

_MAY_DIFFER = ("formats", "format_fingerprints", EXTENDS)


class NotExtensible(UsageError):
    """The new arms cannot be built on the text of the finished dataset."""


class Extension:
    """The addition of arms to the finished dataset at `location`, which gives it these formats."""

    def __init__(self, location: AnyPath, formats: Sequence[str]):
        self._original = original = Dataset(location)
        self.original_plan = folders.planned_settings(original.folder)
        self._old = list(original.manifest.arms)
        self._new = [name for name in formats if name not in self._old]
        if not self._new or list(formats) != self._old + self._new:
            raise UsageError(
                f"To add arms to {original.folder}, give its own formats first "
                f"({', '.join(self._old)}), and then at least one more."
            )
        for arm in self._old:
            original.format(arm)  # This refuses one that has been edited.

    @property
    def record(self) -> Extended:
        """What the new dataset records of the first one, also if that has been extended before."""
        manifest = self._original.manifest
        return Extended(identity=manifest.identity, arms=manifest.original_arms)

    def check_plan(self, plan: Mapping[str, Any]) -> None:
        """Refuse a plan that differs from the finished dataset's in more than its new formats."""
        for name, old, new in folders.differences(self.original_plan, json.loads(json.dumps(plan))):
            if name.partition(".")[0] not in _MAY_DIFFER:
                raise self._refusal(f"it was built with {name}={old}, and not with {name}={new}")

    def check_held_out(self, held_out: pa.Table, listings: Sequence[Listing]) -> None:
        """Refuse held-out documents that are not those of the finished dataset."""
        if not held_out["text"].equals(self._original.read_table(VALIDATION_TEXT)["text"]):
            raise self.different("its held-out documents", listings)

    def check_lengths(self, records: Sequence[ShardRecord], listings: Sequence[Listing]) -> None:
        """Refuse a new arm whose tokens do not fill the rows that the old arms have."""
        manifest = self._original.manifest
        if manifest.match != "tokens" or self._changed_source(listings):
            return
        first = self._old[0]
        by_shard = {s.name.removesuffix("-trimmed"): s.unit_rows[first] for s in manifest.shards}
        for record in records:
            needed = by_shard.get(record.shard.name, [])
            chunks = zip_longest(record.shard.unit_rows[first], needed, fillvalue=0)
            if any(rows < old_rows for rows, old_rows in chunks):
                shortest = min(self._new, key=lambda arm: record.arms[arm].read_tokens)
                raise self._refusal(
                    f"{shortest} writes some of the text in fewer tokens than any of its arms, and "
                    "so cannot fill their rows"
                )

    def check_shards(
        self, folder: Folder, records: Sequence[ShardRecord], listings: Sequence[Listing]
    ) -> None:
        """Refuse the shards in `folder` unless the old arms have the rows that they had."""
        shards = self._original.manifest.shards
        records = [record for record in records if record.tokens]
        if [record.shard.name for record in records] != [shard.name for shard in shards]:
            raise self.different("its shards", listings)
        for record in records:
            for arm in self._old:
                name = shard_path(arm, record.shard.name)
                same_bytes = record.files[name] == self._original.manifest.files[name]
                if not (same_bytes or self._same_rows(folder, name)):
                    raise self.different(f"the rows of {name}", listings)

    def _same_rows(self, folder: Folder, name: str) -> bool:
        """Compare a shard's rows, which another pyarrow or wider ids would store in other bytes."""
        old = self._original.read_shard(name)
        new = [Rows.of(batch) for batch in pa.ipc.open_stream(folder.read(name))]
        return len(old) == len(new) and all(
            np.array_equal(before.input_ids, after.input_ids)
            and np.array_equal(before.lengths, after.lengths)
            for before, after in zip(old, new, strict=True)
        )

    def _changed_source(self, listings: Sequence[Listing]) -> str | None:
        """Return the location of a source whose files are not those that the dataset read."""
        return changed_source(listings, self._original.manifest, self._original.folder)

    def different(self, what: str, listings: Sequence[Listing]) -> NotExtensible:
        """Return the error for a part of the dataset that has not come out as it was."""
        if source := self._changed_source(listings):
            return self._refusal(f"the files of {source} have changed, and with them {what}")
        return self._refusal(
            f"{what} came out differently this time, as they may in another release"
        )

    def _refusal(self, cause: str) -> NotExtensible:
        return NotExtensible(
            f"Cannot add {', '.join(self._new)} to {self._original.folder}: {cause}. Run all the "
            "arms together in a new experiment folder."
        )
