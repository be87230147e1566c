"""Any arms: their names, the comparisons between them, and models from outside."""

import json
import random

import numpy as np
import pytest

from evaluation import statistics
from evaluation.report.presenting import tables
from evaluation.scores import default_arm_name
from evaluation.settings import EvaluateSettings, ReportSettings
from numerologic_core.errors import UsageError
from tests.evaluation.report.made_up import outcomes, questions, run, sweep, write

ROWS = questions(10)
N = len(ROWS)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """The base model, and five arms of two seeds each."""
    root = tmp_path_factory.mktemp("arms")
    return [write(root / "tiny", ROWS, outcomes(N, 0)), *sweep(root, ROWS, rates=[2e-4])]


def titles(pairs):
    return [f"{pair.model}:{pair.baseline}" for pair in pairs]


def p_values(results, pairs):
    return [results.slices["all"].between(pair).p for pair in pairs]


def results_file(path, correct, name):
    """What lm-eval writes without --log_samples."""
    subjects = np.array([row["subject"] for row in ROWS])
    tasks = {f"mmlu_{subject}": correct[subjects == subject] for subject in set(subjects)}
    content = {
        "model_name": name,
        "results": {task: {"acc,none": right.mean()} for task, right in tasks.items()},
        "n-samples": {task: {"original": 10, "effective": 10} for task in tasks},
        "n-shot": dict.fromkeys(tasks, 0),
    }
    path.write_text(json.dumps(content))
    return path


def test_an_arm_is_named_for_its_format_and_loss():
    arms = [("plain", None), ("braces", None), ("plain", "ntl"), ("numerologic", "ntl")]
    assert [default_arm_name(*arm) for arm in arms] == ["plain", "braces", "ntl", "numerologic-ntl"]


def test_comparisons_are_read_as_people_write_them():
    written = ["a:b, c lr=1 : d", {"e": "f"}, "a:b"]
    assert ReportSettings.parse({"compare": written}).compare == ("a:b", "c lr=1:d", "e:f")
    for bad in ("a", "a:", "a:b:c", "a:a", [{"a": None}], [{"a": "b", "c": "d"}], [["a:b"]], 3):
        with pytest.raises(UsageError, match=r"not a comparison|with itself"):
            ReportSettings.parse({"compare": bad})
    for bad in (" ", "a:b", "a,b", "base"):
        with pytest.raises(UsageError, match="name"):
            EvaluateSettings.parse({"name": bad})


def test_treatments_are_primary_and_controls_have_a_family_of_their_own(findings, experiment):
    results = findings(*experiment)
    assert [(model.name, model.role, len(model.seeds)) for model in results.models] == [
        ("untouched", "untouched", 1),
        ("plain", "plain", 2),
        ("numerologic", "rewritten", 2),
        ("mine", "rewritten", 2),
        ("ntl", "treatment", 2),
        ("padded", "rewritten", 2),
    ]
    assert results.model("padded").control_for == "scientific"
    leading, secondary = results.leading, results.secondary
    assert titles(leading) == ["numerologic:plain", "mine:plain", "ntl:plain"]
    assert leading == [pair for pair in results.comparisons if pair.primary]
    assert titles(secondary) == ["padded:plain", "mine:padded"]
    assert [p.p_holm_over_arms for p in leading] == statistics.holm(p_values(results, leading))
    adjusted = statistics.holm(p_values(results, secondary))
    assert [pair.p_holm_over_secondary for pair in secondary] == adjusted
    assert results.findings[-2].startswith("Secondary: ")
    assert results.findings[-1].startswith("Against padded, a control that only adds as many")
    assert results.is_upper_bound("mine") and not results.is_upper_bound("ntl")
    assert [note for note in results.notes if "differ" in note] == [
        "ntl and plain have the same format, and differ in loss (default for plain, ntl for ntl)."
    ]


def test_a_control_is_primary_when_there_is_no_other_arm(findings, tmp_path):
    (pair,) = findings(*(run(tmp_path, ROWS, arm) for arm in ("padded", "plain"))).comparisons
    assert (pair.model, pair.baseline, pair.primary) == ("padded", "plain", True)


def test_one_name_for_two_formats_is_refused(findings, tmp_path):
    paths = [write(tmp_path / f, ROWS, outcomes(N, 0), format=f, arm="x") for f in ("a", "b")]
    with pytest.raises(UsageError, match="The arm x has runs in two formats: a in"):
        findings(*paths)


