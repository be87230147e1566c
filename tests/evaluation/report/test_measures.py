"""The measures beside accuracy: their figures, their keys, and whose scores give them."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from evaluation import statistics
from evaluation.measures import MEASURES
from evaluation.numeracy import SKILLS, parse
from numerologic_core.errors import UsageError
from tests.evaluation.report import made_up
from tests.evaluation.report.made_up import heldout, likelihoods, real_numbers, under_grammar, write

ROWS = made_up.questions(12)
ROWS[1] |= {"choices": ["é", "", "a longer one", "東京"]}
RIGHT = np.arange(4) == np.array([row["answer"] for row in ROWS])[:, None]
BYTES = np.array([[max(len(text.encode()), 1) for text in row["choices"]] for row in ROWS])
NUMBERED = np.arange(len(ROWS)) % 2 == 0
CLOZE = {"style": "cloze"}


def arms(root, rows=None, **kinds):
    """A plain and a rewritten arm. Each keyword has the two arms' values for `write`."""
    return [
        write(root / format, rows, format=format, **{key: two[at] for key, two in kinds.items()})
        for at, format in enumerate(("plain", "braces"))
    ]


def noted(results, words):
    return any(words in note for note in results.notes)


def test_the_measures_of_choices_follow_their_formulas_on_every_slice(findings, tmp_path):
    scored = [likelihoods(ROWS, 0, saved=0), likelihoods(ROWS, 1, 1.0, saved=2)]
    results = findings(*arms(tmp_path, ROWS, likelihoods=scored, asked=[CLOZE] * 2))
    formulas = {
        "accuracy": lambda values: RIGHT[range(len(ROWS)), values.argmax(axis=1)],
        "probability": lambda values: special.softmax(values, axis=1)[RIGHT],
        "brier": lambda values: ((special.softmax(values, axis=1) - RIGHT) ** 2).sum(axis=1),
    }
    formulas |= {f"{key}_per_byte": lambda v, f=f: f(v / BYTES) for key, f in formulas.items()}
    formulas["answer_bits"] = lambda values: -values[RIGHT] / np.log(2) / BYTES[RIGHT]
    for name, formula in formulas.items():
        for suffix in ("", "_normalized"):
            plain, braces = (formula(columns[f"logprobs{suffix}"]) * 1.0 for columns in scored)
            rows = results.rows(f"cloze_{name}{suffix}")
            assert rows.keys() == results.slices.keys()
            expected = {"plain": plain[NUMBERED].mean(), "braces": braces[NUMBERED].mean()}
            assert rows["with_numbers"].scores == pytest.approx(expected)
            contrasts, gains = results.rows(f"cloze_{name}{suffix}_contrasts"), braces - plain
            assert contrasts.keys() == results.contrasts.keys()
            (contrast,) = contrasts["numbers"].differences
            inside, outside = gains[NUMBERED], gains[~NUMBERED]
            assert contrast.difference == pytest.approx(inside.mean() - outside.mean())
            if not name.startswith("accuracy"):
                (overall,) = rows["all"].differences
                assert overall.p == pytest.approx(stats.ttest_rel(braces, plain).pvalue, abs=1e-6)
                welch = stats.ttest_ind(inside, outside, equal_var=False).confidence_interval()
                assert contrast.high - contrast.low == pytest.approx(np.ptp(welch), rel=0.05)
    assert results.rows("choice_probability") == results.rows("cloze_probability")
    (tiny,) = results.rows("brier")["other_with_numbers"].differences
    assert tiny.n == 6 and tiny.low is not None


def test_five_questions_get_no_interval(findings, tmp_path):
    scored = [likelihoods(ROWS[:5], seed, skill=seed) for seed in (0, 3)]
    results = findings(*arms(tmp_path, ROWS[:5], likelihoods=scored), primary="brier")
    assert results.rows("brier")["all"].differences[0].p is None
    assert "too few for an interval" in results.verdict


