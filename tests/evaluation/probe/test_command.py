import json
import shutil

import pytest

from evaluation.probe.measuring import analyses
from numerologic.experiments.loader import load_recipe
from pipeline.build import build
from pipeline.settings import BuildSettings
from tests.evaluation.probe import planted
from tests.support import save_model


@pytest.mark.usefixtures("svg_only")
def test_a_killed_probe_resumes_and_a_prompt_stays_text(cli, tmp_path, monkeypatch):
    model, out = planted.save_noise(tmp_path / "noise"), tmp_path / "out"
    command = ["probe", model, "--out", out, "--prompt", r"<b>$\n$ {a}+{b}="]
    with monkeypatch.context() as patch:
        patch.setattr(analyses, "represent", lambda *_: open(tmp_path / "gone").close())
        cli(*command, code=1)
    resumed = cli(*command)
    assert "were done before" in resumed.err and "cannot add" in resumed.out
    found = json.loads((out / "probe.json").read_text())
    assert found["prompt"] == "<b>$\n$ {a}+{b}=" and found["periods"] == []
    page = (out / "probe.html").read_text()
    assert "&lt;b&gt;" in page and "<b>" not in page and page.count("<img") == 5
    assert {path.stem for path in out.glob("plots/*.png")} == {
        "main",
        "main-column",
        "errors",
        "spectrum",
        "helix",
        "fits",
    }
    assert all((out / name).exists() for name in ("probe.md", "fits.csv", "latex/fits.tex"))
    again = cli(*command)
    assert again.out == resumed.out and f"{out}/probe.html" in again.err
    assert "pairs=100, but you asked for pairs=5" in cli(*command, "--pairs", 5, code=2).err


@pytest.mark.usefixtures("svg_only")
def test_a_model_of_another_shape_is_still_asked_and_fitted(cli, tmp_path):
    model = save_model(tmp_path / "model", "opt")
    cli(
        "probe",
        model,
        "--out",
        tmp_path / "out",
        "--prompt",
        planted.PROMPT,
        "--micro-batch-rows",
        1000,
    )
    found = json.loads((tmp_path / "out" / "probe.json").read_text())
    assert found["behaviour"]["prompts"][0]["n"] == 10_000 and not found["behaviour"]["one_token"]
    assert len(found["representation"]["r2"]["helix"]) == 3


@pytest.mark.usefixtures("svg_only")
def test_a_run_is_probed_in_its_format_against_a_baseline(cli, tmp_path, tiny_source, tiny_model):
    data, run, out = (tmp_path / name for name in ("data", "run", "out"))
    sizes = {"tokens": 256, "seq_len": 64, "validation_docs": 20}
    build(BuildSettings(source=str(tiny_source), tokenizer=str(tiny_model), **sizes), data)
    cli("train", data, "--arm", "numerologic", "--model", tiny_model, "--out", run)
    options = ["--dataset", data, "--analyses", "representation", "--out", out, "--baseline"]
    other = save_model(tmp_path / "other", "gpt2")
    assert "different base models" in cli("probe", run, *options, other, code=2).err
    assert "minus" in cli("probe", run, *options, tiny_model).out
    found = json.loads((out / "probe.json").read_text())
    assert [*found["places"]["digits"]["all"]["models"]] == ["numerologic", "plain"]
    # Every number ends in the same marker, whose embedding says nothing of it.
    assert [r2 is None for r2 in found["representation"]["r2"]["helix"]] == [True, False, False]


@pytest.mark.usefixtures("svg_only")
def test_a_recipe_probes_each_model_in_a_folder_of_its_own(cli, tmp_path, tiny_model):
    shutil.copytree(tiny_model, tmp_path / "second")
    (tmp_path / "mine.yaml").write_text(f"model: [{tiny_model}, second]\nanalyses: representation")
    cli("probe", "--recipe", tmp_path / "mine.yaml", "--out", tmp_path / "out")
    assert {path.parent.name for path in tmp_path.glob("out/*/probe.html")} == {"tiny", "second"}
    paper = load_recipe("paper", "probe", pairs="10")
    assert len(paper.folders()) == 3 and paper.folders()["EleutherAI/gpt-j-6b"] == "gpt-j-6b"
    assert paper.pairs == 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--prompt", "{b}+{a}="], "must hold {a} and then {b}"),
        (["--prompt", "1{a}+{b}="], "must hold {a} and then {b}"),
        (["--prompt", "{a}+{b}"], "must hold {a} and then {b}"),
        (["--prompt", "東" * 400 + "{a}+{b}=" + "é" * 90], "Give a shorter --prompt"),
        (["--prompt", "\udce9{a}+{b}="], "not valid UTF-8"),
        (["--analyses", "cause"], "Did you mean 'causes'"),
        (["--analyses", "none"], "Add --dataset"),
        (["--baseline", "other"], "Add --dataset"),
        (["--recipe", "paper"], "either a model or --recipe"),
        (["--pairs", "1"], "--pairs"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(cli, tmp_path, tiny_model, options, cause):
    assert cause in cli("probe", tiny_model, "--out", tmp_path / "out", *options, code=2).err
    assert not (tmp_path / "out").exists()


def test_a_dataset_with_few_numbers_is_refused(cli, tmp_path, tiny_model, tiny_dataset):
    refused = cli("probe", tiny_model, "--dataset", tiny_dataset, "--out", tmp_path, code=2)
    assert "needs 10 held-out documents" in refused.err
