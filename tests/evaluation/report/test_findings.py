"""Roles, comparisons and the sentences about them."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from evaluation import statistics
from tests.evaluation.report.made_up import experiment, heldout, outcomes, questions, task, write

ROWS = questions()
N = len(ROWS)


def arm(root, format, seed=0, draw=0, name=None, gain=0.0, **more):
    folder = root / (name or f"{format}-{seed}")
    return write(folder, ROWS, outcomes(N, draw, gain, 0.4), format=format, seed=seed, **more)


def pairs(results):
    return [(pair.model, pair.baseline, pair.primary) for pair in results.comparisons]


def noted(results, words):
    return any(words in note for note in results.notes)


def test_invariant_9_honest(findings, tmp_path):
    """The primary result is fixed in advance, however much better another one looks."""
    plain, final = outcomes(N, 1), outcomes(N, 3)
    early = {"tokens": 1000, "final": False}
    paths = [
        write(tmp_path / "best", ROWS, [True] * N, format="numerologic", model=early),
        write(tmp_path / "final", ROWS, final, format="numerologic", heldout=heldout(1)),
        write(tmp_path / "untouched", ROWS, [False] * N, heldout=heldout(2)),
        write(tmp_path / "plain", ROWS, plain, format="plain", heldout=heldout(3)),
    ]
    results = findings(*paths)
    assert results == findings(*reversed(paths))
    assert pairs(results) == [
        ("numerologic", "plain", True),
        ("numerologic", "untouched", False),
        ("plain", "untouched", False),
    ]
    primary = results.slices["all"].differences[0]
    assert primary.difference == pytest.approx(final.mean() - plain.mean())
    assert results.verdict.startswith("No detectable difference between numerologic and plain")
    assert f"{100 * primary.difference:+.2f} points" in results.verdict
    tables = (results.slices, results.subjects, results.contrasts, results.heldout)
    rows = [row for table in tables for row in table.values()] + results.milestones["accuracy"]
    for row in rows:
        assert row.differences or not row.n
        for found in row.differences:
            assert found.n == row.n and found.low <= found.difference <= found.high
    assert results.paper["model"] == "Llama-2-7B"
    assert noted(results, "seed noise is left out")


def test_each_slice_has_the_test_of_its_own_questions_adjusted_over_the_slices(findings, tmp_path):
    ours, theirs = outcomes(N, 1, 0.07), outcomes(N, 2)
    # The order of a file's rows must not matter.
    results = findings(
        write(tmp_path / "a", ROWS, theirs), write(tmp_path / "b", ROWS[::-1], ours[::-1])
    )
    mask = np.array([r["subject"] in ("anatomy", "college_physics") for r in ROWS])
    mask &= np.arange(N) % 2 == 0
    row = results.slices["stem_with_numbers"]
    gained, lost = int((ours & ~theirs)[mask].sum()), int((theirs & ~ours)[mask].sum())
    (found,) = row.differences
    assert row.scores == pytest.approx({"a": theirs[mask].mean(), "b": ours[mask].mean()})
    assert (found.gained, found.lost, found.test) == (gained, lost, "mcnemar")
    assert (found.low, found.high) == pytest.approx(statistics.tango(gained, lost, 60))
    assert found.p == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)
    for family in (results.slices, results.subjects):
        tested = [found for row in family.values() for found in row.differences]
        expected = multipletests([found.p for found in tested], method="holm")[1]
        assert [found.p_holm for found in tested] == pytest.approx(expected)


def test_a_gain_planted_on_numbers_is_found_there_and_nowhere_else(findings, tmp_path):
    results = findings(*experiment(tmp_path, questions(1000), gain=0.05))
    inside, outside = (results.slices[f"{w}_numbers"].differences[0] for w in ("with", "without"))
    assert inside.low < 0.05 < inside.high and inside.p_holm < 0.001
    assert outside.low < 0 < outside.high
    numbers, stem = (results.contrasts[key].differences[0] for key in ("numbers", "stem"))
    assert numbers.difference == pytest.approx(inside.difference - outside.difference)
    assert numbers.low > 0 and stem.low < 0 < stem.high
    assert results.contrasts["numbers_no_moral_scenarios"].n == 5000
    assert "points higher than plain on MMLU" in results.verdict
    assert results.findings[0].endswith("a detectable difference.")
    assert results.findings[1].endswith("no detectable difference.")


def test_a_loss_is_called_a_loss(findings, tmp_path):
    results = findings(arm(tmp_path, "plain"), arm(tmp_path, "braces", draw=1, gain=-0.15))
    assert "points lower than plain" in results.verdict


def test_seeds_are_paired_by_number_and_their_disagreement_widens_the_interval(findings, tmp_path):
    plain = [arm(tmp_path, "plain", seed, draw=seed) for seed in (2, 0, 1)]
    ours = [arm(tmp_path, "braces", s, 5 + s, gain=gain) for s, gain in enumerate((0.2, 0, 0.2))]
    results = findings(*plain, *ours)
    (found,) = results.slices["all"].differences
    alone = {seed: row.differences[0] for seed, row in results.seeds.items()}
    assert found.difference == pytest.approx(np.mean([d.difference for d in alone.values()]))
    assert found.mcnemar_by_seed == {seed: d.p for seed, d in alone.items()}
    assert alone["0"].low > 0 > found.low and found.test == "seeds"
    assert noted(results, "3 seeds of plain") and not noted(results, "left out")

    uneven = findings(plain[0], *ours)
    assert uneven.slices["all"].differences[0].baseline_runs == 1
    assert noted(uneven, "One seed of plain: seed noise is left out")


def test_numerologic_is_also_compared_with_a_filler_control(findings, tmp_path):
    formats = ("whitespace", "plain", "numerologic")
    results = findings(*(arm(tmp_path, name, draw=at) for at, name in enumerate(formats)))
    assert pairs(results)[2:] == [("numerologic", "whitespace", False)]


def test_several_arms_share_the_chance_of_a_false_alarm(findings, tmp_path):
    formats = ("braces", "plain", "numerologic")
    results = findings(*(arm(tmp_path, name, draw=at) for at, name in enumerate(formats)))
    assert pairs(results) == [("numerologic", "plain", True), ("braces", "plain", True)]
    raw = [found.p for found in results.slices["all"].differences]
    assert [pair.p_holm_over_arms for pair in results.comparisons] == statistics.holm(raw)
    assert "allowing for 2 comparisons" in results.verdict
    assert "braces and plain" in results.findings[1] and "for 2 tests" in results.findings[1]


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ({"format": "plain"}, "2 inputs are the plain arm with seed 0"),
        ({"format": "braces", "model": {"base_model": "big"}}, "different base models"),
        ({"format": "plain", "seed": 1, "model": {"training": {}}}, "more than their seed"),
    ],
)
def test_without_roles_the_first_is_the_baseline(findings, tmp_path, second, reason):
    results = findings(arm(tmp_path, "plain", name="z"), arm(tmp_path, name="a", **second))
    assert pairs(results) == [("a", "z", False)]
    assert noted(results, reason)


def test_models_of_one_name_are_told_apart_by_their_folders(findings, tmp_path):
    paths = [write(tmp_path / name / "scores", ROWS, outcomes(N, 0)) for name in ("old", "new")]
    assert pairs(findings(*paths)) == [("new", "old", False)]


def test_arms_that_differ_in_more_than_their_format_are_pointed_out(findings, tmp_path):
    faster = {"training": {"learning_rate": 0.01}}
    results = findings(arm(tmp_path, "plain"), arm(tmp_path, "braces", model=faster))
    assert noted(results, "learning_rate (0.0001 for plain, 0.01 for braces)")


def test_a_milestone_is_never_the_primary_result(findings, tmp_path):
    early = {"tokens": 1000, "final": False}
    results = findings(arm(tmp_path, "plain"), arm(tmp_path, "braces", model=early))
    assert pairs(results) == [("braces", "plain", False)]
    assert noted(results, "not the primary result") and "at a milestone" in results.verdict


def test_a_model_at_chance_is_named_also_when_its_favourite_letter_is_common(findings, tmp_path):
    rows = [{**row, "answer": 3 if at % 10 < 4 else at % 3} for at, row in enumerate(ROWS)]
    stubborn = write(tmp_path / "stubborn", rows, picks=[3] * N)
    able = write(tmp_path / "able", rows, outcomes(N, 0))
    guesser = write(tmp_path / "guesser", rows, picks=np.random.default_rng(0).integers(0, 4, N))
    results = findings(stubborn, able, guesser)
    assert results.slices["all"].scores["stubborn"] == pytest.approx(0.4)
    assert [model.at_chance for model in results.models] == [True, False, True]
    assert noted(results, "guessing): stubborn and guesser.")
    assert noted(results, "stubborn (D, 100%)")
    assert "The models guesser and stubborn are at chance" in results.verdict
    assert ["Both are at chance" in finding for finding in results.findings[:2]] == [False, True]


def test_a_contrast_between_models_at_chance_says_so(tmp_path, findings):
    rows = questions(N // 6)
    numbered = np.array([row["index"] % 2 == 0 for row in rows])
    quarter = np.random.default_rng(0).random(N) < 0.4
    first = write(tmp_path / "first", rows, quarter & numbered)
    second = write(tmp_path / "second", rows, quarter & ~numbered)
    assert findings(first, second).findings[0].endswith("two models that are at chance.")


def test_held_out_text_is_weighed_by_bytes_also_at_milestones_without_questions(findings, tmp_path):
    documents = {"plain": heldout(1), "numerologic": heldout(2, 4.0, markers=True)}
    paths = [write(tmp_path / "untouched", ROWS, outcomes(N, 0))]
    for name, scores in documents.items():
        early = {"tokens": 1000, "final": False}
        paths += [
            arm(tmp_path, name, heldout=scores),
            write(tmp_path / name, format=name, model=early, heldout=heldout(3, len(name))),
        ]
    results = findings(*paths)
    ours = documents["numerologic"]
    bits, size = (ours[f"number_{unit}"] + ours[f"other_{unit}"] for unit in ("bits", "bytes"))
    assert results.heldout["all"].scores["numerologic"] == pytest.approx(bits.sum() / size.sum())
    numbers, other = (results.heldout[key].differences[0] for key in ("numbers", "other"))
    assert numbers.n == np.count_nonzero(ours["number_bytes"]) < other.n == 24
    assert numbers.low < 1 < numbers.high and other.low < 0 < other.high
    assert results.model("numerologic").marker_nats == pytest.approx(0.5 * np.log(2))
    assert "numerologic is an upper bound" in results.findings[-1]
    curve = results.milestones["heldout_numbers"]
    assert [row.tokens for row in curve] == [1000, 4_000_000]
    assert curve[0].differences[0].difference == pytest.approx(len("numerologic") - len("plain"))
    assert "accuracy" not in results.milestones
    assert noted(results, "Not scored for the base model: held-out text.")


def test_other_tasks_and_the_counts_of_awkward_prompts(findings, tmp_path):
    overlap = np.random.default_rng(0).random((2, 40))
    plain, ours = (
        write(
            tmp_path / name,
            format=name,
            tasks={
                "sums": (5, task(right)),
                "prose": (0, task(f1, "f1,none")),
                "ppl": (0, task([])),
            },
            **counts,
        )
        for name, right, f1, counts in (
            ("plain", [0] * 40, overlap[0], {}),
            (
                "braces",
                [1, 0] * 20,
                overlap[1],
                {"truncated_prompts": 7, "truncated_by_rewriting": 2, "boundary_numbers": 1},
            ),
        )
    )
    results = findings(plain, ours)
    found = {key: row.differences[0] for key, row in results.tasks.items()}
    assert found["sums/exact_match,strict-match"].gained == 20
    assert found["sums/exact_match,strict-match/with_numbers"].difference == 1
    assert found["prose/f1,none"].p == pytest.approx(stats.ttest_rel(*overlap).pvalue)
    assert noted(results, "window: 7 for braces. Of those, only rewriting made too long: 2 for")
    assert noted(results, "runs from the prompt into a choice: 1 for braces.")
    assert noted(results, "for each question: ppl.")


def test_arms_matched_on_documents_meet_at_their_milestones_wherever_the_base_lies(
    findings, tmp_path
):
    paths = []
    for name, overhead in (("plain", 1), ("numerologic", 1.1)):
        for mark in (1000, 2000):
            model = {"tokens": int(mark * overhead), "nominal_tokens": mark, "final": mark == 2000}
            model |= {"base_model": f"/{name}/base", "base_identity": "same"}
            paths.append(
                write(tmp_path / f"{name}-{mark}", ROWS, outcomes(N, 0), format=name, model=model)
            )
    results = findings(*paths)
    assert pairs(results) == [("numerologic", "plain", True)] and not noted(results, "also differ")
    curve = results.milestones["accuracy"]
    assert [(row.tokens, len(row.differences)) for row in curve] == [(1000, 1), (2000, 1)]