def test_cloze_keeps_its_keys_alone_beside_letters_and_in_a_folder_of_its_own(findings, tmp_path):
    letters, cloze = ([likelihoods(ROWS, seed + at) for at in (0, 1)] for seed in (0, 5))
    same = {"identity": ["a", "b"]}
    only_letters = arms(tmp_path / "letters", ROWS, likelihoods=letters, **same)
    only_cloze = arms(tmp_path / "cloze", ROWS, likelihoods=cloze, asked=[CLOZE] * 2, **same)
    both = findings(*arms(tmp_path / "both", ROWS, likelihoods=letters, cloze=cloze))
    joined, alone = findings(*only_cloze, *only_letters), findings(*only_cloze)
    for results in (both, joined):
        assert results.questions.style == "letters"
        for key in ("slices", "choice_probability", "brier"):
            assert results.rows(key) == findings(*only_letters).rows(key)
        keys = [key for key in alone.added if key.startswith("cloze")]
        assert len(keys) == 14 and all(results.rows(key) == alone.rows(key) for key in keys)
    assert not findings(*only_letters).rows("cloze_accuracy")
    partly = findings(*only_letters, only_cloze[0])
    assert noted(partly, "Not scored for braces: the cloze style")


def test_older_scores_give_what_they_can_and_the_rest_is_never_guessed(findings, tmp_path):
    stored = Path(__file__).parents[2] / "stored" / "v1"
    results = findings(stored / "scores")
    assert results.rows("choice_probability")["all"].scores
    assert not results.rows("heldout_normalized") and not results.rows("digit_margin")
    newer = under_grammar(heldout(1, markers=True))
    paths = [*arms(tmp_path, heldout=[heldout(0), heldout(2, markers=True)])]
    results = findings(*paths, write(tmp_path / "new", format="numerologic", heldout=newer))
    scores = results.rows("heldout_normalized")["all"].scores
    assert scores.keys() == {"plain", "numerologic"}
    assert scores["plain"] == results.heldout["all"].scores["plain"]
    assert noted(results, "Not scored for braces: likelihood under the grammar")


def test_a_numbers_bits_split_into_markers_count_and_digits(findings, tmp_path):
    documents = under_grammar(heldout(1, markers=True))
    results = findings(*arms(tmp_path, heldout=[under_grammar(heldout(0), False), documents]))
    assert results.rows("heldout_normalized").keys() == results.heldout.keys()
    for suffix, markers, count in (("", 0.5, 0.6), ("_normalized", 0.1, 0.5)):
        whole = results.rows(f"heldout{suffix}")["numbers"].scores["braces"]
        bits, size = documents[f"number_bits{suffix}"].sum(), documents["number_bytes"].sum()
        assert whole == pytest.approx(bits / size)
        parts = [row.scores["braces"] for row in results.rows(f"number_bits{suffix}").values()]
        assert parts == pytest.approx([markers, count, whole - markers - count])
    assert "upper bound" in results.verdict
    assert "Under the grammar the difference is" in results.findings[0]


@pytest.mark.parametrize(
    ("early", "plain_early", "malformed", "adapted", "words"),
    [
        (4.02, 3, 0.01, True, "Adapted to its format: braces (1.0% of numbers malformed)"),
        (5, 3, 0.01, False, "braces (bits on numbers fall 20.0% as tokens double)"),
        (5, 3.75, 0.01, True, "Adapted"),  # Plain's bits fall as fast.
        (4.02, 3, 0.2, False, "Not yet adapted"),
        (None, 3, 0.2, False, "braces (20.0% of numbers malformed)"),
        (None, 3, 0.01, None, "No milestones"),
    ],
)
def test_adaptation(findings, tmp_path, early, plain_early, malformed, adapted, words):
    def scored(cost):
        documents = heldout(0, markers=True)
        documents["number_bits"] = cost * 1.0 * documents["number_bytes"]
        return under_grammar(documents, malformed=malformed)

    paths = arms(tmp_path, heldout=[scored(3), scored(4)])
    if early:
        half = [{"tokens": 2_000_000, "final": False}] * 2
        paths += arms(tmp_path / "half", heldout=[scored(plain_early), scored(early)], model=half)
    results = findings(*paths)
    assert results.model("braces").adaptation.adapted is adapted and noted(results, words)
    assert results.model("plain").adaptation is None
    assert ("heldout_normalized_numbers" in results.milestones) == bool(early)


