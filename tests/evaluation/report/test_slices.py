import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from evaluation.report.slices import CATEGORY_OF, longest_number
from tests.evaluation.report import made_up
from tests.support import needs_shared


def test_the_categories_are_those_of_the_installed_lm_eval():
    tasks = Path(find_spec("lm_eval").origin).parent / "tasks" / "mmlu" / "default"
    theirs = {
        file.stem.removeprefix("mmlu_"): re.search(r"mmlu_(\w+)_tasks", file.read_text())[1]
        for file in tasks.glob("mmlu_*.yaml")
    }
    assert theirs == CATEGORY_OF


@pytest.mark.parametrize(
    ("text", "digits"),
    [("none", 0), ("H2O", 1), ("3.14", 3), ("1,234", 3), ("in 1999.", 4), ("٣ or ²", 0)],
)
def test_a_number_is_what_the_formats_rewrite(text, digits):
    assert longest_number("x", text) == digits


@needs_shared
def test_the_slices_of_all_of_mmlu_have_the_known_counts(findings, tmp_path):
    rows = made_up.mmlu_questions()
    scores = made_up.write(tmp_path / "a", rows, made_up.outcomes(len(rows), 0))
    results = findings(scores)
    counts = {key: row.n for key, row in results.slices.items()}
    expected = {
        "all": 14042,
        "with_numbers": 5624,
        "without_numbers": 14042 - 5624,
        "with_numbers_no_moral_scenarios": 5624 - 895,
        "numeric_choices": 1791,
        **{"stem": 3153, "humanities": 4705, "social_sciences": 3077, "other": 3107},
        **{"stem_with_numbers": 1776, "humanities_with_numbers": 2344},
        **{"social_sciences_with_numbers": 480, "other_with_numbers": 1024},
    }
    assert {key: counts[key] for key in expected} == expected
    assert sum(n for key, n in counts.items() if key.startswith("longest_")) == 5624
    assert len(results.subjects) == 57
    original = findings(scores, categories="hendrycks").slices
    assert (original["stem"].n, original["other"].n) == (3153 - 135, 3107 + 135)


def test_cloze_flags_the_questions_whose_choices_pay_unequally(findings, tmp_path):
    rows = made_up.questions(12)
    rows[6]["choices"] = ["1", "22", "3.5", "4444"]
    cloze = made_up.write(tmp_path / "a", rows, [True] * 72, asked={"style": "cloze"})
    results = findings(cloze)
    assert (results.slices["cloze_flagged"].n, results.slices["cloze_unflagged"].n) == (11, 61)
    assert any("11 of 72 cloze questions" in note for note in results.notes)
    assert "cloze_flagged" not in findings(made_up.write(tmp_path / "b", rows, [True] * 72)).slices
