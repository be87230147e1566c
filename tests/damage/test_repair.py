"""Repeating a command repairs its folder, and loses nothing that is sound."""

import json
import os
import shutil

import pytest

import numerologic
from evaluation.scoring.summary import figures
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.folders import MANIFEST, read_record, write_record
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError
from pipeline.tokenization.prepared import prepare
from pipeline.verify import verify
from tests.damage.harm import QUESTIONS, RECIPE, contents, flip, room_for, stamps
from tests.support import ROOT

BUILD = RECIPE["build"]


def test_invariant_11_repeating_a_recipe_repairs_every_stage_and_touches_no_more(stored, copy):
    out = copy("experiment")
    shutil.rmtree(out / "report")  # It names the folders of the scores, which have moved.
    stored.commands["experiment"](out)
    expected = contents(out)
    flipped = [
        max(out.glob("dataset/plain/train/*.arrow")),
        out / "runs/plain-seed0/adapter_model.safetensors",
        out / "runs/numerologic-seed0/milestones/1024/tokenizer.json",
        out / "scores/untouched/questions.parquet",
        out / "scores/plain-seed0/plan.json",
        out / "report/report.json",
        out / "plan.json",
    ]
    removed = [out / "dataset/validation.parquet", out / "runs/plain-seed0/plan.json"]
    sound = {
        file: stamp
        for file, stamp in stamps(out).items()
        if file not in flipped + removed and file.parent != out
    }
    for file in flipped:
        flip(file)
    for file in removed:
        file.unlink()
    stored.commands["experiment"](out)
    assert contents(out) == expected and verify(out).startswith("OK")
    assert sound.items() <= stamps(out).items()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("export", "model.safetensors"),
        ("export", "manifest.json"),
        ("problems", "problems.parquet"),
        ("problems", "manifest.json"),
        ("scratch", "config.json"),
        ("scratch", "milestones/24/model.safetensors"),
        ("answers", "answers.parquet"),
        ("answers", "manifest.json"),
        ("lines", "train.jsonl"),
        ("probe", "probe.json"),
    ],
)
def test_invariant_11_repeating_a_command_repairs_its_folder(stored, copy, capsys, name, file):
    folder = copy(name)
    expected = contents(folder)
    for harm in (flip, os.remove):
        harm(folder / file)
        stored.commands[name](folder)
        assert contents(folder) == expected
    assert f"{folder / file} is damaged" in capsys.readouterr().err


def test_what_a_repair_replaces_is_kept_if_it_may_be_an_edit(stored, copy, capsys):
    folder = copy("export")
    expected = contents(folder)
    (folder / "generation_config.json").write_text('{"temperature": 0.5}')
    (folder / "README.md").write_text("# Our model")
    flip(folder / "model.safetensors")
    stored.commands["export"](folder)
    assert f"kept in {folder}/replaced/1" in capsys.readouterr().err
    assert os.listdir(folder / "replaced/1") == ["generation_config.json"]
    assert (folder / "replaced/1/generation_config.json").read_text() == '{"temperature": 0.5}'
    assert (folder / "README.md").read_text() == "# Our model"
    assert contents(folder) | {"README.md": ""} == expected | {"README.md": ""}


def test_scores_that_come_out_differently_are_not_mixed_with_the_old(stored, copy, capsys):
    folder = copy("experiment/scores/plain-seed0")
    old = (folder / "heldout.parquet").read_bytes()
    # As if another machine had made the table that is now lost.
    manifest = read_record(Folder.at(folder), MANIFEST)
    manifest["files"]["questions.parquet"]["sha256"] = "0" * 64
    manifest["dtype"] = "bfloat16"
    write_record(Folder.at(folder), MANIFEST, manifest)
    run = stored.run.with_name("plain-seed0")
    numerologic.evaluate(run, out=folder, dataset=stored.dataset, **RECIPE["evaluate"])
    assert "came out differently" in capsys.readouterr().err
    assert json.loads((folder / MANIFEST).read_text())["dtype"] == "float32"
    assert json.loads((folder / "replaced/1" / MANIFEST).read_text())["dtype"] == "bfloat16"
    assert (folder / "heldout.parquet").read_bytes() == old and verify(folder).startswith("OK")


def test_a_repair_that_fails_leaves_the_folder_as_it_was(copy, tiny_source, tiny_model):
    folder = copy("experiment/dataset")
    expected = contents(folder)
    flip(max(folder.glob("plain/train/*.arrow")))
    before = stamps(folder)
    with pytest.raises(UsageError, match="seed=0, but you asked for seed=1"):
        numerologic.build(source=tiny_source, tokenizer=tiny_model, out=folder, seed=1, **BUILD)
    with room_for(5000), pytest.raises(RunError, match=r"File too large.*same command"):
        numerologic.build(source=tiny_source, tokenizer=tiny_model, out=folder, **BUILD)
    assert before.items() <= stamps(folder).items()
    assert len(list(Dataset(folder).chunks("numerologic"))) > 1
    numerologic.build(source=tiny_source, tokenizer=tiny_model, out=folder, **BUILD)
    assert contents(folder) == expected


def test_a_dataset_in_a_bucket_is_repaired(s3, tiny_source, tiny_model):
    folder = Folder.at(s3) / "damaged"
    numerologic.build(source=tiny_source, tokenizer=tiny_model, out=str(folder), **BUILD)
    sizes = folder.sizes()
    name = max(name for name in sizes if name.endswith(".arrow"))
    content = folder.read(name)
    folder.write(name, content[::-1])
    with pytest.raises(RunError, match=f"{name} is damaged"):
        verify(str(folder))
    numerologic.build(source=tiny_source, tokenizer=tiny_model, out=str(folder), **BUILD)
    assert folder.read(name) == content and folder.sizes() == sizes


def test_a_missing_table_of_version_1_is_scored_again(tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "v1")
    expected = figures(stored / "untouched")
    (stored / "untouched/questions.parquet").write_bytes(b"PAR1")
    with pytest.raises(UsageError, match=r"questions\.parquet.*Delete it and repeat"):
        figures(stored / "untouched")
    (stored / "untouched/questions.parquet").unlink()
    options = {"mmlu": QUESTIONS, "label": "sample", "limit": 1, "dataset": stored / "dataset"}
    scores = numerologic.evaluate(stored / "model", out=stored / "untouched", **options)
    # Scoring again also gives what version 1 did not: the test of the held-out numbers.
    assert scores.figures.keys() - expected.keys() == {"numbers_magnitude", "numbers_digit"}
    assert {key: scores.figures[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert verify(scores.path) == "OK: 4 files match their checksums."


def test_invariant_11_a_damaged_tokenizer_in_the_cache_is_prepared_again(tiny_model):
    cached = prepare(str(tiny_model), ("braces",)).path
    expected = contents(cached)
    flip(cached / "tokenizers/braces/tokenizer.json")
    assert contents(prepare(str(tiny_model), ("braces",)).path) == expected
