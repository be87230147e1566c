"""The numeracy suite as lm-eval tasks. Its questions have their own tests, in tests/core."""

import json
import math
import sys

import pytest
from lm_eval.tasks import TaskManager

import numerologic
import numerologic.lm_eval
from evaluation.numeracy import METRICS, SKILLS, SUBTASKS, parse
from evaluation.scoring import tasks
from evaluation.scoring.numeracy import suite
from evaluation.settings import EvaluateSettings
from numerologic.lm_eval import NUMERACY_TASKS
from numerologic_core.errors import UsageError
from tests import support
from tests.evaluation import material
from tests.evaluation.material import manifest_of, rows_of
from tests.pretend_gpu import cli as cli_offline

ADD = "numeracy_add_integer_2_likelihood"


def load(*names, **settings):
    return tasks.load_tasks(EvaluateSettings(tasks=names, **settings))


def test_the_files_hold_every_subtask_and_lm_evals_own_are_not_indexed(monkeypatch):
    monkeypatch.delattr(tasks, "_stock_manager")
    (whole,) = load("numeracy", limit=3)
    assert whole.name == "numeracy" and whole.record.n == 3 * len(SUBTASKS)
    assert {parse(name) for name in whole.loaded["tasks"]} == set(SUBTASKS)
    for name, task in whole.loaded["tasks"].items():
        assert task.get_config("dataset_kwargs") == {"subtask": name}
        assert tuple(task.aggregation()) == METRICS[parse(name).form]
        assert len(task.eval_docs) == suite.QUESTIONS
    for form in METRICS:
        for part, is_given_away in (("main", False), ("given_away", True)):
            group = whole.loaded["groups"][f"numeracy_{form}_{part}"]
            assert set(group.child_names) == {
                each.name
                for each in SUBTASKS
                if each.form == form and SKILLS[each.skill].given_away_by_count == is_given_away
            }


@pytest.mark.parametrize("name", ["gsm8k", "numeracy", "add_integer_2_likelihood", f"{ADD}s"])
def test_another_name_is_no_subtask(name):
    assert parse(name) is None


def test_scores_are_those_of_stock_lm_eval(tmp_path):
    model = support.save_model(tmp_path / "model", tied=False, context=512)
    names = ["numeracy_compare_likelihood", "numeracy_scientific_decimal_3_generated", ADD]
    numerologic.evaluate(model, tasks=names, limit=2, out=tmp_path / "out")
    manager = TaskManager(include_path=NUMERACY_TASKS, include_defaults=False)
    stock = material.stock_results(material.stock_lm(model, 1), names, manager, limit=2)["samples"]
    rows = [row for name in names for row in rows_of(tmp_path / "out", f"tasks/{name}.parquet")]
    assert len(rows) == 10 * 2 * 2  # Subtasks, questions and metrics.
    for row in rows:
        sample = stock[row["task"]][row["index"]]
        assert row["prompt_hash"] == sample["prompt_hash"] and row["has_numbers"]
        assert row["value"] == pytest.approx(sample[row["metric"].split(",")[0]], abs=1e-4)
    log = (tmp_path / "out" / "tasks" / f"{names[1]}.jsonl").read_text().splitlines()
    assert [json.loads(line)["resps"] for line in log] == [s["resps"] for s in stock[names[1]]]


def test_invariant_12_a_rewritten_model_is_scored_with_no_connection(gpu, arms, tmp_path):
    names = f"{ADD},numeracy_round_decimal_3_generated"
    flags = ["--tasks", names, "--limit", 2, "--shots", 1, "--device", "cpu", "--out", tmp_path]
    gpu(cli_offline, "evaluate", arms["numerologic"], *flags)
    manifest = manifest_of(tmp_path)
    assert manifest["boundary_numbers"] == 0
    assert manifest["tasks"][ADD] == {"shots": 1, "limit": 2, "n": 2}


def test_the_examples_are_in_the_checksum_and_cannot_run_out(monkeypatch):
    before, whole = load(ADD)[0].sha256, suite.splits
    with pytest.raises(UsageError, match="has 8 solved examples, and is to show 9"):
        load(ADD, shots=9)
    with pytest.raises(UsageError, match=f"holds {ADD} twice"):
        load(ADD, "numeracy_add_likelihood")

    def reordered(**options):
        splits = whole(**options)
        return splits | {"examples": splits["examples"].select(range(7, -1, -1))}

    monkeypatch.setattr(suite, "splits", reordered)
    assert load(ADD)[0].sha256 != before


def test_the_probability_is_among_the_choices():
    results = [(math.log(share) - 900, False) for share in (0.1, 0.6, 0.3)]
    scores = suite.score_choices({"label": 2}, results)
    assert scores == {"acc": 0, "probability": pytest.approx(0.3)}


@pytest.mark.parametrize(
    ("written", "answer", "exact", "digits"),
    [
        (" 1234", "1234", 1, 1),
        (" 1,234.", "1234", 1, 1),
        (" 1,2", "12", 0, 0.5),
        (" 1294", "1234", 0, 0.75),
        (" 12.34", "1234", 0, 0.75),
        ("", "7", 0, 0),
        (" 4.8×10^-3", "4.8 x 10^-3", 1, 1),
    ],
)
def test_a_written_answer_is_matched(written, answer, exact, digits):
    scores = suite.score_answer({"answer": answer}, [written])
    assert scores == {"exact_match": exact, "digit_match": digits}


def test_our_lm_eval_command_finds_the_suite(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["lm-eval", "run", "--tasks", "numeracy"])
    monkeypatch.setattr(numerologic.lm_eval, "cli_evaluate", lambda: None)
    numerologic.lm_eval.main()
    assert sys.argv[sys.argv.index("--include_path") + 1] == str(NUMERACY_TASKS)
