"""`run --dry-run`: its commands do the experiment, and its counts are those of the real one."""

import json
import re
import shlex

import pytest
import torch

from evaluation.power import forecast
from numerologic.experiments.cost.dry_run import finishing_time
from numerologic.experiments.loader import load_recipe
from numerologic.experiments.running.graph import Job
from tests.numerologic.studies import stamps

pytestmark = pytest.mark.usefixtures("svg_only")

RATE = ("--tokens-per-second", 10)


def cells(printed, job):
    return re.split(r"  +", re.search(rf"^{re.escape(job)}  .*", printed, re.M)[0].strip())[1:]


def test_the_printed_commands_do_the_experiment(write_recipe, tiny_source, tmp_path, cli):
    arms = {
        "plain": {},
        "mine": {"format": "mine.py:Mine", "train": {"lora_targets": ["q_proj", "v_proj"]}},
        "padded": {"control_for": "mine", "train": {"loss": "ntl", "liger": False}},
    }
    build = {"source": {"path": str(tiny_source), "min_numbers_per_kb": 1}}
    train = {"milestone_tokens": 512}
    recipe = write_recipe(tmp_path, arms=arms, build=build, train=train, score_milestones="heldout")
    out = tmp_path / "my out"
    printed = cli("run", recipe, "--out", out, "--seeds", 3, "--dry-run", *RATE).out
    assert not out.exists() and "Jobs to do in" in printed
    assert cells(printed, "runs/mine-seed3")[::3] == ["1,024", "0:01:42"]
    commands = [shlex.split(line) for line in re.findall(r"^  numerologic (.*)", printed, re.M)]
    assert [command[0] for command in commands[:5]] == [
        "build",
        "evaluate",
        "train",
        "evaluate",
        "run",
    ]
    cli("run", recipe, "--out", out, "--seeds", 3, "--job", "dataset")  # It begins the experiment.
    for command in commands:
        cli(*command)
    done = stamps(out)
    assert "1 of 12" in cli("run", recipe, "--out", out, "--seeds", 3, "--dry-run", *RATE).out
    cli("run", recipe, "--out", out, "--seeds", 3)
    assert stamps(out) == done


@pytest.mark.parametrize(
    ("scoring", "documents"),
    [({"tasks": ["none"]}, 16), ({"tasks": ["numeracy_add_likelihood"], "limit": 16}, 0)],
    ids=["held-out text and numbers", "a task with solved examples"],
)
def test_the_scored_tokens_are_about_those_that_the_model_reads(
    scoring, documents, write_recipe, tmp_path, cli
):
    keys = {"evaluate": scoring | {"mmlu": None}, "build": {"validation_docs": documents}}
    command = ["run", write_recipe(tmp_path, **keys), "--out", tmp_path / "out"]
    counted = cells(cli(*command, "--dry-run", *RATE).out, "scores/untouched")[0]
    cli(*command, "--job", "dataset")
    read = []

    def note_tokens(layer, inputs):
        if isinstance(layer, torch.nn.Embedding):
            read.append(inputs[0].numel())

    with torch.nn.modules.module.register_module_forward_pre_hook(note_tokens):
        cli(*command, "--job", "scores/untouched")
    assert int(counted.replace(",", "")) == pytest.approx(sum(read), rel=0.15)


def test_a_trial_gives_the_time_and_a_weak_design_a_warning(
    write_recipe, tmp_path, cli, monkeypatch
):
    monkeypatch.setattr("pretrain.trial.SECONDS", 0.05)
    recipe = write_recipe(tmp_path, build={"tokens": "all"}, power={"gain": 2})
    printed = cli("run", recipe, "--out", tmp_path / "out", "--dry-run").out
    assert printed.count("In a trial on cpu in float32") == 1
    assert "Warning: With 1 seed and 8 questions, a true gain of 2 points" in printed
    assert (
        "a true gain of 2 points"
        in cli("run", write_recipe(tmp_path, power={"gain": 2}), "--out", tmp_path / "weak").err
    )
    cli(
        "run",
        write_recipe(tmp_path, build={"tokens": "all"}),
        "--out",
        tmp_path / "all",
        "--job",
        "dataset",
    )
    built = json.loads((tmp_path / "all/dataset/manifest.json").read_text())["arms"]["plain"]
    counted = int(cells(printed, "runs/plain-seed0")[0].replace(",", ""))
    assert counted == pytest.approx(built["tokens"], rel=0.1)


def test_generated_problems_are_priced_too(tmp_path, cli):
    text = "scratch: {layers: 1, heads: 2, width: 32, context: 32}\nformats: plain, braces\n"
    (tmp_path / "r.yaml").write_text(text + "tasks: {add-int-2: 200}\nproblems: {tests: 4}")
    command = ["run", tmp_path / "r.yaml", "--out", tmp_path / "out"]
    printed = cli(*command, "--formats", "plain,braces", "--dry-run", *RATE).out
    for line in re.findall(r"^  numerologic (.*(?:dataset|runs/braces-seed0))$", printed, re.M):
        cli(*shlex.split(line))
    run = "add-int-2/runs/braces-seed0"
    trained = json.loads((tmp_path / "out" / run / "manifest.json").read_text())["tokens"]
    assert cells(printed, run)[0] == f"{trained:,}" and "have no estimate: 4." in printed


def test_the_time_follows_the_graph_and_the_slots():
    jobs = [Job("data", "build", print), *(Job(name, "train", print, ["data"]) for name in "abc")]
    jobs.append(Job("score", "evaluate", print, ["a"]))
    seconds = {"data": 1, "a": 10, "b": 10, "c": 10, "score": 4}
    assert [finishing_time(jobs, seconds, slots) for slots in (1, 2, 3)] == [35, 21, 15]


def test_paper_has_the_fewest_seeds_that_give_its_power():
    paper = load_recipe("paper")
    expected = forecast(paper.power, questions=14_042, seeds=len(paper.seeds))
    assert expected.power >= 0.8 and expected.seeds_needed == len(paper.seeds)
    assert paper.power.model_fields_set == {"gain", "flips", "seed_sd"}
    assert paper.score_milestones == "heldout"
