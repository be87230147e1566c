"""What a run records for a report's methods, and how that reaches whatever is made from it."""

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.provenance import DataRecord, Hardware, SourceRecord
from numerologic_core.artifacts.run import RunManifest, milestones
from numerologic_core.artifacts.storage import Folder
from numerologic_core.modeling.devices import Placement
from numerologic_core.modeling.models import describe
from pretrain.export import export
from tests.pretrain.helpers import quick_train, stop_after, weights
from tests.support import ROOT

STORED = ROOT / "tests" / "stored" / "v1"


def test_a_milestone_and_an_uploaded_export_keep_the_runs_record(quick_run, tmp_path):
    record = describe(quick_run).provenance
    trained = sum(weight.numel() for weight in weights(quick_run).values())
    assert record.optimizer.trained_parameters == trained
    assert record.versions["train"] == RunManifest.read(Folder.at(quick_run)).versions
    export(quick_run, tmp_path)
    for name in ("manifest.json", "plan.json"):
        (tmp_path / name).unlink()
    assert describe(tmp_path).provenance == describe(milestones(quick_run)[0]).provenance == record


def test_a_run_that_goes_on_elsewhere_records_both_devices(
    tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    first, second = Hardware(name="first"), Hardware(name="second", count=2)
    monkeypatch.setattr(Placement, "hardware", lambda _: first)
    stop_after(monkeypatch, 1, tiny_dataset, tiny_model, tmp_path)
    stop_after(monkeypatch, 2, tiny_dataset, tiny_model, tmp_path)
    monkeypatch.setattr(Placement, "hardware", lambda _: second)
    quick_train(tiny_dataset, tiny_model, tmp_path)
    assert describe(tmp_path).provenance.hardware == {"train": [first, second]}


def test_folders_of_version_1_give_what_they_have():
    record = describe(STORED / "run").provenance
    assert record.versions["train"]["numerologic"] == "0.1.0"
    assert not (record.data or record.optimizer or record.hardware)
    data = DataRecord.of(Dataset(STORED / "dataset"), "plain")
    assert data.sources == [SourceRecord(name="corpus.txt")] and data.tokens == 1024


def test_a_source_on_the_hub_keeps_its_whole_name_and_its_revision():
    place = {"location": "hf://datasets/lab/web", "revision": "abc"}
    source = Dataset(STORED / "dataset").manifest.source.model_copy(update=place)
    record = SourceRecord.of(source, {"split": "train", "source": place["location"]})
    assert record == SourceRecord(name="lab/web", revision="abc", split="train")
