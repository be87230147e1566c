from collections import Counter

import numpy as np
import pytest

from numerologic_core.artifacts.dataset import Dataset, Rows
from numerologic_core.processes import ProcessGroup
from pretrain.loop import micro_batches
from pretrain.objective import IGNORE
from pretrain.schedule import make_schedule
from pretrain.settings import TrainSettings

ARMS = ("plain", "numerologic")


def schedule(dataset, arm="plain", **settings):
    return make_schedule(Dataset(dataset), arm, TrainSettings(**{"batch_tokens": 320} | settings))


def rows_read(schedule, done=0):
    """Return (chunk, index in it) for each row that is read."""
    where = {
        row.tobytes(): (chunk, index)
        for chunk, rows in enumerate(schedule.dataset.chunks(schedule.arm))
        for index, row in enumerate(rows.input_ids)
    }
    return [where[row.tobytes()] for batch in schedule.batches(done) for row in batch.input_ids]


def test_invariant_7_fair_order_of_chunks_matched_on_tokens(tiny_dataset):
    plain, rewritten = (schedule(tiny_dataset, arm, tokens=5000, seed=3) for arm in ARMS)
    read = rows_read(plain)
    assert read == rows_read(rewritten)
    assert read != sorted(read) and read != rows_read(schedule(tiny_dataset, tokens=5000, seed=4))
    assert [chunk for chunk, _ in read] == sorted(chunk for chunk, _ in read)
    assert sorted(read) == sorted(rows_read(schedule(tiny_dataset)))[: 5000 // 64]


def test_invariant_7_fair_epochs_matched_on_documents(padded_dataset):
    settings = {"passes": 2, "batch_tokens": 64, "milestone_tokens": 3000}
    plain, rewritten = (schedule(padded_dataset, arm, **settings) for arm in ARMS)
    assert rewritten.steps > plain.steps and rewritten.budget == plain.budget
    reached = []
    for arm in (plain, rewritten):
        read = rows_read(arm)
        assert set(Counter(read).values()) == {2} and len(read) == arm.rows
        assert read[: arm.rows // 2] != read[arm.rows // 2 :]
        reached.append({tokens: read[step - 1][0] for step, tokens in arm.milestones.items()})
    assert reached[0] == reached[1] and len(reached[0]) == 5


def test_resuming_at_any_step_gives_the_remaining_rows(padded_dataset):
    whole = schedule(padded_dataset, passes=2, tokens=12_000, batch_tokens=7 * 64)
    read = rows_read(whole)
    for done in range(whole.steps):
        assert rows_read(whole, done) == read[7 * done :]


def test_resuming_opens_no_earlier_shard(tiny_dataset, monkeypatch):
    late, opened = schedule(tiny_dataset), []
    read = Dataset.read_shard
    monkeypatch.setattr(Dataset, "read_shard", lambda *a: opened.append(a[1]) or read(*a))
    assert len(list(late.batches(late.steps - 1))) == 1
    assert opened and f"plain/train/{late.dataset.manifest.shards[0].name}.arrow" not in opened


def test_the_rate_warms_up_and_decays(tiny_dataset):
    default = schedule(tiny_dataset, batch_tokens=None)
    rates = [default.rate(step) for step in range(default.steps)]
    assert rates[:4] == [0.25, 0.5, 0.75, 1]
    assert rates[3:] == sorted(rates[3:], reverse=True)
    assert rates[-1] == pytest.approx(0.1, abs=1e-3)


def test_masked_prompts_and_padding_are_no_targets():
    rows = Rows(np.array([[5, 6, 7, 8, 0, 0]]), np.array([[0, 0, 1, 1, 0, 0]], dtype=bool))
    (first,), (second,) = (micro_batches(rows, ProcessGroup(rank, 2), 1) for rank in (0, 1))
    assert first.input_ids.tolist() == [[5, 6, 7, 8]]
    assert first.labels.tolist() == [[IGNORE, 7, 8, IGNORE]]
    assert (second.labels == IGNORE).all()