def test_numbers_in_real_text_are_clustered_and_years_stand_apart(findings, tmp_path):
    tested = [real_numbers(0), real_numbers(1, 2)]
    results = findings(*arms(tmp_path, heldout=[heldout(0), heldout(1)], numbers=tested))
    others = ~tested[0]["is_year"]
    plain, braces = (columns["digit_margin"][others] for columns in tested)
    row = results.rows("digit_margin")["without_years"]
    by_document = stats.ttest_1samp((braces - plain).reshape(24, 4).mean(axis=1), 0)
    assert row.differences[0].p == pytest.approx(by_document.pvalue, abs=1e-6)
    preferred = results.rows("digit_preferred")
    assert preferred["without_years"].scores["braces"] == (braces > 0).mean()
    assert [row.n for row in preferred.values()] == [96, 48, 144]
    mcnemar = statistics.paired_accuracy(braces > 0, plain > 0).p
    assert preferred["without_years"].differences[0].p >= mcnemar

    tested[1]["other_digit"] = ["14"] * 144
    with pytest.raises(UsageError, match="differ in the numbers tested"):
        findings(*arms(tmp_path / "other", heldout=[heldout(0)] * 2, numbers=tested))


def test_the_documents_that_choose_a_variant_give_no_reported_number(findings, tmp_path):
    tested = real_numbers(0)
    tested["magnitude_margin"] = np.where(tested["document"] < 12, -5.0, 2.0)
    paths = [
        made_up.run(tmp_path, [], arm, lr=lr, numbers=tested)
        for arm in ("plain", "mine")
        for lr in (1e-4, 1e-3)
    ]
    row = findings(*paths, select="best").rows("magnitude_margin")["all"]
    assert row.n == 72 and set(row.scores.values()) == {2.0}


def test_skills_that_a_count_gives_away_are_left_out_of_numeracy(findings, tmp_path):
    suites = [made_up.numeracy(0), made_up.numeracy(0, given_away=0.45)]
    results = findings(*arms(tmp_path, tasks=[{"numeracy": (0, suite)} for suite in suites]))
    rows = results.rows("numeracy_probability")
    assert list(rows) == ["all", *SKILLS] and not results.tasks
    assert rows["all"].n == 6 * 40 and rows["all"].chance == pytest.approx(1 / 3)
    assert rows["magnitude"].above_chance == {"plain": False, "braces": True}
    assert results.verdict.startswith("No detectable difference between braces and plain on num")
    assert "Both are at chance" in results.verdict
    values = [
        value
        for name, metric, value in zip(
            *map(suites[1].get, ("task", "metric", "value")), strict=True
        )
        if (parse(name).skill, parse(name).length, metric) == ("add", 5, "digit_match,none")
    ]
    by_length = results.rows("numeracy_digit_match_by_length")["add/5"]
    assert by_length.scores["braces"] == pytest.approx(np.mean(values))


def test_every_measure_reaches_every_file(run_report, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "cloze_answer_bits"
    report = run_report(*made_up.with_everything(tmp_path, ROWS), "--primary", name)
    assert report.data["measures"].keys() == {*MEASURES, "sums/exact_match,strict-match"}
    markdown = (report.out / "report.md").read_text().lower()
    for key, measure in MEASURES.items():
        assert report.data[measure.table][measure.row]["differences"][0]["low"] is not None
        assert (report.out / f"{measure.table}.csv").exists()
        assert f'"{key}"' in (report.out / "measures.csv").read_text()
        assert measure.label.lower() in markdown
    for plot in ("tasks", "numeracy-probability-by-length", "numeracy-exact-match-by-length"):
        assert (report.out / f"plots/{plot}.png").exists()
    assert json.loads((report.out / "plan.json").read_text())["settings"]["primary"] == name
    assert "also reward fluency" in report.data["verdict"]
    assert "Cloze answer bits per byte by slice: numerologic minus plain" in report.prose
    assert max(map(len, report.printed.splitlines())) <= 80


def test_a_grammar_on_one_side_alone_is_warned_of(findings, tmp_path):
    formats = ("plain", "braces", "reversed")
    documents = under_grammar(heldout(1, markers=True))
    scores = [write(tmp_path / name, None, format=name, heldout=documents) for name in formats]
    results = findings(*scores, compare=["braces:plain", "braces:reversed"])
    assert noted(results, "scored under a grammar in braces minus reversed. The measures")
