import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from numerologic.experiments.recipe_file import PACKAGED
from numerologic_core.artifacts.run import milestones
from numerologic_core.modeling import loading
from tests.evaluation.material import rows_of
from tests.support import COMMAND, documents

pytestmark = pytest.mark.usefixtures("svg_only")

RECIPE = """
seeds: [0, 1]
score_milestones: all
build: {tokens: 2048, seq_len: 64, validation_docs: 3}
train: {batch_tokens: 512, milestone_tokens: 1024, heldout_docs: 1}
evaluate: {limit: 2, mmlu: %s, label: the sample questions}
"""
STAGES = ("dataset", "runs", "scores", "report")


@pytest.fixture
def run(cli, tiny_model, tiny_source, tmp_path):
    def run(recipe=RECIPE, *options, code=0):
        (tmp_path / "mine.yaml").write_text(recipe % json.dumps(str(PACKAGED / "sample/questions")))
        usual = ["--model", tiny_model, "--source", tiny_source, "--out", tmp_path / "out"]
        return cli("run", tmp_path / "mine.yaml", *usual, *options, code=code)

    return run


def test_a_recipe_runs_to_its_tables_and_then_skips_every_stage(run, cli, tmp_path):
    first, out = run(), tmp_path / "out"
    assert "numerologic" in first.out and "MMLU" not in first.out
    assert json.loads((out / "report/report.json").read_text())["slices"]["all"]["n"] == 16
    assert len(list((out / "scores").iterdir())) == 1 + 2 * 2 * 2
    files = [file for file in out.glob("*/**/*") if not file.is_relative_to(out / "jobs")]
    stamps = {file: file.stat().st_mtime_ns for file in files if file.is_file()}
    assert {file.relative_to(out).parts[0] for file in stamps} == set(STAGES)
    assert cli("run", out / "recipe.yaml", "--out", out).out == first.out
    assert {file: file.stat().st_mtime_ns for file in stamps} == stamps
    assert (
        "batch_tokens=512, but you asked for batch_tokens=256"
        in run(RECIPE.replace("512", "256"), code=2).err
    )


def test_milestones_can_be_scored_on_held_out_text_alone(run, tmp_path):
    recipe = RECIPE.replace("all", "heldout").replace("[0, 1]", "[0]")
    assert (
        "needs some build.validation_docs" in run(recipe.replace("docs: 3", "docs: 0"), code=2).err
    )
    run(recipe)
    assert not (tmp_path / "out/scores/plain-seed0-at1024/questions.parquet").exists()
    found = json.loads((tmp_path / "out/report/report.json").read_text())["milestones"]
    assert {1024, 2048} <= {row["tokens"] for row in found["heldout_all"]}


def test_a_runs_milestones_read_the_base_once_and_score_as_they_do_alone(
    run, cli, tmp_path, monkeypatch
):
    recipe = RECIPE.replace("all", "heldout").replace("[0, 1]", "[0]").replace("1024", "512")
    out, job = tmp_path / "out", "scores/numerologic-seed0-milestones"
    for before in ("dataset", "runs/numerologic-seed0"):
        run(recipe, "--job", before)
    loads, load = [], loading.load_weights
    monkeypatch.setattr(loading, "load_weights", lambda *given: loads.append(1) or load(*given))
    run(recipe, "--job", job)  # As every executor's own process is started.
    kept = milestones(out / "runs" / "numerologic-seed0")
    assert len(kept) == 3 and len(loads) == 1
    options = ["--tasks=none", "--dataset", out / "dataset", "--out", tmp_path / "alone"]
    cli("evaluate", kept[-1], *options)
    for table in ("heldout.parquet", "numbers.parquet"):
        together = out / "scores" / f"numerologic-seed0-at{kept[-1].name}"
        assert rows_of(together, table) == rows_of(tmp_path / "alone", table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--source", "nowhere"], "Nothing matches"),
        (["--mmlu", "./nowhere"], "nowhere"),
        (["--model", "./nowhere"], "no model"),
    ],
)
def test_bad_input_is_refused_before_any_stage(run, tmp_path, options, message):
    assert message in run(RECIPE, *options, code=2).err
    assert not (tmp_path / "out").exists()


def test_the_advice_on_a_damaged_source_works(run, tmp_path):
    lines = [json.dumps({"text": text}) for text in documents(200)]
    (tmp_path / "text.jsonl").write_text("\n".join(["{broken", *lines]))
    recipe, source = RECIPE.replace("[0, 1]", "[0]"), ["--source", tmp_path / "text.jsonl"]
    assert "--skip-bad" in run(recipe, *source, code=2).err
    assert "numerologic" in run(recipe, *source, "--skip-bad").out


def test_the_free_space_is_checked_first_against_what_is_written(run, tmp_path, monkeypatch):
    recipe, out = RECIPE.replace("train: {", "train: {embeddings: full, "), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        refusal = run(recipe, code=2).err
        assert "has 1.0 kB free" in refusal and not out.exists()
    run(recipe.replace("all", "none"))
    written = sum(file.stat().st_size for file in out.glob("runs/**/*") if file.is_file())
    # The estimate also holds three checkpoints, each the size of about two and a half adapters.
    assert written < float(re.search(r"about ([\d.]+) MB", refusal)[1]) * 1e6 < 2.5 * written
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    run(recipe.replace("all", "none"))


def test_the_filter_passes_every_other_byte_through_beside_a_users_pipeline_py(tmp_path):
    for name in ("pipeline", "experiment", "evaluation"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not ours')")

    def call(*args, given=None):
        return subprocess.run(
            [COMMAND, *args], input=given, cwd=tmp_path, capture_output=True, check=True
        ).stdout

    source = b"\xef\xbb\xbfcaf\xe9 3.14\r\n\n{2:42}"
    encoded = call("encode", "--format", "braces", given=source)
    assert encoded == b"\xef\xbb\xbfcaf\xe9 {1.2:3.14}\r\n\n{{1:2}:{2:42}}"
    assert call("decode", "--format", "braces", given=encoded) == source
    assert call("encode", "-12") == b"-<sn>2<mn>12<en>\n"


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("numerologic", {"pipeline", "pretrain", "evaluation", "numpy", "pydantic"}),
        (
            "numerologic.cli.main",
            {"pipeline", "pretrain", "evaluation", "numpy", "pydantic", "rich"},
        ),
    ],
)
def test_starting_up_imports_nothing_heavy(module, unwanted):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert module in loaded.stdout.split() and not unwanted & set(loaded.stdout.split())
