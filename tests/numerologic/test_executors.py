"""One graph of jobs gives one report, whether it runs serially, side by side or on Slurm.

Every test that reads `serial_study` is in this file, so that only one worker runs the study.
"""

import os
import re
import signal
import subprocess
from unittest.mock import Mock

import psutil
import pytest

from numerologic.experiments.running import slurm
from tests.manual import HOW_TO, commands
from tests.numerologic.slurm_cluster import slurm_cluster, wait_until, why_not
from tests.numerologic.studies import logged_steps, methods, record, results, states
from tests.support import COMMAND

pytestmark = pytest.mark.usefixtures("svg_only")

SLOW = "runs/slow-seed0"
ON_SLURM = ("--executor", "slurm", "--device", "cpu", "--sbatch", "time=30")
# With this set, every job of the study gets a process. That takes about ten minutes.
WHOLE = bool(os.environ.get("NUMEROLOGIC_TEST_WHOLE_STUDY"))
LOST = (
    ("dataset", "runs", "scores")
    if WHOLE
    else ("runs/padded-lr-0.001-seed1", "scores/ntl-lr-0.0002-seed0")
)


@pytest.fixture(scope="module")
def cluster():
    if reason := why_not():
        pytest.skip(f"A real Slurm {reason}.")
    with slurm_cluster() as running:
        yield running


@pytest.fixture
def slurm_cli(cli, cluster, monkeypatch):
    """`cli` with the cluster at hand. A launcher in a process of its own takes seconds to start."""
    cluster.reach_from_outside(monkeypatch)
    return cli


def state_of(job, status):
    return re.search(rf"^{job} +(\w+)", status, re.M)[1]


def trains_on(out):
    """Wait until the slow run has taken two more steps."""
    steps = logged_steps(out / SLOW)
    wait_until(lambda: logged_steps(out / SLOW) >= steps + 2)


def test_the_serial_study_compares_what_its_recipe_says(serial_study):
    comparisons = serial_study.report["comparisons"]
    primary = [(each["model"], each["baseline"]) for each in comparisons if each["primary"]]
    assert primary == [(f"mine lr={lr}", f"numerologic lr={lr}") for lr in (0.0002, 0.001)]
    assert len(comparisons) == 6
    trained = serial_study.report["models"][1:]
    assert len(trained) == 10 and all(model["seeds"] == [0, 1] for model in trained)


def test_status_needs_only_the_stages_folders(partial_study, cli, tmp_path):
    out = partial_study()
    (out / "scores/untouched/manifest.json").unlink()
    listed = states(cli, out)
    assert (len(listed), listed["dataset"], listed["scores/untouched"]) == (
        42,
        "finished",
        "waiting",
    )
    assert "holds no experiment" in cli("status", out / "dataset", code=2).err
    assert "holds no experiment" in cli("status", tmp_path / "nowhere", code=2).err


def test_a_pilot_replaces_the_assumptions(serial_study, write_recipe, tmp_path, cli):
    scores = [f"{arm}-lr-0.001-seed{seed}" for arm in ("plain", "mine") for seed in (0, 1)]
    pilot = [str(serial_study.out / "scores" / name) for name in scores]
    recipe = write_recipe(tmp_path, power={"pilot": pilot})
    printed = cli("run", recipe, "--out", tmp_path / "out", "--dry-run", "--executor", "slurm").out
    assert "The pilot, 2 runs of" in printed and "will run on other machines" in printed


def test_jobs_side_by_side_give_the_serial_report(serial_study, partial_study, cli):
    out = partial_study(*LOST)
    cli("run", serial_study.recipe, "--out", out, "--devices", "cpu,cpu")
    assert results(out) == results(serial_study.out)
    assert methods(out) == methods(serial_study.out)
    assert record(out, "runs/padded-lr-0.001-seed1")["pid"] != os.getpid()


def test_jobs_on_slurm_give_the_serial_report(serial_study, partial_study, slurm_cli):
    out = partial_study(*LOST)
    [shown] = [each for each in commands(HOW_TO / "reproduce-the-paper.md") if "--sbatch" in each]
    ours = {"paper": serial_study.recipe, "out/paper": out, "partition=gpu": "partition=usual"}
    assert shown[0] == "numerologic"
    slurm_cli(*(ours.get(word, word) for word in shown[1:]), "--device", "cpu")
    assert results(out) == results(serial_study.out)
    assert methods(out) == methods(serial_study.out)
    assert record(out, "runs/padded-lr-0.001-seed1")["slurm_id"]


def test_a_job_with_two_devices_runs_in_two_processes(serial_study, partial_study, cli):
    out = partial_study(run := "runs/ntl-lr-0.001-seed0", run.replace("runs", "scores"))
    cli("run", serial_study.recipe, "--out", out, "--devices", "cpu,cpu", "--gpus-per-job", 2)
    assert "2 processes" in (out / "jobs" / f"{run}.log").read_text()
    bits, serial_bits = (
        results(each)["heldout"]["all"]["scores"] for each in (out, serial_study.out)
    )
    assert bits == pytest.approx(serial_bits, rel=1e-4)


