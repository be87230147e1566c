"""An experiment as a graph of jobs: failures, extensions, its status, and where jobs are sent."""

import json
import re
import shutil

import pytest

import numerologic
from numerologic.api import request
from numerologic.experiments.commands import stage_command
from numerologic.experiments.extension import score_parts
from numerologic.experiments.loader import load_recipe
from numerologic.experiments.released import VERSION_1
from numerologic.experiments.running import local, slurm
from numerologic.experiments.running.graph import Job
from numerologic.experiments.running.settings import LaunchSettings
from numerologic_core.artifacts.checksums import SEAL
from numerologic_core.artifacts.folders import write_plan
from numerologic_core.artifacts.storage import Folder
from numerologic_core.modeling import devices
from tests.numerologic.studies import results, stamps, states
from tests.support import save_model

pytestmark = pytest.mark.usefixtures("svg_only")

FAILING_LOSS = """
import os
from numerologic import Loss

class Failing(Loss):
    def cost(self, logits, digits, places):
        if os.path.exists(%r):  # Only once the run has begun.
            raise KeyError("my mistake")
        return logits.softmax(-1)[:, 0]
"""
TASK = {
    "task": "sums",
    "dataset_path": "json",
    "test_split": "train",
    "output_type": "multiple_choice",
    "doc_to_text": "{{question}}",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "acc"}],
}


def jobs_run(printed):
    return re.findall(r"^\[\d+/\d+\] (\S+)$", printed.err, re.M)


def test_a_failed_job_stops_only_what_needs_it(write_recipe, tmp_path, cli):
    out = tmp_path / "out"
    (tmp_path / "loss.py").write_text(FAILING_LOSS % str(out / "runs" / "bad-seed0"))
    arms = {"bad": {"format": "plain", "train": {"loss": "loss.py:Failing"}}, "plain": {}}
    command = ["run", write_recipe(tmp_path, arms=arms), "--out", out]
    failure, log = cli(*command, code=1).err, out / "jobs" / "runs" / "bad-seed0.log"
    assert re.search(f"The job runs/bad-seed0 failed: .*my mistake.* Its log is {log}", failure)
    assert "could therefore not start: 2." in failure and 'raise KeyError("my' in log.read_text()
    assert states(cli, out) == {
        **dict.fromkeys(("dataset", "scores/untouched", "runs/plain-seed0"), "finished"),
        **{"runs/bad-seed0": "failed", "scores/plain-seed0": "finished"},
        **dict.fromkeys(("scores/bad-seed0", "report"), "blocked"),
    }
    (tmp_path / "loss.py").write_text(FAILING_LOSS % "nowhere")
    assert jobs_run(cli(*command)) == ["runs/bad-seed0", "scores/bad-seed0", "report"]
    assert set(states(cli, out).values()) == {"finished"}
    loss = json.loads((out / "runs/bad-seed0/manifest.json").read_text())["metrics"]["loss"]
    assert re.search(rf"runs/bad-seed0 +finished +100% +{loss:.3f}", cli("status", out).out)


def test_a_finished_experiment_takes_an_arm_a_seed_and_a_task(write_recipe, tmp_path, cli):
    out, keys = tmp_path / "out", {"arms": {"plain": {}, "numerologic": {}}}

    def extend(**more):
        keys.update(more)
        before = stamps(out)
        printed = cli("run", write_recipe(tmp_path, **keys), "--out", out)
        assert before.items() <= stamps(out).items()
        return jobs_run(printed)

    assert len(extend()) == 7
    keys["arms"]["mine"] = {"format": "mine.py:Mine"}
    keys["arms"]["rival"] = {"model": str(save_model(tmp_path / "other", "neox"))}
    assert extend() == [
        *("dataset-mine", "scores/rival", "runs/mine-seed0", "scores/mine-seed0", "report")
    ]
    assert not any("also differ" in note for note in results(out)["notes"])

    rows = [{"question": f"{n} + 1 =", "choices": [f"{n + 1}", "9"], "answer": 0} for n in range(3)]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"dataset_kwargs": {"data_files": str(tmp_path / "sums.jsonl")}}
    (tmp_path / "sums.yaml").write_text(json.dumps(TASK | files))
    scored = ("untouched", "rival", "plain-seed0", "numerologic-seed0", "mine-seed0")
    assert extend(evaluate={"tasks": ["sums.yaml"]}) == [
        *(f"scores/{name}+sums" for name in scored),
        "report",
    ]
    assert extend(seeds=[0, 1]) == [
        *(
            f"{part}/{arm}-seed1"
            for arm in ("plain", "numerologic", "mine")
            for part in ("runs", "scores")
        ),
        "report",
    ]
    assert cli("verify", out).out.startswith("OK")

    # All that gives the numbers of an experiment that was asked for whole.
    cli("run", tmp_path / "recipe.yaml", "--out", tmp_path / "whole")
    extended, whole = results(out), results(tmp_path / "whole")
    assert extended["slices"] == whole["slices"] and extended["tasks"] == whole["tasks"] != {}
    assert extended["heldout"]["all"]["scores"] == pytest.approx(
        whole["heldout"]["all"]["scores"], rel=1e-3
    )


