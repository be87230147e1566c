"""Whatever happens to a stored file, a reader gives the same result or refuses it by name."""

import hashlib
import json
import os
import shutil

import pytest
import torch

from evaluation.probe.probe import read_results
from evaluation.problems.answers import Answers
from evaluation.report.reading.scores import read_folder
from evaluation.scoring.summary import figures
from numerologic_core.artifacts import checksums
from numerologic_core.artifacts.dataset import Dataset, index_path
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import describe
from pipeline.verify import codecs_of, verify
from tests.damage.harm import UNCHECKED, files_in, flip, harms
from tests.support import ROOT

RUN, SCORES = "experiment/runs/numerologic-seed0", "experiment/scores/numerologic-seed0"


def dataset(folder):
    data = Dataset(folder)
    manifest = data.manifest
    rows = [chunk.input_ids.tolist() for arm in manifest.arms for chunk in data.chunks(arm)]
    index = [data.read_table(index_path(shard.name)) for shard in manifest.shards]
    ids = [codec.encode("It rose by 42.") for codec in codecs_of(data).values()]
    return manifest, rows, index, ids, data.validation_texts()


def model(folder):
    loaded = load_model(folder)
    logits = loaded.model(torch.tensor([loaded.codec.encode("It rose by 42.")])).logits
    return loaded.info, logits.tolist(), loaded.tokenizer.backend_tokenizer.to_str()


def scores(folder):
    return read_folder(Folder.at(folder)).checksum(), figures(folder)


@pytest.mark.parametrize(
    ("name", "part", "read"),
    [
        ("experiment/dataset", "", dataset),
        (RUN, "", model),
        (RUN, "milestones/1024", model),
        ("scratch", "milestones/24", model),
        ("export", "", model),
        (SCORES, "", scores),
        ("answers", "", Answers.read),
        ("probe", "", read_results),
    ],
)
def test_invariant_11_a_reader_is_unmoved_or_names_the_file(copy, name, part, read):
    folder = copy(name) / part
    expected, refusals = read(folder), 0
    for file in files_in(folder):
        if "milestones" in file.relative_to(folder).parts:
            continue
        for harm in harms(file, flips=3):
            try:
                assert read(folder) == expected, (file, harm)
            except UsageError as error:
                assert file.name in str(error) and str(folder) in str(error), (file, harm)
                refusals += 1
    assert refusals >= 10


@pytest.mark.parametrize(
    "name",
    [
        *("experiment/dataset", RUN, SCORES, "experiment/report"),
        *("export", "probe", "scratch", "answers", "lines"),
    ],
)
def test_invariant_11_verify_names_every_damaged_file(copy, name):
    folder = copy(name)
    assert verify(folder).startswith("OK")
    for file in files_in(folder):
        if file.name in UNCHECKED:
            continue
        config = file.name == "adapter_config.json" and json.loads(file.read_text())
        for harm in harms(file, flips=2):
            try:
                verify(folder)
            except RunError as error:
                assert f"{file} is " in str(error), harm
            else:  # Only the path of the base model, which loading checks, may change.
                moved = {checksums.BASE_PATH: config[checksums.BASE_PATH]}
                assert json.loads(file.read_text()) | moved == config


def test_invariant_11_a_flip_in_any_byte_of_a_manifest_is_refused(copy):
    folder = copy("lines")
    file, expected = (
        folder / "manifest.json",
        checksums.read_sealed(Folder.at(folder), "manifest.json"),
    )
    content = file.read_bytes()
    for index in range(len(content)):
        flipped = bytearray(content)
        flipped[index] ^= 1 << index % 8
        file.write_bytes(flipped)
        with pytest.raises(checksums.DamageError, match=r"manifest\.json is damaged"):
            checksums.read_sealed(Folder.at(folder), "manifest.json")
    file.write_bytes(content.replace(b"\n", b"\r\n"))  # As Git on Windows checks it out.
    assert checksums.read_sealed(Folder.at(folder), "manifest.json") == expected


def test_verify_takes_an_experiment_or_any_folder_of_folders(cli, copy, tmp_path):
    out = copy("experiment")
    assert "in 10 folders, and the invariants hold" in cli("verify", out).out
    assert "in 3 folders." in cli("verify", out / "scores").out
    flip(weights := out / "runs/plain-seed0/milestones/1024/adapter_model.safetensors")
    shutil.rmtree(gone := out / "scores/untouched")
    shutil.rmtree(milestone := out / "runs/numerologic-seed0/milestones/1024")
    flip(manifest := out / "manifest.json")
    said = cli("verify", out, code=1).err
    assert f"{manifest} is damaged" in said and f"{weights} is damaged" in said
    assert f"{milestone} is missing" in said
    flip(manifest)
    assert f"{gone} is missing" in cli("verify", out, code=1).err
    assert "does not exist" in cli("verify", tmp_path / "nowhere", code=2).err
    assert "no manifest.json of ours" in cli("verify", out / "report/latex", code=2).err


def test_folders_of_version_1_verify_as_far_as_they_can(cli, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "v1")
    assert cli("verify", stored / "run").out == (
        "OK: 1 file matches its checksum. Files that are there but have no checksum: 3.\n"
    )
    assert "in 4 folders" in cli("verify", stored).out
    flip(weights := stored / "run/adapter_model.safetensors")
    (table := stored / "scores/heldout.parquet").unlink()
    said = cli("verify", stored, code=1).err
    assert f"{weights} is damaged" in said and f"{table} is missing" in said
    with pytest.raises(UsageError, match=f"{weights} is damaged"):
        describe(stored / "run")


def test_an_export_may_be_given_another_card(copy):
    folder = copy("export")
    (folder / "README.md").write_text("# Our model")
    assert describe(folder).trained and verify(folder).startswith("OK")


def test_large_weights_are_hashed_once_until_they_change(tmp_path, monkeypatch):
    reads, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *args: reads.append(1) or file_digest(*args))
    (file := tmp_path / "model.safetensors").write_bytes(bytes(2**24))
    first = checksums.record_file(Folder.at(tmp_path), file.name)
    checksums.weights_sha256(tmp_path)
    assert len(reads) == 1 and first.sha256 == hashlib.sha256(bytes(2**24)).hexdigest()
    before = file.stat()
    flip(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert checksums.record_file(Folder.at(tmp_path), file.name) != first
