"""Reports on what lm-eval's own command wrote."""

import json
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
import yaml

from evaluation.report.reading import lm_eval_logs
from evaluation.report.slices import CATEGORY_OF
from numerologic_core.errors import UsageError
from tests.evaluation.report import made_up
from tests.support import SHARED, needs_shared, save_model

SUBJECTS = ("anatomy", "philosophy")
ROWS = made_up.questions(12, SUBJECTS)
TASKS = "mmlu_anatomy,mmlu_philosophy,mmlu_anatomy_continuation"
# One process for both runs, with only MMLU's task files indexed: the rest of the time is start-up.
SCRIPT = """
import functools, sys
from lm_eval import tasks
from lm_eval.__main__ import cli_evaluate
tasks.TaskManager.__init__ = functools.partialmethod(
    tasks.TaskManager.__init__, include_defaults=False
)
for model in "ab":
    sys.argv[1:] = ["run", "--model", "hf", "--model_args", f"pretrained={model},dtype=float32",
                    "--device", "cpu", "--tasks", "%s", "--num_fewshot", "2", "--batch_size", "8",
                    "--include_path", tasks.__path__[0] + "/mmlu",
                    "--log_samples", "--output_path", f"out-{model}"]
    cli_evaluate()
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory, tiny_model):
    """Two runs of the unedited tasks, which find `cais/mmlu` in the working folder."""
    root = tmp_path_factory.mktemp("stock")
    shutil.copytree(tiny_model, root / "a")
    save_model(root / "b", "neox", tied=False)
    configs = []
    for subject in SUBJECTS:
        (root / "cais/mmlu" / subject).mkdir(parents=True)
        table = pa.Table.from_pylist([row for row in ROWS if row["subject"] == subject])
        files = [
            {"split": split, "path": f"{subject}/{split}.parquet"} for split in ("test", "dev")
        ]
        for file in files:
            pq.write_table(table.drop_columns("index"), root / "cais/mmlu" / file["path"])
        configs.append({"config_name": subject, "data_files": files})
    (root / "cais/mmlu/README.md").write_text(f"---\n{yaml.dump({'configs': configs})}---\n")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(root / "cache")}
    command = [sys.executable, "-c", SCRIPT % TASKS]
    done = subprocess.run(command, cwd=root, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return root


@pytest.fixture
def runs(written, tmp_path):
    return [shutil.copytree(written / f"out-{name}", tmp_path / name) for name in "ab"]


def one(folder, pattern):
    (file,) = folder.rglob(pattern)
    return file


def edit(file, change):
    results = json.loads(file.read_text())
    change(results)
    file.write_text(json.dumps(results))


@pytest.mark.usefixtures("svg_only")
def test_sample_logs_give_the_paired_report(run_report, runs):
    data = run_report(*runs).data
    assert data["paired"] and data["questions"]["shots"] == 2
    assert data["slices"]["with_numbers"]["n"] == 12
    assert data["slices"]["all"]["differences"][0]["test"] == "mcnemar"
    for name, run in zip("ab", runs, strict=True):
        theirs = json.loads(one(run, "results_*").read_text())["results"]
        for subject in SUBJECTS:
            expected = theirs[f"mmlu_{subject}"]["acc,none"]
            assert data["subjects"][subject]["scores"][name] == pytest.approx(expected)
        expected = theirs["mmlu_anatomy_continuation"]["acc_norm,none"]
        task = data["tasks"]["mmlu_anatomy_continuation/acc_norm,none"]
        assert task["scores"][name] == pytest.approx(expected)
        # The choices are ASCII, so lm-eval's characters are bytes.
        assert data["cloze_accuracy_per_byte"]["all"]["scores"][name] == pytest.approx(expected)
    assert data["brier"].keys() == data["slices"].keys()
    # The worked examples all have digits, and must not count.
    assert data["tasks"]["mmlu_anatomy_continuation/acc,none/with_numbers"]["n"] == 6


def test_every_way_of_naming_a_run_reads_the_same(findings, runs):
    expected = findings(*runs).slices
    assert findings(runs[0] / "a", one(runs[1], "results_*")).slices == expected
    logs = [log for run in runs for log in run.rglob("*.jsonl")]
    assert findings(*logs).slices == expected
    for log in logs:
        lines = log.read_text().splitlines()
        log.write_text("\r\n\r\n".join(reversed(lines)), encoding="utf-8-sig")
    for run in runs:
        one(run, "results_*").unlink()
    without_results = findings(*runs)
    assert without_results.slices == expected and without_results.questions.shots == 2


def test_stock_logs_pair_with_our_own_scores(findings, runs, tmp_path):
    ours = made_up.write(tmp_path / "ours", ROWS, [True] * 24, format="braces", asked={"shots": 2})
    results = findings(runs[0], ours)
    (found,) = results.slices["all"].differences
    assert (found.baseline, found.lost) == ("a", 0)
    assert found.gained == pytest.approx(24 * (1 - results.slices["all"].scores["a"]))


def test_one_results_file_alone_makes_the_report_unpaired(findings, runs):
    paired = findings(*runs)
    for log in list(runs[1].rglob("*.jsonl")):
        log.unlink()
    results = findings(*runs)
    assert not results.paired and "unpaired" in results.verdict
    assert results.slices["stem"].scores == paired.slices["stem"].scores
    assert results.slices["with_numbers"].n is None and not results.contrasts


@pytest.mark.parametrize("lost", [["anatomy"], SUBJECTS])
def test_a_results_file_stands_in_for_the_logs_that_are_not_beside_it(findings, runs, lost):
    whole = findings(*runs)
    for subject in lost:
        one(runs[1], f"samples_mmlu_{subject}_2*").unlink()
    results = findings(*runs)
    assert not results.paired and results.slices["all"].scores == whole.slices["all"].scores
    assert results.tasks == whole.tasks
    note = "b: MMLU is read from the results file alone, since 1 of its 2 sample logs are missing"
    assert (f"{note}: anatomy." in results.notes) == (len(lost) == 1)


def test_part_of_a_task_or_a_group_never_passes_for_the_whole(findings, runs):
    task, file = "mmlu_anatomy_continuation", one(runs[0], "results_*")
    log = one(runs[0], f"samples_{task}*")
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:-1]))
    with pytest.raises(UsageError, match=f"log of {task} is cut short"):
        findings(runs[0])
    log.write_text("".join(lines))
    edit(file, lambda results: results["results"].update(piqa={}, both={}))
    edit(file, lambda results: results["group_subtasks"].update(both=[task, "piqa"]))
    results = findings(runs[0])
    assert not results.tasks and "a: both lacks the sample logs of piqa." in results.notes
    log.unlink()
    assert "Left out, for want of a score for each question: both." in findings(runs[0]).notes


def old_results(path, totals, limit=None):
    """A results file as lm-eval 0.3 wrote it, with no count of questions."""
    results = {"piqa": {"acc": 0.5}}
    for subject, (right, n) in totals.items():
        error = float(scipy.stats.sem([index < right for index in range(n)]))
        results[f"hendrycksTest-{subject}"] = {"acc": right / n, "acc_stderr": error}
    config = {"model_args": f"pretrained=old/{path.stem},dtype=x", "num_fewshot": 2, "limit": limit}
    versions = dict.fromkeys(results, 1)
    path.write_text(json.dumps({"results": results, "versions": versions, "config": config}))
    return path


def test_results_of_release_0_3_are_read_with_their_counts(findings, runs, tmp_path):
    first = old_results(tmp_path / "a.json", {"anatomy": (27, 135), "virology": (83, 166)})
    second = old_results(tmp_path / "b.json", {"anatomy": (1, 135), "virology": (165, 166)})
    results = findings(first, second)
    assert results.slices["all"].scores == pytest.approx({"a": 110 / 301, "b": 166 / 301})
    assert (results.questions.n, results.questions.shots) == (301, 2)
    assert any(n.startswith("a: The mean over subjects") and "35.00%" in n for n in results.notes)
    assert "Left out, for want of a score for each question: piqa." in results.notes
    with pytest.raises(UsageError, match="letters against hendrycksTest version 1"):
        findings(first, runs[0])
    # A standard error of 0 tells no count, but a small limit does.
    assert findings(old_results(first, {"anatomy": (0, 5)}, limit=5)).questions.n == 5
    with pytest.raises(UsageError, match="does not tell how many questions"):
        findings(old_results(first, {"anatomy": (0, 135)}))


def test_a_verdict_on_part_of_mmlu_names_what_is_missing(findings, tmp_path):
    def verdict(subjects):
        file = old_results(tmp_path / "a.json", dict.fromkeys(subjects, (1, 4)))
        return findings(file).verdict

    assert "covers" not in verdict(CATEGORY_OF)
    assert verdict(CATEGORY_OF.keys() - {"virology", "formal_logic"}).endswith(
        "This covers 55 of MMLU's 57 subjects (all but formal logic and virology)."
    )
    assert verdict(SUBJECTS).endswith("subjects (only anatomy and philosophy).")
    many = findings(
        old_results(tmp_path / "b.json", dict.fromkeys(sorted(CATEGORY_OF)[4:], (1, 4)))
    )
    assert many.verdict.endswith("53 of MMLU's 57 subjects.")
    assert any("(all but abstract algebra, anatomy, " in note for note in many.notes)


def test_a_verdict_warns_of_a_model_that_was_scored_outside_its_format(
    findings, runs, arms, tmp_path, monkeypatch
):
    def warned(model, **config):
        file = one(runs[0], "results_*")
        edit(file, lambda results: results.update(model_name=str(model), config=config))
        results = findings(runs[0])
        explained = "trained in the braces format, and lm-eval gave it" in " ".join(results.notes)
        assert explained == ("Do not trust the scores" in results.verdict)
        return explained

    assert warned(arms["braces"]) and not warned(arms["braces"], number_format="braces")
    assert not any(map(warned, [arms["plain"], tmp_path, "/no/such/folder", "me/uploaded"]))
    cached = tmp_path / "hub" / "models--me--uploaded"
    shutil.copytree(arms["braces"], cached / "snapshots" / "main")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached.parent))
    assert warned("me/uploaded")


def test_runs_that_were_prompted_differently_are_refused(findings, runs):
    log = one(runs[1], "samples_mmlu_philosophy*")
    log.write_text(log.read_text().replace("The following are", "Here are"))
    with pytest.raises(UsageError, match="the same questions have other prompts"):
        findings(*runs)
    file = one(runs[1], "results_*")
    edit(file, lambda results: results["n-shot"].update(mmlu_anatomy=5, mmlu_philosophy=5))
    with pytest.raises(UsageError, match=r"shots \(2 against 5\)"):
        findings(*runs)
    edit(file, lambda results: results.update(chat_template="{{ messages }}"))
    with pytest.raises(UsageError, match="letters against letters, in a chat template"):
        findings(*runs)


def test_damaged_output_is_named(findings, runs, monkeypatch):
    log, file = one(runs[0], "samples_mmlu_philosophy*"), one(runs[0], "results_*")
    lines = log.read_text().splitlines(keepends=True)
    for content, message in (
        (lines[:5], "log of philosophy is cut short"),
        ([*lines[:2], lines[2][:50]], "line 3, is not a sample"),
        (['{"doc_id": 0}'], "line 1, is not an MMLU sample .* no 'doc'"),
        ([json.dumps(json.loads(lines[0]) | {"acc": float("nan")})], "`acc` is nan"),
        (lines + lines, "more than one score for philosophy"),
    ):
        log.write_text("".join(content))
        with pytest.raises(UsageError, match=message):
            findings(runs[0])
    shutil.copy(file, file.with_name("results_2031-01-01T00-00-00.1.json"))
    with pytest.raises(UsageError, match="holds 2 runs of lm-eval"):
        findings(runs[0])
    other = runs[0] / "other.json"
    for content, message in (
        (b"[1, 2]", "not a results file"),
        (b'{"results": {"piqa": {}}}', "no results for `mmlu`"),
        (b'{"results": "\xc3\xa9\xc3\xa9 \xe9"}', "not UTF-8"),
    ):
        other.write_bytes(content)
        with pytest.raises(UsageError, match=message):
            findings(other)
    monkeypatch.setattr(lm_eval_logs, "MAX_RESULTS_BYTES", 4)
    with pytest.raises(UsageError, match="the most that is read"):
        findings(other)


@needs_shared
def test_real_results_files_give_lm_evals_own_category_table(run_report):
    files = [SHARED / "lm-eval-results" / f"gemma-2-2b{end}.json" for end in ("", "-it")]
    report = run_report(*files)
    for file in files:
        theirs = json.loads(file.read_text())
        for key in ("all", "stem", "humanities", "social_sciences", "other"):
            expected = theirs["groups"]["mmlu" if key == "all" else f"mmlu_{key}"]["acc,none"]
            found = report.data["slices"][key]["scores"][file.stem]
            assert found == pytest.approx(expected, abs=1e-12)
    assert report.data["paired"] is False
    for text in (report.printed, (report.out / "report.md").read_text()):
        assert "(unpaired)" in text


@needs_shared
def test_a_real_file_of_release_0_3_has_all_of_mmlus_questions(findings):
    results = findings(SHARED / "lm-eval-results" / "llama-7B-v0.3.json")
    assert (results.questions.n, results.questions.shots) == (14042, 5)
    scores = [score for row in results.subjects.values() for score in row.scores.values()]
    assert sum(scores) / 57 == pytest.approx(0.382874, abs=1e-6)
