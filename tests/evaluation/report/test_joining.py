"""One run's scores in several folders, and reports that an earlier release stored."""

import json
from dataclasses import replace

import pytest

from evaluation.rendering.folder import write_report
from evaluation.report import report
from numerologic_core.errors import UsageError
from tests.evaluation.report.made_up import heldout, outcomes, questions, run, task, write

pytestmark = pytest.mark.usefixtures("svg_only")

ROWS = questions(4)
RIGHT = outcomes(len(ROWS), 0)


def sums(seed):
    return {"sums": (0, task(outcomes(20, seed)))}


def test_scores_in_two_folders_report_as_they_would_in_one(findings, tmp_path):
    whole, parts = [], []
    for at, (arm, seed) in enumerate((arm, seed) for arm in ("plain", "mine") for seed in (0, 1)):
        common = {"seed": seed, "identity": str(at)}
        whole += [run(tmp_path / "a", ROWS, arm, tasks=sums(at), truncated_prompts=3, **common)]
        further = {"tasks": sums(at), "heldout": None, "truncated_prompts": 1}
        parts += [
            run(tmp_path / "b", [], arm, tag="+sums", **further, **common),
            run(tmp_path / "b", ROWS, arm, truncated_prompts=2, **common),
        ]
    joined, expected = findings(*parts), findings(*whole)
    assert joined == findings(*reversed(parts))
    assert len(joined.model("mine").sources) == 4 and joined.tasks
    apart_from_paths = {"models": {"__all__": {"sources"}}}
    assert joined.model_dump(exclude=apart_from_paths) == expected.model_dump(
        exclude=apart_from_paths
    )


def test_equal_results_count_once_and_conflicting_ones_are_never_chosen_from(findings, tmp_path):
    def scored(tag, rows=ROWS, **more):
        usual = {"correct": RIGHT, "heldout": heldout(0), "identity": "w", "truncated_prompts": 2}
        return run(tmp_path, rows, "mine", tag=tag, **usual | more)

    first = scored("")
    (model,) = findings(first, scored("-copy")).models
    assert (model.seeds, model.truncated_prompts) == ([0], 2)
    (pair,) = findings(first, scored("-other", correct=~RIGHT)).comparisons
    assert (pair.model, pair.primary) == ("mine-0.0002-8-0-other", False)
    with pytest.raises(UsageError, match=r"\+sums score one model, and differ on held-out text"):
        findings(first, scored("+sums", [], heldout=heldout(1), tasks=sums(0)))
    unnamed = write(
        tmp_path / "unnamed",
        format="scientific",
        model={"training": {"lr": 2e-4, "rank": 8}},
        identity="w",
        tasks=sums(0),
    )
    assert [model.name for model in findings(unnamed, first).models] == ["mine"]
    # The same weights in another precision, or by other settings, are another model.
    assert len(findings(first, scored("-half", dtype="bfloat16")).models) == 2
    assert len(findings(first, scored("-rank", rank=4)).models) == 2


@pytest.mark.parametrize("outdated", ["names", "verdict"])
def test_a_stored_report_of_the_same_scores_is_written_again_and_not_refused(
    tmp_path, capsys, outdated
):
    paths = [write(tmp_path / name, heldout=heldout(ord(name))) for name in "ab"]
    document, out = report(paths, tmp_path / "new"), tmp_path / "stored"
    plan = json.loads((tmp_path / "new" / "plan.json").read_text())["settings"]
    assert list(plan) == ["categories", "baseline", "scores"]
    stored = replace(document, location=str(out))
    if outdated == "names":
        scores = {f"/models/{name}": checksums for name, checksums in plan["scores"].items()}
        plan |= {"baseline": "/models/a", "scores": scores}
    else:
        stored.json_text = json.dumps(document.data | {"verdict": "Another."})
    write_report(stored, plan, replace=False)
    report(paths, out)
    assert "It is written again" in capsys.readouterr().err
    for name in ("plan.json", "report.json"):
        assert (out / name).read_text() == (tmp_path / "new" / name).read_text()
