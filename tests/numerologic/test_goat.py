import json

import datasets
import pyarrow.parquet as pq
import pytest

from numerologic.experiments.loader import load_recipe
from numerologic.experiments.recipe_file import packaged
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.problems.goat.examples import draw_tests
from pipeline.verify import codecs_of
from tests.support import save_model

SCRATCH = """
scratch: {layers: 1, heads: 2, width: 48, context: 128, dropout: 0}
chains: full, no-middle, none
tasks: {add-1: 3200, mul-2x2: 32}
problems: {simplified: true, tests: 20}
batch: 16
curve: {points: 2, tests: 5}
train: {lr: 1e-2, passes: 2}
"""


def run(cli, tmp_path, text, *options, code=0):
    (tmp_path / "recipe.yaml").write_text(text)
    return cli(
        "goat", "run", tmp_path / "recipe.yaml", "--out", tmp_path / "out", *options, code=code
    )


def results(folder):
    return json.loads((folder / "report" / "report.json").read_text())


def test_the_dataset_folder_and_json_lines_hold_the_same_examples(cli, tmp_path, tiny_model):
    options = ["goat", "data", "--examples", 60, "--tests", 2, "--formats", "numerologic"]
    cli(*options, "--tokenizer", tiny_model, "--out", tmp_path / "rows")
    assert "test.jsonl: 64 lines" in cli(*options, "--jsonl", "--out", tmp_path / "lines").out
    assert cli("verify", tmp_path / "rows").out.startswith("OK")
    codec = codecs_of(Dataset(tmp_path / "rows"))["numerologic"]
    rows = datasets.load_from_disk(tmp_path / "rows" / "numerologic")["train"]
    lines = (tmp_path / "lines" / "train.jsonl").read_text().splitlines()
    for row, line in zip(rows, map(json.loads, lines), strict=True):
        ids, mask = row["input_ids"], row["loss_mask"]
        assert codec.text_form(ids[: mask.index(True)]) == "\n" + line["prompt"]
        learnt = [id for id, counts in zip(ids, mask, strict=True) if counts]
        assert codec.text_form(learnt) == line["completion"] + "<|endoftext|>"
    assert (
        "examples=60, but you asked for problems.examples=61"
        in cli(*options, "--examples", 61, "--jsonl", "--out", tmp_path / "lines", code=2).err
    )


@pytest.mark.usefixtures("svg_only")
def test_a_study_trains_each_chain_that_differs_and_tallies_the_faults(cli, tmp_path):
    printed = run(cli, tmp_path, SCRATCH).out
    learnt, unlearnt = results(out := tmp_path / "out")["tasks"]
    assert [*learnt["scores"]] == ["full"] and [*unlearnt["scores"]] == ["full", "none"]
    assert learnt["seen"] and learnt["scores"]["full"]["accuracy"] > 0.5
    assert sum(unlearnt["scores"]["none"]["faults"].values()) == 20
    assert "| Arm | add-1 (seen) | mul-2x2 |" in (out / "report" / "report.md").read_text()
    assert "A task marked (seen)" in printed and "first wrong step" in printed
    assert all((out / "report" / "plots" / f"{key}.png").exists() for key in ("shapes", "curves"))

    folder = out / "add-1" / "scratch-full"
    model = folder / "runs" / "plain-seed0"
    again = cli("goat", "score", model, "--dataset", folder / "dataset", "--out", tmp_path / "same")
    assert [*results(tmp_path / "same")["tasks"][0]["scores"].values()] == [
        learnt["scores"]["full"]
    ]
    assert "may have trained" not in again.err
    refused = cli(
        "goat", "score", model, "--test-on", "mul-6x6", "--out", tmp_path / "long", code=2
    )
    assert "may have trained" in refused.err and "the model reads 128" in refused.err


@pytest.mark.usefixtures("svg_only")
def test_pretrained_models_before_and_after_tuning_in_two_formats(cli, tmp_path, tiny_model):
    other = save_model(tmp_path / "merged", "neox", split_digits=False)
    task = {"name": "=sums", "examples": [{"input": "What is 123 plus 456?", "target": "579"}]}
    (tmp_path / "task.json").write_text(json.dumps(task))
    text = "model: a\ntasks: {mix: 8}\nmix: {digits: 3, product_digits: 4}\nuntuned: 0, 3\n"
    text += "test_on: [task.json, div-3x2]\nproblems: {tests: 2}\ncurve: {points: 1}\n"
    text += "train: {lora_dropout: 0.05}"
    run(cli, tmp_path, text, "--model", f"{tiny_model},{other}", "--formats", "plain,digits")
    found = results(out := tmp_path / "out")
    assert [row["task"] for row in found["tasks"]] == ["=sums", "div-3x2"]
    assert found["arms"][:2] == ["tiny 0-shot", "tiny 3-shot"] and len(found["arms"]) == 8
    assert '\n"\'=sums",' in (out / "report" / "tasks.csv").read_text()
    asked = pq.read_table(out / "mix" / "merged-3-shot" / "answers.parquet")["prompt"].to_pylist()
    assert [prompt.count("Answer:") for prompt in asked] == [4] * 3 and "Therefore" in asked[1]
    assert asked[0].startswith("\n8914 + 64\n") and "\n\n\n" not in asked[0]
    adapter = out / "mix" / "merged-full" / "runs" / "digits-seed0" / "adapter_config.json"
    assert json.loads(adapter.read_text())["lora_dropout"] == 0.05


def test_a_kept_recipe_names_a_shape_and_not_the_folder_beside_it(tmp_path):
    (tmp_path / "add-4x4").mkdir()
    (tmp_path / "recipe.yaml").write_text("model: a\ntasks: {add-4x4: 8}\ntest_on: [add-4x4]")
    assert load_recipe(str(tmp_path / "recipe.yaml")).test_on == ("add-4x4",)


def test_tokenizers_shows_the_cuts_and_their_consistency(cli, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setattr("sys.__stdout__", None)  # As in a pipe, whatever runs the tests.
    printed = cli("goat", "tokenizers", "HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2").out
    rows = [line.split() for line in printed.splitlines() if "/" in line]
    assert rows[0][3] == "7|4|8|1" and rows[1][3].count("|") == 1
    assert rows[2][1:] == ["100.0"] * 7 + ["1.00"] and float(rows[3][5]) < 60


@pytest.mark.parametrize("name", packaged("goat"))
def test_a_packaged_recipe_names_tests_that_exist(name):
    recipe = load_recipe(name)
    for task in recipe.tasks:
        shapes = recipe.test_on or ["grid" if task == "mix" else task]
        tests = draw_tests(shapes, recipe.problems)
        assert name == "goat" or not any(test.seen for test in tests)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("mul-2x2", "mul-9x9", "and the context holds 128"),
        ("mul-2x2", "div-2x3", "longer than its dividend"),
        ("mul-2x2", "mix", "list one task"),
        ("3200", "3M", "at most 2,000,000"),
        ("no-middle", "no-midle", "Did you mean 'no-middle'"),
        ("batch: 16", "untuned: 0", "knows nothing before training"),
    ],
)
def test_a_bad_recipe_is_refused_before_any_training(cli, tmp_path, old, new, cause):
    assert cause in run(cli, tmp_path, SCRATCH.replace(old, new), code=2).err
    assert not list(tmp_path.glob("out/*/*/runs"))
