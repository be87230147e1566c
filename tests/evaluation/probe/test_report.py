"""How a probe's report opens, on made-up results. test_planted.py has one with every analysis."""

import pytest

from evaluation.probe.presenting.report import document
from evaluation.probe.results import Results
from evaluation.scores import Scored
from tests.evaluation.openings import check_opening
from tests.evaluation.probe.made_up import behaviour, places, trained


def compared(probed, baseline):
    shares = places({"numerologic": probed, "plain": baseline})
    return document(Results(model=trained("numerologic"), baseline=trained("plain"), places=shares))


def test_a_model_stands_beside_its_baseline_and_its_control():
    report = compared(0.8, 0.6)
    check_opening(report, ["plain", "numerologic"])
    assert [row[:2] for row in report.opening[0].rows] == [
        ["plain", "60.0"],
        ["numerologic", "80.0\n+20.0 ± 2.0"],
        ["numerologic, shuffled", "30.0"],
    ]
    assert "difference from plain, ±" in report.opening[0].note
    assert "1 seed) against plain (base, 900 tokens" in report.subtitle


@pytest.mark.parametrize(
    ("probed", "baseline", "words"),
    [
        (0.8, 0.6, "is easier to read from numerologic (80.0%) than from plain (60.0%)."),
        (0.6, 0.8, "is harder to read from numerologic"),
        (0.61, 0.6, "is not detectably easier or harder to read"),
        (0.41, 0.3, "(30.0%), but neither beats always giving the commonest place (40.0%)."),
    ],
)
def test_the_verdict_compares_the_place_values(probed, baseline, words):
    report = compared(probed, baseline)
    assert words in report.verdict
    assert ("neither beats" in report.sections[0].blocks[0].text) == ("neither" in words)


def test_place_values_of_one_model_are_set_against_a_guess():
    report = document(Results(model=trained("braces"), places=places({"braces": 0.41})))
    assert "41.0% of the time, no better than always giving the commonest" in report.verdict
    assert "±" not in report.opening[0].note


def test_behaviour_alone_opens_with_each_prompts_accuracy():
    asked = behaviour({"Output ONLY a number. {a}+{b}=": 15, "\n{a}+{b}=": 9990})
    model = Scored(name="org/model", base_model="org/model")
    report = document(Results(model=model, behaviour=asked, prompt="\n{a}+{b}="))
    check_opening(report, ["model"])
    assert report.verdict == "The model can add (at best 99.9% of the sums are right)."
    assert report.subtitle == "org/model, asked “\\n{a}+{b}=” with greedy decoding."
    assert report.opening[0].rows == [["model", "99.9"]]