def test_invariant_9_the_first_comparison_named_is_primary(findings, experiment):
    results = findings(*experiment, compare=["mine:numerologic", "mine:padded", "base:plain"])
    assert titles(results.comparisons) == ["mine:numerologic", "mine:padded", "untouched:plain"]
    first, *others = results.comparisons
    assert first.primary and first.p_holm_over_arms is None and results.leading == [first]
    assert others == results.secondary and not any(pair.primary for pair in others)
    assert [p.p_holm_over_secondary for p in others] == statistics.holm(p_values(results, others))
    assert "mine and numerologic" in results.verdict
    assert results.findings[-2].startswith("Against padded, a control")
    assert "the base model and plain" in results.findings[-1]
    without_plain = findings(*experiment[3:], compare=["mine:numerologic"])
    assert without_plain.slices["all"].between(first).model_runs == 2


def test_a_comparison_of_unknown_names_is_refused_with_those_that_exist(findings, experiment):
    with pytest.raises(UsageError, match=r"'mien'. Did you mean 'mine'.* ntl, padded, base"):
        findings(*experiment, compare=["mien:plain"])
    with pytest.raises(UsageError, match="with itself"):
        findings(*experiment, compare=["base:untouched"])


def test_lm_evals_output_is_compared_as_named(findings, tmp_path):
    files = [results_file(tmp_path / f"{x}.json", outcomes(N, ord(x)), f"org/{x}") for x in "abc"]
    results = findings(*files, compare=["a:c", "b:c"])
    assert [model.role for model in results.models] == ["model", "model", "baseline"]
    assert (titles(results.leading), titles(results.secondary)) == (["a:c"], ["b:c"])
    assert results.leading[0].primary and "between a and c" in results.verdict


def test_outside_models_join_and_leave_the_experiment_as_it_was(findings, experiment, tmp_path):
    big = {"name": "Org/Big-360M", "base_model": "Org/Big-360M"}
    totals = outcomes(N, 4)
    outside = [
        write(tmp_path / "a", ROWS, outcomes(N, 1), model=big),
        write(tmp_path / "b", ROWS, outcomes(N, 2), model={"name": "/x/lora", "adapter": True}),
        write(tmp_path / "c", ROWS, outcomes(N, 3), dtype="float32-nf4"),
        results_file(tmp_path / "d.json", totals, "/their/plain"),
        *(run(tmp_path, ROWS, "plain", s, model={"base_model": "Org/Big-360M"}) for s in (0, 1)),
    ]
    alone, joined = findings(*experiment), findings(*outside, *experiment)
    names = ["plain on Big-360M", "their/plain", "lora", "Big-360M", "c"]
    assert joined.models[:6] == alone.models
    assert [(model.name, model.role) for model in joined.models[6:]] == [
        (name, "outside") for name in names
    ]
    assert joined.model("plain on Big-360M").seeds == [0, 1]
    assert titles(joined.secondary)[2:] == [f"{name}:plain" for name in names]
    assert joined.paired and (joined.verdict, joined.leading) == (alone.verdict, alone.leading)
    for key, row in alone.slices.items():
        assert joined.slices[key].differences[: len(row.differences)] == row.differences

    row = joined.slices["all"]
    (unpaired,) = [each for each in row.differences if each.test == "unpaired"]
    assert unpaired.difference == pytest.approx(totals.mean() - row.scores["plain"])
    assert (unpaired.model, unpaired.baseline_runs) == ("their/plain", 2)
    assert "their/plain" not in joined.slices["with_numbers"].scores
    assert [cells[2] for cells in tables.models(joined).rows].count("Big-360M") == 2

    shuffled = [*outside, *experiment]
    random.Random(0).shuffle(shuffled)
    assert findings(*shuffled) == joined


def test_a_name_is_lengthened_only_to_tell_two_apart(findings, tmp_path):
    models = ["/home/me/old/model", "/home/me/new/model", "Org/Small", "/home/me/named"]
    paths = [
        write(tmp_path / str(at), ROWS, outcomes(N, at), model={"name": name}, arm=given)
        for at, (name, given) in enumerate(zip(models, [None, None, None, "given"], strict=True))
    ]
    scores = findings(*paths).slices["all"].scores
    assert list(scores) == ["old/model", "new/model", "Small", "given"]
