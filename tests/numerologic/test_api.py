"""The Python API, as a script or a notebook uses it."""

import html
import inspect
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import numerologic as nl
from tests.evaluation import material
from tests.support import COMMAND

FORMAT = """
import re
from numerologic import Format

class Angled(Format):
    name = "angled"
    def write(self, number):
        return ["OPEN", number, "»"]
    def decode(self, text):
        return re.sub(r"OPEN([0-9.]+)»", r"\\1", text)
"""


def angled(opening="«"):
    names = {}
    exec(FORMAT.replace("OPEN", opening), names)
    return names["Angled"]()


@pytest.fixture(autouse=True)
def no_formats_of_other_tests(monkeypatch):
    monkeypatch.setattr("numerologic_core.formats._given", {})


@pytest.mark.usefixtures("svg_only")
def test_every_stage_runs_on_a_format_of_ones_own_and_prints_nothing(
    tiny_source, tiny_model, tmp_path, capfd, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    material.write_parquets(tmp_path / "mmlu")
    sizes = {"tokens": "1k", "seq_len": 50, "validation_docs": 2}
    mine = angled()
    data = nl.build(
        source=tiny_source, tokenizer=tiny_model, formats=["plain", mine], out="data", **sizes
    )
    assert data.tokens == {"plain": 1000, "angled": 1000} and Path(data) == tmp_path / "data"
    runs = [
        nl.train(data, arm=arm, model=tiny_model, out=f"runs/{index}", batch_tokens=500)
        for index, arm in enumerate(["plain", mine])
    ]
    assert [(run.format, run.metrics["step"]) for run in runs] == [("plain", 2), ("angled", 2)]
    scores = [
        nl.evaluate(run, mmlu=Path("mmlu"), limit=2, dataset=data, out=f"scores/{run.format}")
        for run in runs
    ]
    report = nl.report(scores, out="report")
    assert report.data == json.loads(Path(report, "report.json").read_text())
    assert "angled" in report.verdict
    assert html.escape("<table") in report._repr_html_()
    assert 0 <= scores[1].figures["mmlu"] <= 1 < scores[1].figures["heldout_bits_per_byte"]
    exported = nl.export(runs[1], out="exported")
    model = nl.load(exported)
    assert isinstance(model, nl.Model) and model.format == exported.format == "angled"
    probed = nl.probe(runs[1], analyses="representation", out="probe")
    assert probed.verdict and probed.data == json.loads(Path(probed, "probe.json").read_text())
    assert capfd.readouterr().out == ""

    with pytest.raises(nl.UsageError, match="angled has been edited"):
        nl.evaluate(runs[1], mmlu="mmlu", out="edited", own_format=angled("‹"))

    # Another process runs the format's code only when its user names it.
    Path("mine.py").write_text(FORMAT.replace("OPEN", "«"), encoding="utf-8")
    refused = subprocess.run([COMMAND, "verify", data], capture_output=True, text=True)
    assert refused.returncode == 2 and "--own-format file.py:Class" in refused.stderr
    assert subprocess.check_output([COMMAND, "verify", data, "--own-format=mine.py:Angled"])


@pytest.mark.usefixtures("svg_only")
def test_run_takes_a_recipe_of_any_kind_and_returns_its_report(tmp_path, capfd):
    (tmp_path / "sums.yaml").write_text(
        "scratch: {layers: 1, heads: 2, width: 16, context: 32}\n"
        "formats: [plain]\ntasks: {add-int-2: 64}\n"
        "problems: {tests: 8, tests_per_length: 0}\ncurve: {points: 1}\n"
    )
    report = nl.run(tmp_path / "sums.yaml", out=tmp_path / "out", formats=["plain", angled()])
    assert os.fspath(report) == str(tmp_path / "out") and "from plain" in report.verdict
    assert (tmp_path / "out/add-int-2/runs/angled-seed0").is_dir()
    assert report.data == json.loads((tmp_path / "out/report/report.json").read_text())
    assert capfd.readouterr().out == ""


def test_an_error_names_a_keyword_a_flag_or_a_key(cli, tiny_dataset, tiny_model, tmp_path):
    arguments = {"arm": "plain", "model": tiny_model, "out": tmp_path / "run"}
    with pytest.raises(nl.UsageError, match=r"^`marker_lr`: Input should be greater than 0"):
        nl.train(tiny_dataset, marker_lr=0, **arguments)
    with pytest.raises(nl.UsageError, match=r"Unknown option 'epoch'\. Did you mean 'epochs'"):
        nl.train(tiny_dataset, epoch=2, **arguments)
    flags = [f"--{name}={value}" for name, value in arguments.items()]
    assert "--marker-lr: Input" in cli("train", tiny_dataset, *flags, "--marker-lr=0", code=2).err
    (tmp_path / "mine.yaml").write_text("model: m\nbuild: {tokens: 1M}\ntrain: {marker_lr: 0}")
    with pytest.raises(nl.UsageError, match=r"mine.yaml: train.marker_lr: Input"):
        nl.run(tmp_path / "mine.yaml", out=tmp_path / "out")


def test_every_exported_name_exists_and_the_released_ones_stay():
    assert {"Cut", "Format", "Marker", "UsageError", "decode", "encode", "load"} <= {*nl.__all__}
    assert all(getattr(nl, name).__doc__ for name in nl.__all__)
    assert nl.__version__ == metadata.version("numerologic")
    assert not hasattr(nl, "run_recipe")


def test_help_lists_each_option_with_its_default():
    assert inspect.signature(nl.train).parameters["rank"].default == 8
    assert "rank: LoRA's rank" in nl.train.__doc__


def test_a_users_module_that_hides_one_of_ours_is_named(tmp_path):
    (tmp_path / "pipeline.py").write_text("import numerologic\nnumerologic.build")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    script = subprocess.run(
        [sys.executable, tmp_path / "pipeline.py"], capture_output=True, text=True, env=env
    )
    assert f"{tmp_path}/pipeline.py hides numerologic's package pipeline" in script.stderr
