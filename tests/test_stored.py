"""Folders that an earlier release stored still open, whole."""

import json
import shutil

import datasets
import pyarrow.parquet as pq
import pytest

from numerologic.experiments.recipe_file import PACKAGED
from numerologic_core.artifacts.folders import FORMAT_VERSION
from tests.support import ROOT

STORED = ROOT / "tests" / "stored"
RELEASES = ("v1", "v1-0.2.0")


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / request.param, tmp_path / "stored")
    shutil.copytree(STORED / "v1" / "model", folder / "model", dirs_exist_ok=True)
    # As the manual says to do for a local base model that has moved.
    file = folder / "run" / "adapter_config.json"
    moved = {"base_model_name_or_path": str(folder / "model")}
    file.write_text(json.dumps(json.loads(file.read_text()) | moved))
    monkeypatch.chdir(folder)
    return folder


def test_every_format_version_has_stored_folders():
    assert {folder.name for folder in STORED.glob("v*")} == set(RELEASES)
    assert {f"v{version}" for version in range(1, FORMAT_VERSION + 1)} <= set(RELEASES)


def test_a_stored_dataset_verifies_loads_and_trains(stored, cli):
    assert cli("verify", "dataset").out.startswith("OK")
    assert "<sn>" in cli("inspect", "dataset").out
    assert datasets.load_from_disk("dataset/numerologic")["train"].shape == (16, 1)
    cli("train", "dataset", "--arm", "plain", "--model", "model", "--out", "new")
    manifests = [json.loads((stored / run / "manifest.json").read_text()) for run in ("run", "new")]
    assert manifests[0]["dataset"] == manifests[1]["dataset"] and manifests[1]["tokens"] == 1024


def test_a_stored_run_still_gives_its_stored_scores(stored, cli):
    questions = ["--mmlu", PACKAGED / "sample" / "questions", "--label", "sample", "--limit", 1]
    columns = {"questions": "logprobs", "heldout": "number_bits"}
    if (stored / "scores" / "cloze.parquet").exists():
        questions += ["--style", "both"]
        columns |= {"cloze": "logprobs_normalized", "numbers": "magnitude_margin"}
    cli("evaluate", "run", *questions, "--dataset", "dataset", "--out", "again")
    for name, column in columns.items():
        old, new = (pq.read_table(f"{out}/{name}.parquet")[column] for out in ("scores", "again"))
        for before, now in zip(old.to_pylist(), new.to_pylist(), strict=True):
            assert now == pytest.approx(before, rel=1e-4, abs=1e-4)
    cli("export", "run", "--out", "merged")
    assert cli("generate", "merged", "In 1999").out == cli("generate", "run", "In 1999").out


@pytest.mark.usefixtures("svg_only")
def test_stored_scores_make_a_report(stored, cli):
    cli("report", "scores", "untouched", "--out", "report")
    found = json.loads((stored / "report" / "report.json").read_text())
    assert found["slices"]["all"]["n"] == 8
    assert found["slices"]["all"]["scores"] == {"untouched": 0.375, "numerologic": 0.375}
    bits = {"untouched": 6.5401, "numerologic": 7.6290}
    assert found["heldout"]["all"]["scores"] == pytest.approx(bits, abs=1e-4)


@pytest.mark.parametrize("stored", ["v1-0.2.0"], indirect=True)
def test_a_stored_experiment_goes_on_from_its_checkpoint(stored, cli):
    assert "1 finished, 1 stopped, 2 waiting" in cli("status", "experiment").out
    run = "add-int-2/runs/plain-seed0"
    assert "after step 2" in cli("run", "recipe.yaml", "--out", "experiment", "--job", run).err
    assert cli("verify", f"experiment/{run}").out.startswith("OK")
