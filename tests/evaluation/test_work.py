"""Resuming after a kill, and several processes: the scores must not change by a bit."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from evaluation.scoring import lm
from evaluation.scoring.work import Journal, Unit
from numerologic_core.artifacts.storage import Folder
from numerologic_core.processes import ProcessGroup
from tests.evaluation import material
from tests.evaluation.test_tasks import ask

UNIT_TOKENS = 100
# The real command with small units. It says when it scores one, and can be killed in the middle.
SCRIPT = f"""
import os, signal
from evaluation.scoring import lm
from numerologic.cli.main import main

lm.UNIT_TOKENS, score_spans, calls = {UNIT_TOKENS}, lm.score_spans, []

def watched(*args):
    calls.append(1)
    if str(len(calls)) == os.environ.get("KILL_IN_UNIT"):
        os.kill(os.getpid(), signal.SIGKILL)
    os.write(2, f"scored by {{os.environ.get('RANK')}}\\n".encode())
    return score_spans(*args)

lm.score_spans = watched
main()
"""
TABLES = ("questions", "cloze", "heldout", "numbers", "tasks/ask")
FILES = (*(f"{name}.parquet" for name in TABLES), "tasks/ask.jsonl")


@pytest.fixture
def whole(cli, tmp_path, mmlu, arms, tiny_dataset, monkeypatch):
    """A command's arguments up to `--out`, the units that it scores, and a check of its folder."""
    units, score_spans = [], lm.score_spans
    monkeypatch.setattr(lm, "UNIT_TOKENS", UNIT_TOKENS)
    monkeypatch.setattr(lm, "score_spans", lambda *args: units.append(1) or score_spans(*args))
    task = ask(tmp_path, until=[], max_gen_toks=4, do_sample=True, temperature=1.0)
    task.write_text(task.read_text() + "repeats: 6\n")
    command = ["evaluate", arms["numerologic"], "--mmlu", mmlu, "--dataset", tiny_dataset]
    command = [*map(str, command), "--style", "both", "--tasks", str(task), "--out"]
    cli(*command, tmp_path / "whole")

    def check(out):
        assert material.manifest_of(out) == material.manifest_of(tmp_path / "whole")
        assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "whole"))
        assert not (out / "units").exists()
        for name in FILES:
            assert (out / name).read_bytes() == (tmp_path / "whole" / name).read_bytes(), name

    return command, units, check


def test_a_killed_evaluation_resumes_with_the_same_scores(cli, tmp_path, whole):
    command, units, check = whole
    total, out = len(units), tmp_path / "out"
    killed = subprocess.run(
        [sys.executable, "-c", SCRIPT, *command, out],
        env=os.environ | {"KILL_IN_UNIT": "4"},
        capture_output=True,
        timeout=300,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert not (out / "manifest.json").exists()
    units.clear()
    assert re.search(r"\(letters\): 3 of \d+ parts were done before", cli(*command, out).err)
    assert len(units) == total - 3
    check(out)


def test_two_processes_share_the_work_and_give_the_same_scores(tmp_path, whole):
    command, units, check = whole
    (tmp_path / "script.py").write_text(SCRIPT)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    launch = [Path(sys.executable).with_name("accelerate"), "launch", "--multi_gpu"]
    launch += ["--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    ran = subprocess.run(
        [*launch, tmp_path / "script.py", *command, tmp_path / "out"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ran.returncode == 0, ran.stderr
    shares = [ran.stderr.count(f"scored by {rank}") for rank in (0, 1)]
    # The letters, the cloze choices and the held-out numbers may each leave one unit over.
    assert sum(shares) == len(units) and 0 <= shares[0] - shares[1] <= 3 < shares[1]
    assert ran.stdout.count("(letters, 0-shot): accuracy") == 1
    check(tmp_path / "out")


def test_invariant_11_damaged_units_and_those_of_another_dtype_are_done_again(tmp_path):
    done = []
    units = [Unit(key, 1, lambda _, key=key: done.append(key) or [key]) for key in "abc"]

    def run(dtype):
        done.clear()
        results = Journal(Folder.at(tmp_path), ProcessGroup(), dtype).run("Work", units)
        assert results == [["a"], ["b"], ["c"]]
        return "".join(done)

    assert run("float32") == "abc"
    assert run("float32") == ""
    (tmp_path / "units" / "float32-b.json").write_text("")
    assert run("float32") == "b"
    unit = tmp_path / "units" / "float32-c.json"
    unit.write_text(unit.read_text().replace('["c"]', '["b"]'))  # One bit apart.
    assert run("float32") == "c"
    assert run("bfloat16") == "abc"