def test_a_changed_setting_is_refused_before_any_job_begins_with_it(write_recipe, tmp_path, cli):
    out = tmp_path / "out"
    for job in ("dataset", "runs/numerologic-seed0"):
        assert not cli("run", write_recipe(tmp_path), "--out", out, "--job", job).out
    (out / "runs/numerologic-seed0/manifest.json").unlink()
    refusal = cli("run", write_recipe(tmp_path, train={"lr": 0.5}), "--out", out, code=2).err
    assert "but you asked for lr=0.5" in refusal and not (out / "runs/plain-seed0").exists()
    assert (
        "Did you mean 'report'"
        in cli("run", tmp_path / "recipe.yaml", "--out", out, "--job", "reprot", code=2).err
    )


@pytest.mark.parametrize("old", sorted(VERSION_1.glob("*/*.yaml")), ids=lambda path: path.stem)
def test_an_experiment_that_version_1_began_keeps_its_recipe(old, tmp_path):
    def recipe_for(out):
        return request(old.stem, out, None).recipe

    released, current = load_recipe(old), load_recipe(old.stem)
    plan = {"format_version": 1, "kind": "experiment", "settings": {"command": released.COMMAND}}
    assert SEAL not in plan  # As version 1 wrote it.
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    assert recipe_for(tmp_path) == released != current
    write_plan(Folder.at(tmp_path), "experiment", plan["settings"])
    assert recipe_for(tmp_path) == recipe_for(tmp_path / "new") == current


def test_problems_take_the_same_arms_and_a_further_one(tmp_path, cli, tiny_model):
    text = f"model: {tiny_model}\ntasks: {{add-int-2: 16}}\nproblems: {{tests: 4}}\nbatch: 8\n"
    text += "curve: {points: 2, tests: 2}\n"
    text += "arms:\n  plain:\n  ntl: {format: plain, train: {loss: ntl}}\n"
    (file := tmp_path / "recipe.yaml").write_text(text)
    cli("run", file, "--out", out := tmp_path / "out")
    file.write_text(f"{text}  padded: {{control_for: numerologic}}\n  raw: {{model: {tiny_model}}}")
    added = ["dataset-control-for-numerologic", "runs/padded-seed0", "answers/padded-seed0"]
    added += ["answers/padded-seed0-milestones", "answers/raw"]
    assert jobs_run(cli("run", file, "--out", out)) == [
        *(f"add-int-2/{n}" for n in added),
        "report",
    ]
    assert (results(out)["arms"], results(out)["seeds"]) == (["plain", "ntl", "padded", "raw"], [0])
    manifest = json.loads((out / "add-int-2/runs/ntl-seed0/manifest.json").read_text())
    assert manifest["training"]["loss"] == "ntl"

    shutil.rmtree(out)
    goat = file.read_text().replace("add-int-2", "add-2").replace("points: 2", "points: 1")
    file.write_text(goat)
    cli("run", file, "--out", out)
    assert results(out)["arms"] == ["plain", "ntl", "padded", "raw"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--devices 0", "has no GPU 0"),
        ("--devices cpu,0", "--devices: Give `all`"),
        ("--devices cpu --device cpu", "not both"),
        ("--devices cpu,cpu,cpu --gpus-per-job 2", "does not divide the devices"),
        ("--gpus-per-job 2", "needs --devices or --executor slurm"),
        ("--sbatch mem=1G", "need --executor slurm"),
        ("--executor slurm --devices all", "Slurm chooses each job's GPUs"),
        ("--executor slurm --sbatch job-name=x", "sets each job's job-name itself"),
        ("--executor slurm --sbatch =x", "is no option of sbatch"),
        ("--tokens-per-second 9", "is for --dry-run"),
    ],
)
def test_a_wrong_way_to_launch_is_refused(write_recipe, tmp_path, cli, options, message):
    command = ["run", write_recipe(tmp_path), "--out", tmp_path / "out", *options.split()]
    assert message in cli(*command, code=2).err and not (tmp_path / "out").exists()


def test_a_format_that_only_this_process_has_cannot_be_sent_away(write_recipe, tmp_path):
    class Same(numerologic.Format):
        def write(self, number):
            return [number]

        def decode(self, text):
            return text

    with pytest.raises(numerologic.UsageError, match="Only this process has the code of the arm"):
        numerologic.run(write_recipe(tmp_path), out=tmp_path / "o", formats=[Same()], devices="cpu")


