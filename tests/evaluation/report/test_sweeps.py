"""Arms whose runs differ in their training settings."""

import numpy as np
import pytest

from evaluation import statistics
from numerologic_core.errors import UsageError
from tests.evaluation.report.made_up import heldout, outcomes, questions, run, sweep, write

ROWS = questions(10)
N = len(ROWS)
LOW, HIGH = 2e-4, 1e-3


def titles(pairs):
    return [f"{pair.model}:{pair.baseline}" for pair in pairs]


def noted(results, words):
    return any(words in note for note in results.notes)


def test_invariant_7_arms_are_compared_at_equal_settings(findings, tmp_path):
    paths = sweep(tmp_path, ROWS, ("plain", "numerologic"))
    results = findings(*paths)
    assert results == findings(*reversed(paths))
    assert titles(results.comparisons) == [
        "numerologic lr=0.0002:plain lr=0.0002",
        "numerologic lr=0.001:plain lr=0.001",
    ]
    assert all(pair.primary and not pair.differs_in for pair in results.comparisons)
    variant = results.model("numerologic lr=0.001")
    assert (variant.arm, variant.swept, variant.seeds) == ("numerologic", {"lr": HIGH}, [0, 1])
    differences = results.slices["all"].differences
    adjusted = statistics.holm([difference.p for difference in differences])
    assert [pair.p_holm_over_arms for pair in results.comparisons] == adjusted
    assert "allowing for 2 comparisons" in results.verdict
    # Seed 1 at the higher rate is each arm's last run.
    alone = findings(paths[3], paths[7]).slices["all"].differences[0]
    assert results.seeds["1"].differences[1].difference == alone.difference
    assert differences[1].mcnemar_by_seed["1"] == alone.p


def test_a_comparison_at_unequal_settings_is_never_silent(findings, tmp_path):
    plain = [run(tmp_path, ROWS, "plain", lr=lr) for lr in (LOW, HIGH)]
    low, high = (run(tmp_path, ROWS, "numerologic", lr=lr) for lr in (LOW, HIGH))
    twin = run(tmp_path, ROWS, "plain", lr=LOW, tag="-again")
    for results in (
        findings(plain[0], high),
        findings(plain[0], high, twin),  # No experiment: the first input is the baseline.
        findings(*plain, low, high, compare=["numerologic lr=0.001:plain lr=0.0002"]),
    ):
        assert results.comparisons[0].differs_in == ["lr"]
        assert "also differ in lr;" in results.verdict
        assert noted(results, "also differ in lr (0.0002 for plain")


def test_an_arm_that_is_not_swept_meets_its_equal_or_else_every_variant(findings, tmp_path):
    swept = sweep(tmp_path, ROWS, ["numerologic"], seeds=[0])
    results = findings(*swept, run(tmp_path, ROWS, "plain", lr=HIGH))
    assert titles(results.comparisons) == ["numerologic lr=0.001:plain"]
    assert noted(results, "for want of a run at equal settings: numerologic lr=0.0002.")

    results = findings(*swept, run(tmp_path, ROWS, "plain", lr=0.5))
    assert [pair.differs_in for pair in results.comparisons] == [["lr"], ["lr"]]
    assert noted(results, "No variant of numerologic has the lr of plain (0.5), so it meets each")

    with pytest.raises(UsageError, match="No variant of numerologic was trained with the settings"):
        findings(*swept, *sweep(tmp_path, ROWS, ["plain"], rates=(0.1, 0.2), seeds=[0]))


def test_a_named_comparison_is_primary_at_each_setting(findings, tmp_path):
    paths = [
        run(tmp_path, ROWS, arm, lr=lr, rank=rank)
        for arm, ranks in (("mine", (64, 8)), ("padded", (8, 64)), ("plain", (8,)))
        for rank in ranks
        for lr in (LOW, HIGH)
    ]
    results = findings(*paths, compare=["mine:padded", "mine:plain"])
    settings = [f"lr={lr} rank={rank}" for lr in (LOW, HIGH) for rank in (8, 64)]
    assert titles(results.leading) == [f"mine {each}:padded {each}" for each in settings]
    assert all(pair.primary and pair.p_holm_over_arms for pair in results.leading)
    assert titles(results.secondary) == [f"mine lr={x} rank=8:plain lr={x}" for x in (LOW, HIGH)]


