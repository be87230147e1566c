"""How the arithmetic and Goat reports open, on made-up answers."""

import json
from dataclasses import replace

import pytest

from evaluation.problems.arithmetic import findings
from evaluation.problems.arithmetic import report as arithmetic
from evaluation.problems.arithmetic.analysis import analyse
from evaluation.problems.arithmetic.paper import TABLES
from evaluation.problems.goat import report as goat
from evaluation.rendering import Table
from evaluation.rendering.folder import write_report
from numerologic_core.problems.goat.examples import GRID
from tests.evaluation.arithmetic.made_up import runs
from tests.evaluation.openings import check_opening, printed
from tests.evaluation.pdflatex import compile_report
from tests.evaluation.report.browser import CHROMIUM, chromium

GAINS = {"plain": 0, "braces": 0.2, "whitespace": 0, "random-whitespace": 0, "prefix-only": -0.2}
GAINS |= {"count-token": 0.1, "reversed": 0.2, "numerologic": 0.3}


def formats(count, tasks, **options):
    """The first `count` formats, each with its gain on all tasks."""
    return {
        name: runs(dict.fromkeys(tasks, 0.4 + gain), format=name, **options)
        for name, gain in [*GAINS.items()][:count]
    }


def verdict(arms, **options):
    arms = {name: runs(shares, **options) for name, shares in arms.items()}
    return findings.verdict(analyse("m", [arms]))


def table(document, key):
    return next(each for each in document.blocks if isinstance(each, Table) and each.key == key)


@pytest.fixture
def unwritten(monkeypatch):
    """Reports return their documents, without the seconds that drawing them takes."""
    monkeypatch.setattr(arithmetic, "write_report", lambda document, *_, **__: document)


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    arms = formats(8, TABLES[2].tasks, n=200, seeds=(0, 1, 2))
    return arithmetic.report("A model", [arms], tmp_path_factory.mktemp("eight"), paper=2)


def test_eight_formats_open_with_one_table_and_one_plot(eight):
    check_opening(eight, GAINS)
    assert eight.subtitle == "A model. Exact match with greedy decoding, 0-shot; 3 seeds."
    assert all(arm in eight.verdict for arm in GAINS) and len(eight.verdict) < 330
    main, score = eight.opening[0], eight.data["tasks"][0]["scores"]["braces"]
    assert main.header == ["Format", *TABLES[2].tasks] and "difference from plain, ±" in main.note
    assert "\n" not in main.rows[0][1] and main.rows[1][1].startswith(
        f"{100 * score['accuracy']:.1f}\n{100 * score['difference']['difference']:+.1f} ± "
    )
    released = ("accuracy", "differences", "leads", "lengths", "paper")
    assert all((eight.folder / "latex" / f"{key}.tex").exists() for key in released)


def test_an_arithmetic_report_fits_a_two_column_paper(eight):
    assert compile_report(eight.folder)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_the_page_shows_the_chosen_comparison_and_fits_a_phone(eight, tmp_path):
    shown = "[...document.querySelectorAll('[data-comparison]:not([hidden])')]"
    with chromium(tmp_path) as page:
        page.open(eight.folder / "report.html")
        assert page.run("document.querySelectorAll('details[open]').length") == 0
        page.run("comparison.selectedIndex = 3; comparison.dispatchEvent(new Event('input'))")
        finding, tests = page.run(f"{shown}.map(block => block.textContent.trim())")
        assert finding.startswith("prefix-only scores lower than plain on ")
        assert tests.startswith("prefix-only minus plain") and "Adjusted p" in tests
        for width in (1280, 360):
            page.resize(width)
            assert page.run("document.documentElement.scrollWidth") <= width


def test_a_goat_report_pools_the_grid_and_fits_a_two_column_paper(tmp_path):
    options = {"n": 40, "seen": GRID[::8]}
    shares = dict.fromkeys(GRID, 0.1) | dict.fromkeys(GRID[::8], 1.0)
    arms = {f"{k}-shot": runs(shares, seeds=[None], shots=k, **options) for k in (0, 3)}
    arms |= formats(6, GRID, seeds=[0], shots=0, **options)
    document = goat.report("A model", [arms], tmp_path)
    check_opening(document, arms)
    assert document.subtitle.endswith("0-shot unless an arm is named 3-shot; 1 seed.")
    assert document.opening[0].header == ["Arm", "add", "sub", "mul", "div"]
    # The seen shape of each operation, which the base model gets right, stays out.
    pooled, unseen = document.data["operations"][0], document.data["tasks"][1:8]
    mean = sum(row["scores"]["0-shot"]["accuracy"] for row in unseen) / 7
    assert pooled["n"] == 280 and pooled["scores"]["0-shot"]["accuracy"] == pytest.approx(mean)
    assert table(document, "exact").header[4:7] == ["plain", "Paper", "braces"]
    released = ("exact", "digits", "faults", "accuracy", "differences", "leads")
    assert all((tmp_path / "latex" / f"{key}.tex").exists() for key in released)
    assert (tmp_path / "plots" / "shapes.pdf").exists() and compile_report(tmp_path)


