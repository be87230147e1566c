"""The command from end to end, and what it leaves in its folder."""

import csv
import re

import pytest

from evaluation.rendering import Cell
from evaluation.rendering.latex_escaping import escape
from tests.evaluation.report.made_up import experiment, outcomes, questions, task, write


def lines(file):
    with open(file, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_every_file_tells_the_same_story(run_report, tmp_path):
    tasks = {"sums": (0, task([1, 0, 1, 1]))}
    paths = experiment(tmp_path, questions(), seeds=(0, 1), milestones=[10**6], tasks=tasks)
    report = run_report(*paths, "--show-all")
    found = report.data["slices"]["with_numbers"]["differences"][0]
    assert report.data["slices"]["with_numbers"]["n"] == 180
    interval = f"[{100 * found['low']:+.2f}, {100 * found['high']:+.2f}]"
    assert interval in report.printed
    assert interval in (report.out / "report.md").read_text()
    tex = (report.out / "latex/slices-numerologic-vs-plain.tex").read_text()
    assert escape(Cell(interval)) in tex
    assert interval.replace("-", "−") in (report.out / "report.html").read_text()
    line = next(line for line in lines(report.out / "slices.csv") if line["key"] == "with_numbers")
    assert (line["baseline"], float(line["low"])) == ("plain", found["low"])
    assert float(line["model_score"]) - float(line["baseline_score"]) == pytest.approx(
        found["difference"]
    )
    changes = [float(line["change"]) for line in lines(report.out / "flips.csv")]
    overall = report.data["slices"]["all"]["differences"][0]
    assert sum(changes) / 360 == pytest.approx(overall["difference"]) and all(changes)
    for name in ("subjects", "contrasts", "seeds", "heldout", "tasks", "milestones"):
        assert lines(report.out / f"{name}.csv")[0]["low"]
    for name in ("forest-numerologic-vs-plain", "accuracy-by-tokens", "heldout-by-tokens"):
        assert (report.out / f"plots/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (report.out / f"plots/{name}.png").read_bytes().startswith(b"\x89PNG")
    assert "| Slice | The paper's |" in (report.out / "report.md").read_text()
    assert report.prose.index("numerologic minus plain") < report.prose.index("minus base model")
    assert "numerologic (upper bound) minus plain" in report.prose
    assert report.data["verdict"] in report.prose


@pytest.mark.usefixtures("svg_only")
def test_a_small_sample_fits_80_columns_and_is_never_called_mmlu(run_report, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = [{**row, "question": "Which?", "choices": list("wxyz")} for row in questions(3)]
    rows = [row for row in rows if row["subject"] == "anatomy"]
    report = run_report(*experiment(tmp_path, rows, asked={"label": "the sample"}))
    assert max(map(len, report.printed.splitlines())) <= 80
    assert "too few to detect any difference" in report.prose
    for key in ("with_numbers", "humanities"):
        assert report.data["slices"][key]["n"] == 0
    files = [file for file in report.out.rglob("*.*") if file.suffix not in (".png", ".pdf")]
    written = "".join(file.read_text(encoding="utf-8") for file in files)
    assert "MMLU" not in report.printed + re.sub(r"base64,[^\"]+", "", written)
    assert report.data["paper"] is None


@pytest.mark.usefixtures("svg_only")
def test_a_report_is_kept_restored_or_replaced_but_never_mixed(cli, run_report, tmp_path):
    rows = questions(4)
    a, b = (write(tmp_path / name, rows, outcomes(24, ord(name))) for name in "ab")
    out = run_report(a, b).out
    page = out / "report.html"
    written, content = page.stat().st_mtime_ns, page.read_bytes()
    assert "b minus a" in run_report(a, b).printed
    assert page.stat().st_mtime_ns == written
    page.unlink()
    run_report(a, b)
    assert page.read_bytes() == content

    assert "differs in its baseline. Add --replace" in cli("report", b, a, "--out", out, code=2).err
    assert page.read_bytes() == content
    (out / "plots" / "mine.png").write_text("mine")
    alone = run_report(a, "--replace")
    assert "no other model's scores" in alone.data["verdict"]
    assert [file.name for file in (out / "plots").iterdir()] == ["mine.png"]
    assert not (out / "flips.csv").exists()
