"""The measure on which the verdict rests."""

import pytest

from evaluation import statistics
from evaluation.measures import MEASURES, check_primary
from evaluation.settings import EvaluateSettings
from numerologic_core.errors import UsageError
from tests.evaluation.report import made_up
from tests.evaluation.report.made_up import heldout, outcomes, questions, task, write

ROWS = questions(6, ["anatomy"])


@pytest.fixture(scope="module")
def three_arms(tmp_path_factory):
    formats = ("plain", "numerologic", "braces")
    return made_up.with_everything(tmp_path_factory.mktemp("arms"), ROWS, formats)[1::2]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("brier", "brier"),
        ("heldout_normalized", "heldout_normalized"),
        ("magnitude_margin", "magnitude_margin"),
        ("numeracy", "numeracy_probability"),
        ("sums", "sums/exact_match,strict-match"),
    ],
)
def test_invariant_9_a_named_measure_decides_the_verdict(findings, three_arms, name, key):
    results = findings(*three_arms, primary=name)
    assert (results.primary_measure, results.primary_named) == (key, True)
    differences = results.overall(results.measures[key]).differences
    adjusted = statistics.holm([difference.p for difference in differences])
    assert [pair.p_holm_over_arms for pair in results.leading] == adjusted
    assert results.measures[key].label in results.verdict
    assert "named in advance as the primary one, in place of accuracy" in results.verdict
    assert any("plain on MMLU by accuracy: " in finding for finding in results.findings)


def test_an_unknown_or_unscored_measure_is_refused_with_those_that_exist(findings, tmp_path):
    paths = [
        write(tmp_path / "plain", ROWS, outcomes(6, 0), format="plain", heldout=heldout(0)),
        write(tmp_path / "braces", ROWS, outcomes(6, 1), format="braces"),
    ]
    assert findings(*paths, primary="accuracy").verdict == findings(*paths).verdict
    for name, message in {
        "breir": "Did you mean 'brier'.*Choose from: accuracy, choice_probability, brier, heldout",
        "cloze_brier": "is not scored: it needs MMLU with style='both'",
        "numeracy": "it needs tasks='numeracy'",
        "heldout": "was not scored for braces",
    }.items():
        with pytest.raises(UsageError, match=message):
            findings(*paths, primary=name)


def test_tasks_alone_get_a_verdict(findings, tmp_path):
    paths = [
        write(
            tmp_path / format,
            format=format,
            tasks={"sums": (0, task(right)), "arc": (0, task(right[::-1], "acc,none"))},
        )
        for format, right in (("plain", [0] * 40), ("braces", [1, 0] * 20))
    ]
    results = findings(*paths)
    assert results.verdict.startswith(
        "braces scores 50.00 points higher than plain on arc accuracy ("
    )
    assert "first of 2 tasks" in results.verdict and "on sums" in results.findings[0]
    assert findings(*paths, primary="arc/acc").primary_measure == "arc/acc,none"
    assert findings(paths[1]).verdict.startswith("braces scores 50.00% on arc accuracy (n = 40)")


def test_a_recipe_is_refused_a_measure_that_it_would_not_score():
    everything = EvaluateSettings.parse({"style": "both", "tasks": "mmlu,numeracy,gsm8k"})
    for name in (None, *MEASURES, "numeracy", "gsm8k", "gsm8k/exact_match,strict-match"):
        check_primary(name, everything, heldout=True)
    for name, options, message in (
        ("cloze_brier", {}, "not scored.*Choose from: accuracy, choice_probability, brier\\.$"),
        ("digit_margin", {}, "needs held-out documents"),
        ("accuracy", {"tasks": "gsm8k"}, "needs mmlu among"),
        ("numeracy_exact_match", {"tasks": "numeracy_likelihood"}, "not scored"),
        ("gsm8", {"tasks": "gsm8k"}, "Did you mean 'gsm8k'"),
    ):
        with pytest.raises(UsageError, match=message):
            check_primary(name, EvaluateSettings.parse(options), heldout=False)
