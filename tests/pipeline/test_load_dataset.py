"""`datasets.load_dataset` gives the rows that `load_from_disk` gives."""

import datasets
import pytest

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.problems.problem import Problem
from pipeline.verify import codecs_of
from pipeline.writing.problems import Layout, build_problems
from tests.support import ROOT


@pytest.fixture
def load(tmp_path):
    def load(folder, *config, **options):
        cache = str(tmp_path / "cache")
        return datasets.load_dataset(str(folder), *config, cache_dir=cache, **options)

    return load


def assert_loads(load, out, columns, splits=("train", "validation")):
    for arm in ("plain", "numerologic"):
        stored = datasets.load_from_disk(out / arm)
        for loaded in (load(out / arm), load(out, arm), load(out / arm, streaming=True)):
            assert tuple(loaded) == splits
            for split in splits:
                assert loaded[split].column_names == columns and len(stored[split])
                assert list(loaded[split]) == list(stored[split])


@pytest.mark.parametrize(
    ("match", "columns"), [("tokens", ["input_ids"]), ("documents", ["input_ids", "loss_mask"])]
)
def test_an_arm_of_text_in_training_order(make, load, match, columns, monkeypatch):
    monkeypatch.setattr("pipeline.job.partitions._PARTITION_CHUNKS", 2)  # Their shards take turns.
    out = make(match=match, tokens=20_000)
    names = [shard.name for shard in Dataset(out).manifest.shards]
    assert names != sorted(names)
    assert_loads(load, out, columns)
    with pytest.raises(ValueError, match="Config name is missing"):
        load(out)


def test_matched_on_tokens_the_validation_rows_are_full_and_hold_no_padding(make, load):
    dataset = Dataset(out := make(tokens=1000))
    for arm, codec in codecs_of(dataset).items():
        ids = [id for text in dataset.validation_texts() for id in codec.encode_document(text)]
        rows = [ids[start : start + 64] for start in range(0, len(ids) - 63, 64)]
        assert list(load(out / arm, split="validation")["input_ids"]) == rows


def test_without_held_out_rows_there_is_no_validation_split(make, load):
    assert_loads(load, make(tokens=1000, validation_docs=0), ["input_ids"], ("train",))


def test_the_cache_tells_apart_two_datasets_whose_files_have_the_same_names(make, load):
    for seq_len in (32, 64):
        assert_loads(load, make(f"{seq_len}/out", tokens=640, seq_len=seq_len), ["input_ids"])


def test_an_arm_of_problems(load, tmp_path):
    problems = [Problem("t", f"{a}+{a}=", str(2 * a)) for a in range(20)]
    layout = Layout("characters", ("plain", "numerologic"), 256, targets_only=True)
    build_problems(lambda: (problems[:15], problems[15:]), {"seed": 0}, layout, tmp_path / "out")
    assert_loads(load, tmp_path / "out", ["input_ids", "loss_mask"])


def test_a_dataset_of_version_1_loads_a_split_at_a_time(load):
    arm = ROOT / "tests" / "stored" / "v1" / "dataset" / "plain"
    for split, stored in datasets.load_from_disk(arm).items():
        assert list(load(arm, data_files={split: f"{split}/*.arrow"})[split]) == list(stored)