def test_a_stopped_or_killed_launcher_leaves_no_process_and_continues(slow_study, cli):
    out = slow_study.out
    command = ["run", slow_study.recipe, "--out", out, "--devices", "cpu,cpu"]
    for number in (signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen([COMMAND, *command]) as launcher:
            wait_until(lambda: record(out, SLOW).get("state") == "running")
            trains_on(out)
            if number == signal.SIGINT:
                wait_until(lambda: record(out, SLOW)["loss"])
                row = rf"{SLOW} +running +Training plain, 128 steps: \d+% +\d\.\d+ +\d:\d\d:\d\d"
                assert re.search(row, cli("status", out).out)
            children = psutil.Process(launcher.pid).children(recursive=True)
            launcher.send_signal(number)
        assert children and launcher.returncode
        if number == signal.SIGINT:
            assert not any(child.is_running() for child in children)
        for child in children:
            wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)  # noqa: B023
        assert state_of(SLOW, cli("status", out).out) == "stopped"
        assert (out / SLOW / "checkpoints" / str(logged_steps(out / SLOW))).is_dir()
    assert "Continuing" in cli(*command[:-2]).err
    assert results(out) == results(slow_study.serial)


def test_slurm_survives_a_killed_launcher_preemption_a_time_limit_and_a_cancel(
    slow_study, cluster, slurm_cli
):
    out = slow_study.out
    command = ["run", slow_study.recipe, "--out", out, *ON_SLURM]
    log = out / "jobs" / f"{SLOW}.log"

    def is_queued_again_and_continues(times):
        wait_until(lambda: cluster.queue()[SLOW] == [job_id, "PENDING"])
        assert record(out, SLOW)["state"] == "stopped"
        wait_until(lambda: log.read_text().count("Continuing") == times)
        trains_on(out)

    with cluster.start(COMMAND, *command) as launcher:
        wait_until(lambda: "report" in cluster.queue())
        trains_on(out)
        launcher.kill()
    job_id = cluster.queue()[SLOW][0]
    status = slurm_cli("status", out).out
    assert [state_of(job, status) for job in (SLOW, "report")] == ["running", "queued"]
    assert "The recipe has changed" in slurm_cli(*command, "--seeds", "0,1", code=2).err
    assert "still has jobs on Slurm" in slurm_cli(*command[:4], code=2).err

    with cluster.start(COMMAND, *command) as launcher:
        line = next(line for line in launcher.stderr if "submitted" in line)
        assert "submitted to Slurm: 0." in line and cluster.queue()[SLOW][0] == job_id
        urgent = ["--partition=urgent", "--cpus-per-task=2", "--output=/dev/null"]
        cluster.run("sbatch", *urgent, "--wrap=sleep 3")
        is_queued_again_and_continues(1)
        cluster.run("scancel", "--signal=USR2", job_id)  # As Slurm does before the time limit.
        is_queued_again_and_continues(2)
        cluster.run("scancel", job_id)
        errors = launcher.stderr.read()
    assert launcher.returncode == 1 and f"The job {SLOW} failed" in errors and str(log) in errors
    status = slurm_cli("status", out).out
    jobs = (SLOW, "scores/slow-seed0", "report", "scores/plain-seed0")
    assert [state_of(job, status) for job in jobs] == ["failed", "blocked", "blocked", "finished"]

    slow_study.hold.unlink()
    assert "submitted to Slurm: 3." in slurm_cli(*command).err
    assert results(out) == results(slow_study.serial)


def test_slurm_says_why_it_refuses_a_job(serial_study, partial_study, slurm_cli):
    out = partial_study("scores/untouched")
    command = ["run", serial_study.recipe, "--out", out, "--executor", "slurm"]
    refusal = slurm_cli(*command, code=2).err  # The cluster has no GPU.
    assert "Slurm refused the job scores/untouched" in refusal and "gres" in refusal


def test_an_edited_recipe_replaces_the_jobs_that_are_still_pending(
    write_recipe, tmp_path, cluster, slurm_cli, monkeypatch
):
    def ids():
        return {name: int(id) for name, (id, _) in cluster.queue().items()}

    # Slurm holds the jobs back, and Ctrl-C ends each wait for them.
    command = ["run", write_recipe(tmp_path), "--out", tmp_path / "out", *ON_SLURM, "--sbatch=hold"]
    with cluster.start(COMMAND, *command) as launcher:
        next(line for line in launcher.stderr if line.startswith("Waiting"))
        launcher.send_signal(signal.SIGINT)
        assert "scancel" in launcher.stderr.read()
    first = ids()
    write_recipe(tmp_path, arms=["plain", "braces"])
    monkeypatch.setattr(slurm, "_wait", Mock(side_effect=KeyboardInterrupt))
    assert "scancel" in slurm_cli(*command, code=launcher.returncode).err
    edited = ids()
    assert "runs/numerologic-seed0" in first.keys() - edited.keys() and len(edited) == 7
    assert min(edited.values()) > max(first.values())
    cluster.run("scancel", *edited.values())
