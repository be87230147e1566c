import json
from pathlib import Path

import pyarrow as pa
import pytest

from evaluation.problems.answers import Answers, judge
from evaluation.problems.arithmetic.analysis import Run
from evaluation.problems.arithmetic.report import report
from evaluation.rendering.terminal import show
from evaluation.scores import Scored
from numerologic_core.formats import get_format
from numerologic_core.problems.problem import Problem
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec


@pytest.mark.parametrize(
    ("format", "written", "ended", "correct", "wrong_counts"),
    [
        ("braces", "{2:42}", True, True, 0),
        ("braces", "{3:42}", True, True, 1),
        ("braces", "{2:43}", True, False, 0),
        ("braces", "{2:42", True, True, 1),
        ("braces", "{2:42}", False, False, 0),
        ("braces", "{42", True, False, 1),
        ("prefix-only", "<sn>3<mn>42", True, True, 1),
        ("reversed", "24", True, True, 0),
        ("random-whitespace", "4<ws>2<ws>", True, True, 0),
        ("plain", "042", True, False, 0),
    ],
)
def test_an_answer_is_judged_without_its_prefix(format, written, ended, correct, wrong_counts):
    tokenizer = load_tokenizer("characters")
    add_markers(tokenizer, get_format(format))
    codec = make_codec(tokenizer, get_format(format))
    ids = tokenizer.encode(written) + [codec.eos_id] * ended
    found = judge(codec, Problem("t", "40+2=", "42"), ids)
    assert (found["correct"], found["wrong_counts"]) == (correct, wrong_counts)


def run(seed, short_right):
    """200 short problems of which some are right, 200 long ones that are, and 50 seen ones."""
    shapes = [("1 and 10", False)] * 200 + [("2 and 2", False)] * 200 + [("1 and 1", True)] * 50
    rows = [
        {"task": "t", "length": length, "seen": seen, "extra": seen, "counted": 1}
        | {"correct": not seen and not short_right <= place < 200, "wrong_counts": place < 4}
        for place, (length, seen) in enumerate(shapes)
    ]
    model = Scored(name="m", base_model="m", seed=seed, steps=10, tokens=100)
    early = model.model_copy(update={"steps": 5, "tokens": 50})
    first = [row | {"correct": False} for row in rows[:100]]
    return Run(
        Answers(model, pa.Table.from_pylist(rows), f"{seed} {short_right}"),
        [Answers(early, pa.Table.from_pylist(first), "")],
    )


@pytest.mark.usefixtures("svg_only")
def test_a_planted_gain_is_found_at_its_length_and_seen_problems_stay_out(tmp_path, capsys):
    arms = {
        "plain": [run(seed, 40 + seed) for seed in range(3)],
        "braces": [run(seed, 160 + seed) for seed in range(3)],
        "reversed": [run(seed, 42 - seed) for seed in range(3)],
    }
    document = report("<b>A | model</b>", [arms], tmp_path, paper=5)
    assert capsys.readouterr().out == ""
    show(document)
    found = json.loads(Path(tmp_path, "report.json").read_text())
    assert (document.data, document.folder) == (found, tmp_path)
    (task,) = found["tasks"]
    braces = task["scores"]["braces"]
    assert task["n"] == 400 and braces["by_seed"] == [0.9, 0.9025, 0.905]
    assert braces["difference"]["low"] < 0.3 == pytest.approx(braces["difference"]["difference"])
    assert braces["wrong_counts"] == 0.01
    assert braces["lead_of_last"]["difference"] == pytest.approx(-0.3)
    assert [
        (row["length"], row["seen"], round(row["scores"]["braces"]["difference"]["difference"], 9))
        for row in found["lengths"]
    ] == [("1 and 1", True, 0), ("2 and 2", False, 0), ("1 and 10", False, 0.6)]
    assert [(p["steps"], p["by_seed"][0]) for p in found["curves"][0]["points"]["plain"]] == [
        (5, 0),
        (10, 0.4),
    ]
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.endswith(
        "Verdict: On t, braces scores higher than plain (+30.0 points); "
        "reversed shows no detectable difference from plain."
    )
    assert "The paper's Table 5, not measured here" in printed
    assert r"\<b\>A \| model" in Path(tmp_path, "report.md").read_text()
    assert "&lt;b&gt;A | model" in Path(tmp_path, "report.html").read_text()


@pytest.mark.usefixtures("svg_only")
def test_a_finished_report_that_was_written_without_a_page_gets_one(tmp_path):
    arms = {"plain": [run(0, 40)]}
    report("A model", [arms], tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["record_sha256"], manifest["plan"]
    manifest["files"] = [name for name in manifest["files"] if name != "report.html"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "report.html").unlink()
    report("A model", [arms], tmp_path)
    assert (tmp_path / "report.html").exists()
