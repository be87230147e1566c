import json
import shutil

import pyarrow.parquet as pq
import pytest

import numerologic
from evaluation.problems.arithmetic.paper import TABLES
from numerologic.experiments.loader import load_recipe
from numerologic.experiments.recipe_file import packaged
from numerologic_core.formats import FORMATS

SCRATCH = """
scratch: {layers: 1, heads: 2, width: 32, context: 32, dropout: 0}
formats: plain, braces
tasks: {add-int-2: 100}
problems: {tests: 30, tests_per_length: 10, balanced: true, loss: target}
batch: 50
curve: {points: 2, tests: 10}
train: {passes: 120, lr: 1e-2}
"""


def recipe(folder, text):
    (folder / "recipe.yaml").write_text(text)
    return folder / "recipe.yaml"


def test_a_model_from_scratch_learns_what_it_saw_and_the_experiment_resumes(cli, tmp_path):
    command = ["arithmetic", recipe(tmp_path, SCRATCH), "--out", out := tmp_path / "out"]
    printed = cli(*command).out
    found = json.loads((out / "report" / "report.json").read_text())
    # It has learnt the one-digit sums, and nothing that would let it answer the unseen ones.
    for score in found["lengths"][0]["scores"].values():
        assert found["lengths"][0]["seen"] and score["accuracy"] >= 0.8
    assert all(score["accuracy"] < 0.2 for score in found["tasks"][0]["scores"].values())
    plain, braces = found["curves"][0]["points"].values()
    assert [p["steps"] for p in plain] == [p["steps"] for p in braces] == [120, 240]
    assert braces[-1]["tokens"] > 2 * plain[-1]["tokens"]
    assert (out / "report" / "plots" / "curves.png").stat().st_size > 10_000

    # A batch with padding writes what the model writes alone, also from its export.
    task = out / "add-int-2"
    cli("export", task / "runs" / "braces-seed0", "--out", tmp_path / "export")
    model = numerologic.load(tmp_path / "export")
    for row in pq.read_table(task / "answers" / "braces-seed0" / "answers.parquet").to_pylist()[
        ::4
    ]:
        alone = model.generate(row["prompt"], raw=True)
        assert alone == row["written"] if row["ended"] else alone.startswith(row["written"])
    assert cli("verify", task / "dataset").out.startswith("OK")

    shutil.rmtree(task / "answers" / "plain-seed0")
    again = cli("arithmetic", out / "recipe.yaml", "--out", out)
    assert again.out == printed and "Training" not in again.err
    recipe(tmp_path, SCRATCH.replace("lr: 1e-2", "lr: 1e-3"))
    assert "lr=0.01, but you asked for lr=0.001" in cli(*command, code=2).err


@pytest.mark.usefixtures("svg_only")
def test_a_lora_trains_and_answers_in_every_format(cli, tmp_path, tiny_model):
    text = "model: absent\nformats: plain\ntasks: {mul-float-2: 8}\nproblems: {tests: 3}\n"
    file = recipe(tmp_path, text + "curve: {points: 1}")
    options = ["--model", tiny_model, "--formats", ",".join(FORMATS), "--seeds", "5"]
    cli("arithmetic", file, "--out", tmp_path / "out", *options)
    found = json.loads((tmp_path / "out" / "report" / "report.json").read_text())
    assert found["seeds"] == [5] and [*found["tasks"][0]["scores"]] == [*FORMATS]
    runs = tmp_path / "out" / "mul-float-2" / "runs"
    tokens = {
        run.name.removesuffix("-seed5"): json.loads((run / "manifest.json").read_text())["tokens"]
        for run in runs.iterdir()
    }
    assert tokens["numerologic"] == tokens["whitespace"] == tokens["random-whitespace"]
    assert tokens["plain"] < tokens["count-token"] < tokens["prefix-only"] < tokens["numerologic"]


@pytest.mark.parametrize("name", packaged("arithmetic"))
def test_a_packaged_recipe_compares_what_its_table_does(name):
    loaded = load_recipe(name)
    if name == "sums":  # It makes a model for the probe, and compares nothing.
        assert loaded.paper is None and loaded.formats == ("plain",)
        return
    table = TABLES[loaded.paper]
    assert set(loaded.formats) <= set(table.formats)
    if name.startswith("table"):
        assert loaded.formats == table.formats and len(loaded.tasks) == len(table.tasks)
        assert name.endswith("-small") or [*loaded.tasks] == [*table.tasks]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("add-int-2: 100", "add-int-2: 10k", "has 10,000 distinct problems"),
        ("add-int-2", "add-int-8", "and the context holds 32"),
        ("add-int-2", "plus", "Unknown task 'plus'"),
        ("layers", "layer", "Did you mean 'layers'"),
        ("batch: 50", "model: gpt2", "either a pretrained `model` or"),
        ("lr: 1e-2", "rank: 4", "train.rank has no effect from scratch"),
        ("lr: 1e-2", "batch_tokens: 64", "sets it by `batch`"),
        ("1, heads: 2, width: 32", "99, heads: 2, width: 8192", "the limit is 2 billion"),
        ("batch: 50", "paper: 3", "tables are 1, 2, 5, 6, 7"),
        ("braces", "brace", "Did you mean 'braces'"),
    ],
)
def test_a_bad_request_is_refused_before_any_training(cli, tmp_path, old, new, cause):
    file = recipe(tmp_path, SCRATCH.replace(old, new))
    assert cause in cli("arithmetic", file, "--out", tmp_path / "out", code=2).err
    assert {path.parent.name for path in tmp_path.glob("out/*/*")} <= {"jobs"}