def test_tasks_that_had_models_of_their_own_are_pooled_too():
    tasks = [f"{operation}-int-{n}" for operation in ("add", "sub") for n in range(2, 7)]
    results = analyse("m", [formats(2, [task], n=100) for task in (*tasks, "sin-4")])
    sizes = [(row.task, row.n) for row in results.headline]
    assert sizes == [("add", 500), ("sub", 500), ("sin-4", 100)]
    assert results.headline[0].scores["braces"].difference.difference == pytest.approx(
        0.2, abs=0.02
    )
    assert findings.verdict(results).endswith("points on add, sub and sin-4).")


@pytest.mark.usefixtures("unwritten")
def test_goats_figures_stand_beside_no_other_format(tmp_path):
    arms = {"numerologic": runs({"add-3": 0.5}, shots=0, format="numerologic")}
    document = goat.report("A model", [arms], tmp_path)
    assert table(document, "exact").header == ["Shape", "Problems", "numerologic"]
    check_opening(document, arms)


@pytest.mark.usefixtures("unwritten")
def test_four_arms_take_at_most_70_lines(tmp_path, capsys, monkeypatch):
    one_seed = {"seeds": [0], "n": 100}
    for document in (
        arithmetic.report("A model", [formats(4, TABLES[2].tasks, **one_seed)], tmp_path, paper=2),
        goat.report(
            "A model", [formats(4, GRID[:8], shots=0, seen=GRID[:1], **one_seed)], tmp_path
        ),
    ):
        text = printed(document, capsys, monkeypatch)
        assert len(text.splitlines()) <= 70 and "Exact match (%)" in text and "Verdict: " in text


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        ({"a": {"t": 0.5}}, "Exact match is 50.0% on t (95% interval 47.0% to 53.1%)."),
        ({"a": {"t": 1, "u": 0}}, "Exact match ranges from 0.0% on u to 100.0% on t."),
        (
            {"a": {"t": 0}, "b": {"t": 0}},
            "On t, b shows no detectable difference from a. Every arm is near zero on t.",
        ),
        (
            {"a": {"t": 0, "u": 1}, "b": {"t": 1, "u": 0}},
            "In exact match, b scores higher than a (+100.0 points on t); "
            "b scores lower than a (-100.0 points on u).",
        ),
        (
            {"a": {"t": 0, "u": 0}, **{arm: {"t": 1, "u": arm == "d"} for arm in "bcd"}},
            "In exact match, b, c and d score higher than a "
            "(+100.0 points, each on 1 to 2 of 2 tasks).",
        ),
    ],
)
def test_the_verdict_covers_every_arm(arms, expected):
    assert verdict(arms, n=1000) == expected


@pytest.mark.parametrize(
    ("task", "share", "floor"),
    [("t", 0.04, "near zero"), ("compare-4", 0.5, "no better than guessing")],
)
def test_a_difference_between_models_that_have_not_learnt_says_so(task, share, floor):
    arms = {"a": runs({task: 0}, seeds=[0]), "b": runs({task: share}, seeds=[0])}
    results = analyse("m", [arms | {"c": runs({task: 1}, seeds=[0])}])
    assert f"points, though both are {floor}) and c (+100.0 points)" in findings.verdict(results)
    assert "one seed" in findings.verdict(results)
    assert next(findings.findings(results)).text.endswith(f"But both are {floor} on {task}.")


@pytest.mark.usefixtures("unwritten")
def test_a_tiny_task_does_not_stretch_the_axis(tmp_path):
    arms = formats(2, ["t", "u"], n={"t": 400, "u": 1})
    document = arithmetic.report("A model", [arms], tmp_path)
    assert document.opening[1].draw().axes[0].get_xlim() == (-3, 103)
    assert "Problems in a column: 1 to 400." in document.opening[0].note


def test_a_report_of_an_earlier_release_is_written_again(tmp_path):
    datasets, out = [formats(2, ["t"])], tmp_path / "earlier"
    document = arithmetic.report("A model", datasets, tmp_path / "new")
    plan = json.loads((document.folder / "plan.json").read_text())["settings"]
    data = {key: value for key, value in document.data.items() if key != "operations"}
    earlier = replace(document, opening=[], json_text=json.dumps(data), location=str(out))
    write_report(earlier, plan | {"tables": ["Exact match (%)"]}, replace=False)
    assert not (out / "latex" / "main.tex").exists()
    arithmetic.report("A model", datasets, out)
    assert (out / "report.html").read_text() == (document.folder / "report.html").read_text()
    assert (out / "latex" / "main.tex").exists()