def test_each_job_is_shown_only_its_own_gpus(monkeypatch):
    import torch

    monkeypatch.setattr(devices, "gpus", lambda: [torch.device("cuda", n) for n in range(4)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7, 5,GPU-ab,1")
    slots = local.slots_of(LaunchSettings(devices="all", gpus_per_job=2))
    shown = [local.environment_of(slot)["CUDA_VISIBLE_DEVICES"] for slot in slots]
    assert shown == ["7,5", "GPU-ab,1"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    [slot] = local.slots_of(LaunchSettings(devices="cuda:3"))
    assert local.environment_of(slot) == {"CUDA_VISIBLE_DEVICES": "3"}


def test_slurm_is_asked_for_gpus_only_where_a_model_runs():
    train, build = Job("a", "train", print), Job("b", "build", print)
    settings = LaunchSettings(executor="slurm", gpus_per_job=4, sbatch=["--mem=64G", "exclusive"])
    assert slurm.sbatch_options(build, settings) == {"mem": "64G", "exclusive": True}
    assert slurm.sbatch_options(train, settings)["gres"] == "gpu:4"
    own = {"gpus-per-node": "a100:1", "partition": "gpu"}
    settings = LaunchSettings(executor="slurm", sbatch=own, sbatch_cpu="partition=cpu")
    assert slurm.sbatch_options(train, settings) == own
    assert slurm.sbatch_options(build, settings) == {"partition": "cpu"}


def test_a_changed_setting_of_unfinished_scores_is_refused_too(write_recipe, tmp_path, cli):
    command = ["run", write_recipe(tmp_path), "--out", out := tmp_path / "out"]
    assert "needs dataset" in cli(*command, "--job", "scores/untouched", code=2).err
    for job in ("dataset", "scores/untouched"):
        cli(*command, "--job", job)
    (out / "scores/untouched/manifest.json").unlink()
    write_recipe(tmp_path, evaluate={"limit": 2})
    assert "limit=2" in cli(*command, code=2).err and not (out / "runs").exists()


def test_invariant_7_a_further_run_is_not_trained_in_another_precision(
    write_recipe, tmp_path, cli, monkeypatch
):
    command = ["run", write_recipe(tmp_path), "--out", tmp_path / "out", "--job"]
    for job in ("dataset", "runs/plain-seed0"):
        cli(*command, job)
    monkeypatch.setattr(devices, "_default_dtype", lambda device: "bfloat16")  # As on a GPU.
    refusal = cli(*command, "runs/numerologic-seed0", code=2).err
    assert "was trained in float32, and this run would be on cpu in bfloat16" in refusal


def test_plain_is_trained_once_for_a_sweep_of_the_markers_rate(write_recipe, tmp_path):
    recipe = write_recipe(tmp_path, sweep={"train.marker_lr": [3e-3, 1e-2]})
    report = numerologic.run(recipe, out=tmp_path / "out").data
    assert [
        (each["model"], each["baseline"]) for each in report["comparisons"] if each["primary"]
    ] == [(f"numerologic marker_lr={rate}", "plain") for rate in (0.003, 0.01)]


def test_a_recipes_own_device_cannot_overrule_a_jobs_gpus(write_recipe, tmp_path, cli):
    command = [
        "run",
        write_recipe(tmp_path, evaluate={"device": "cuda:1"}),
        "--out",
        tmp_path / "o",
    ]
    assert "names the device cuda:1" in cli(*command, "--executor", "slurm", code=2).err


def test_a_recipe_names_its_primary_measure_and_local_task_data(write_recipe, tmp_path, cli):
    command = [
        "run",
        write_recipe(tmp_path, primary="heldout_normalised"),
        "--out",
        tmp_path / "out",
    ]
    assert "Did you mean 'heldout_normalized'" in cli(*command, code=2).err
    write_recipe(tmp_path, primary="heldout_normalized")
    cli(*command)
    assert results(tmp_path / "out")["primary_measure"] == "heldout_normalized"

    (tmp_path / "data").mkdir()
    for task_data in ({"gsm8k": "data"}, ["gsm8k=data"]):
        keys = {"tasks": ["arc_easy", "gsm8k"], "task_data": task_data}
        settings = load_recipe(write_recipe(tmp_path, evaluate=keys)).evaluate
        parts = score_parts(tmp_path / "out/scores/untouched", settings)
        assert {name: part.task_data for name, part in parts.items()} == {
            "untouched": {},
            "untouched+arc_easy": {},
            "untouched+gsm8k": {"gsm8k": str(tmp_path / "data")},
        }
    words = stage_command("evaluate", settings=parts["untouched+gsm8k"])
    assert words[-2:] == ["--task-data", f"gsm8k={tmp_path}/data"]
