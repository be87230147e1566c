"""Adding arms to a finished dataset, in a second folder."""

import json
import shutil

import pytest

from numerologic.experiments.recipe_file import PACKAGED
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import RunError, UsageError
from pipeline import build
from pipeline.verify import verify
from pretrain.schedule import make_schedule
from pretrain.settings import TrainSettings
from tests import support
from tests.pipeline.reading import checksums

OLD = ["plain", "numerologic"]
NEW = [*OLD, "braces"]
REMEDY = "in a new experiment folder"


def batches(dataset, arm):
    schedule = make_schedule(Dataset(dataset), arm, TrainSettings(batch_tokens=256))
    return [rows.input_ids.tolist() for rows in schedule.batches()]


def row_order(dataset, arm):
    """Return the index of each row in the order in which training reads them."""
    rows = [row for chunk in Dataset(dataset).chunks(arm) for row in chunk.input_ids.tolist()]
    return [rows.index(row) for batch in batches(dataset, arm) for row in batch]


@pytest.mark.parametrize("match", ["tokens", "documents"])
def test_invariant_7_old_arms_read_the_same_rows_in_the_same_order(make, match):
    options = {"match": match, "tokens": 100 * 64}
    first = make("first", **options)
    before = checksums(first)
    second = make("second", extends=first, formats=NEW, **options)
    third = make("third", extends=second, formats=[*NEW, "control-for-braces"], **options)
    assert checksums(first) == before
    assert "extends" not in (first / "plan.json").read_text()
    assert "extends" not in (first / "manifest.json").read_text()
    for out in (second, third):
        assert verify(out).startswith("OK")
        assert Dataset(out).manifest.identity == Dataset(first).manifest.identity
        assert Dataset(out).validation_texts() == Dataset(first).validation_texts()
        assert batches(out, "numerologic") == batches(first, "numerologic")
    assert batches(third, "braces") == batches(second, "braces")
    if match == "tokens":
        assert row_order(third, "control-for-braces") == row_order(first, "plain")


def test_it_resumes_repeats_and_repairs(make, monkeypatch):
    def fail(*arguments, **keywords):
        raise RunError("Interrupted.")

    options = {"extends": make("first", tokens=3000), "formats": NEW, "tokens": 3000}
    with monkeypatch.context() as patch, pytest.raises(RunError, match="Interrupted"):
        patch.setattr(build, "finalize", fail)
        make(**options)
    finished = checksums(out := make(**options))
    assert checksums(make(**options)) == finished
    next(out.glob("braces/train/*.arrow")).unlink()
    assert checksums(make(**options)) == finished
    with pytest.raises(UsageError, match="was built with extends"):
        make(formats=NEW, tokens=3000)


@pytest.mark.parametrize("tokens", ["all", 3000])
def test_a_format_that_cannot_fill_the_rows_is_refused(make, tmp_path, tokens):
    options = {"tokens": tokens, "unit_bytes": 1000}
    first = make("first", formats=["numerologic"], **options)
    with pytest.raises(UsageError, match=f"plain writes some of the text in fewer.*{REMEDY}"):
        make(extends=first, formats=["numerologic", "plain"], **options)
    assert not checksums(tmp_path / "out")


def test_other_settings_are_refused_before_anything_is_written(make, tmp_path):
    first = make("first", tokens=640)
    with pytest.raises(UsageError, match=f"seed=0, and not with seed=1.*{REMEDY}"):
        make(extends=first, formats=NEW, tokens=640, seed=1)
    for formats in (OLD, NEW[::-1], ["plain", "braces"]):
        with pytest.raises(UsageError, match=r"its own formats first \(plain, numerologic\)"):
            make(extends=first, formats=formats, tokens=640)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("held_out", "part"), [(4, "its held-out documents"), (0, "the rows of")])
def test_a_source_that_has_changed_is_refused(make, tmp_path, held_out, part):
    source = support.write_parquet(tmp_path / "a.parquet", support.documents(40))
    options = {"source": source, "tokens": 640, "validation_docs": held_out}
    first = make("first", **options)
    support.write_parquet(source, support.documents(40, seed=1))
    with pytest.raises(UsageError, match=f"have changed, and with them {part}.*{REMEDY}"):
        make(extends=first, formats=NEW, **options)
    assert not checksums(tmp_path / "out")


def test_a_dataset_of_version_1_takes_another_arm(make, tmp_path):
    stored = support.ROOT / "tests" / "stored" / "v1"
    first, source = shutil.copytree(stored / "dataset", tmp_path / "v1"), PACKAGED / "sample"
    plan = json.loads((first / "plan.json").read_text())
    plan["settings"]["source"] = str(source / "corpus.txt")
    (first / "plan.json").write_text(json.dumps(plan))
    settings = {key: plan["settings"][key] for key in ("source", "tokens", "unit_bytes")}
    out = make(
        extends=first, formats=NEW, tokenizer=str(stored / "model"), validation_docs=2, **settings
    )
    assert verify(out).startswith("OK")
    run = json.loads((stored / "run" / "manifest.json").read_text())
    assert Dataset(out).manifest.identity == run["dataset"]
    assert row_order(out, "braces") == row_order(first, "plain")