def documents(first, second):
    """Held-out scores of exactly `first` bits per byte on one half, and `second` on the other."""
    table, cost = heldout(0), np.repeat([first, second], 12)
    return table | {f"{kind}_bits": table[f"{kind}_bytes"] * cost for kind in ("number", "other")}


def test_invariant_9_the_best_is_chosen_on_documents_that_are_not_reported(findings, tmp_path):
    """The winners are far worse on the questions and on the other documents, and on one seed."""
    paths = [write(tmp_path / "tiny", ROWS, outcomes(N, 0), heldout=documents(9, 7))]
    for arm, best, other in (("plain", LOW, HIGH), ("numerologic", HIGH, LOW)):
        for seed, cost in enumerate((1.0, 2.6)):
            winner = {"lr": best, "correct": [False] * N, "heldout": documents(cost, 5)}
            early = {"model": {"tokens": 1000, "final": False}, "heldout": documents(8, 6)}
            loser = {"lr": other, "correct": [True] * N, "heldout": documents(2, 0.1)}
            paths += [
                run(tmp_path, ROWS, arm, seed, **winner),
                run(tmp_path, [], arm, seed, lr=best, tag="-early", **early),
                run(tmp_path, ROWS if arm == "plain" else [], arm, seed, **loser),
            ]
    results = findings(*paths, select="best")
    assert results == findings(*reversed(paths), select="best")
    winners = ["numerologic lr=0.001", "plain lr=0.0002"]
    assert titles(results.leading) == [":".join(winners)] and results.leading[0].primary
    assert {pair.model for pair in results.comparisons} == set(winners)
    assert [model.chosen for model in results.models] == [None, True, False, False, True]
    assert [m.selection_score for m in results.models[1:]] == pytest.approx([1.8, 2, 2, 1.8])
    row = results.heldout["all"]
    assert row.n == 12
    assert [row.scores[name] for name in ("untouched", *winners)] == pytest.approx([7, 5, 5])
    assert results.milestones["heldout_all"][0].scores[winners[0]] == pytest.approx(6)
    assert "at its best" in results.verdict and noted(results, "first 12 of the 24")
    with pytest.raises(UsageError, match="not the best of its arm"):
        findings(*paths, select="best", compare=["numerologic lr=0.0002:plain"])


def test_the_best_cannot_be_chosen_without_held_out_scores(findings, tmp_path):
    paths = sweep(tmp_path, ROWS, ("plain", "numerologic"), seeds=[0])
    lacking = run(tmp_path, ROWS, "plain", 1, heldout=None)
    with pytest.raises(UsageError, match=f"{lacking} has none"):
        findings(*paths, lacking, select="best")
    with pytest.raises(UsageError, match="not the arms of one experiment"):
        findings(*paths, run(tmp_path, ROWS, "plain", tag="-again"), select="best")
    unswept = findings(paths[0], paths[2], select="best")
    assert unswept.heldout["all"].n == 24 and noted(unswept, "No arm is swept")


@pytest.mark.usefixtures("svg_only")
def test_the_command_records_its_choices_and_shows_the_selection(cli, run_report, tmp_path):
    paths = sweep(tmp_path, [], ("plain", "ntl"), seeds=[0])
    report = run_report(*paths, "--select", "best", "--compare", "ntl:plain", "--show-all")
    assert "Each arm's best variant" in report.printed
    assert (report.out / "latex" / "selection.tex").exists()
    assert sum(model["chosen"] for model in report.data["models"]) == 2
    refusal = cli("report", *paths, "--out", report.out, code=2).err
    assert "compare and select. Add --replace" in refusal
