"""Which rows each step reads: a pure function of the dataset, the settings and the step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from numerologic_core.artifacts.dataset import Dataset, Rows, shard_path
from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, format_name, is_name
from numerologic_core.options import option
from pretrain import mixing
from pretrain.settings import TrainSettings

_DEFAULT_STEPS = 100
_LARGEST_DEFAULT_BATCH = 65_536
_WARM_UP = 0.03
FINAL_RATE = 0.1


@dataclass(frozen=True)
class Schedule:
    """The order in which a run reads the rows of one arm, and the steps that it takes."""

    dataset: Dataset
    arm: str
    seed: int
    budget: int  # Tokens of the first arm, the same figure in every arm.
    rows: int
    batch_rows: int
    milestones: dict[int, int]  # From a step to the token count that names its milestone.

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.batch_rows)

    @property
    def warmup_steps(self) -> int:
        return math.ceil(self.steps * _WARM_UP)

    @property
    def seq_len(self) -> int:
        return self.dataset.manifest.seq_len

    def rate(self, step: int) -> float:
        """Return the share of the full learning rate after `step` steps: warm-up, then cosine."""
        warm = self.warmup_steps
        if step < warm:
            return (step + 1) / warm
        angle = math.pi * (step - warm) / max(1, self.steps - warm)
        return FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(angle)) / 2

    def batches(self, done: int = 0) -> Iterator[Rows]:
        """Yield the rows of each step after the first `done`, whose data is not read."""
        held: list[Rows] = []
        missing = self.batch_rows
        for chunk, order in self._chunks(done * self.batch_rows):
            while len(order):
                taken, order = order[:missing], order[missing:]
                mask = None if chunk.loss_mask is None else chunk.loss_mask[taken]
                held.append(Rows(chunk.input_ids[taken], mask))
                missing -= len(taken)
                if not missing:
                    yield _joined(held)
                    held, missing = [], self.batch_rows
        if held:
            yield _joined(held)

    def _chunks(self, skip: int) -> Iterator[tuple[Rows, np.ndarray]]:
        """Yield the chunks of every epoch, each with the indices of the rows to read, shuffled."""
        starts = np.cumsum([0, *self.dataset.chunk_rows(self.arm)])
        first_epoch, offset = divmod(skip, int(starts[-1]))
        first = int(np.searchsorted(starts, offset, side="right")) - 1
        for epoch in range(first_epoch, math.ceil(self.rows / starts[-1])):
            kinds = self._row_kinds(first)
            for index, chunk in enumerate(self.dataset.chunks(self.arm, first), first):
                start = int(epoch * starts[-1] + starts[index])
                # A chunk that the budget cuts gives its first rows, so the arms share their text.
                size = min(len(chunk.input_ids), self.rows - start)
                rng = np.random.default_rng([self.seed, epoch, index])
                mixed = mixing.is_mixed(self.dataset)
                order = mixing.spread(next(kinds)[:size], rng) if mixed else rng.permutation(size)
                yield chunk, order[max(0, skip - start) :]
                if start + size >= self.rows:
                    return
            first = 0

    def _row_kinds(self, start: int) -> Iterator[np.ndarray]:
        """Yield the kinds of the rows of each chunk, from chunk `start` on."""
        for shard in self.dataset.manifest.shards:
            rows = shard.unit_rows[self.arm]
            if start < len(rows):
                kinds = mixing.row_kinds(self.dataset, shard, self.arm)
                yield from np.split(kinds, np.cumsum(rows)[:-1])[start:]
            start = max(0, start - len(rows))


def _joined(parts: list[Rows]) -> Rows:
    masks = [part.loss_mask for part in parts if part.loss_mask is not None]
    ids = np.concatenate([part.input_ids for part in parts])
    return Rows(ids, np.concatenate(masks) if masks else None)


def check_shards(schedule: Schedule) -> None:
    """Find a missing or cut shard now, and not hours into a run. Checksums follow as it is read."""
    dataset = schedule.dataset
    sizes = dataset.folder.sizes(schedule.arm)
    rows = 0
    for shard in dataset.manifest.shards:
        name = shard_path(schedule.arm, shard.name)
        if rows < schedule.rows and sizes.get(name) != dataset.manifest.files[name].bytes:
            dataset.read_checked(name)
        rows += sum(shard.unit_rows[schedule.arm])


def _less_than_a_row(name: str, tokens: int, seq_len: int, otherwise: str = "") -> UsageError:
    given = option(name, tokens, stage="train")
    return UsageError(f"{given} is less than one row. Give at least {seq_len:,}{otherwise}.")


def batch_rows(settings: TrainSettings, seq_len: int, rows: int) -> int:
    """Return the number of rows per step, for a run of `rows` rows."""
    if settings.batch_tokens is None:
        return max(1, min(rows // _DEFAULT_STEPS, _LARGEST_DEFAULT_BATCH // seq_len))
    if settings.batch_tokens < seq_len:
        raise _less_than_a_row("batch_tokens", settings.batch_tokens, seq_len)
    return settings.batch_tokens // seq_len


def make_schedule(dataset: Dataset, arm: str | Format, settings: TrainSettings) -> Schedule:
    """Plan a run of one arm, given by its name, as a `Format` or as `file.py:Class`.

    The budget and the milestones count the dataset's first arm. Where arms are matched on
    documents, another arm stops at the same point in the text, and so after more rows.
    """
    arm = dataset.format(arm if is_name(arm) else format_name(arm)).name
    manifest = dataset.manifest
    first_name, first = next(iter(manifest.arms.items()))
    first_starts = np.cumsum([0, *dataset.chunk_rows(first_name)])
    own_starts = np.cumsum([0, *dataset.chunk_rows(arm)])

    def first_rows(tokens: int) -> int:
        return tokens * first.rows // first.tokens

    def own_rows(tokens: int) -> int:
        if manifest.match == "tokens":
            return first_rows(tokens)
        epochs, rest = divmod(first_rows(tokens), first.rows)
        return int(
            epochs * own_starts[-1] + round(float(np.interp(rest, first_starts, own_starts)))
        )

    available = first.tokens * settings.epochs
    budget = settings.tokens or available
    total = first_rows(budget)
    if total > first.rows * settings.epochs:
        raise UsageError(
            f"{option('tokens', budget, stage='train')} is more than the {available:,} that "
            f"{dataset.folder} gives. Ask for fewer, build a larger dataset, or raise "
            f"{option('epochs', stage='train')}."
        )
    if total < 1:
        raise _less_than_a_row("tokens", budget, manifest.seq_len)
    batch = batch_rows(settings, manifest.seq_len, total)
    rows = max(1, own_rows(budget))
    every = settings.milestone_tokens
    if 0 < every < manifest.seq_len:
        raise _less_than_a_row("milestone_tokens", every, manifest.seq_len, ", or 0 for none")
    marks = range(every, budget, every) if every else ()
    milestones = {math.ceil(own_rows(mark) / batch): mark for mark in marks}
    milestones.pop(math.ceil(rows / batch), None)  # The run itself stands for the last step.
    budget = total * first.tokens // first.rows
    return Schedule(dataset, arm, settings.seed, budget, rows, batch, milestones)
