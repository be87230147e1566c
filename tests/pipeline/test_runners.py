"""The local runner and the Dask cluster that a build starts: cores, ports, logs and tracebacks."""

import builtins
import logging
import os
import traceback

import psutil
import pytest

from numerologic_core.errors import RunError, UsageError
from numerologic_core.options import Naming, naming
from pipeline.job import dask_cluster
from pipeline.job.runners import usable_cores
from tests.pipeline.reading import checksums
from tests.support import free_port


def test_a_containers_cpu_quota_limits_the_cores(tmp_path, monkeypatch):
    quota, stand_in = "/sys/fs/cgroup/cpu.max", tmp_path / "cpu.max"
    stand_in.write_text("300000 100000\n")

    def redirected(function):
        return lambda path, *args, **kwargs: function(
            stand_in if path == quota else path, *args, **kwargs
        )

    monkeypatch.setattr(builtins, "open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    assert usable_cores() == 3


def test_invariant_6_deterministic_on_a_dask_cluster_started_on_loopback(make, monkeypatch):
    start, seen = dask_cluster._start_cluster, {}

    def listening(process):
        return {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}

    def watched(*arguments):
        before = listening(psutil.Process())
        cluster = start(*arguments)
        seen["workers"] = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        seen["ports"] = set().union(*map(listening, [psutil.Process(), *seen["workers"]])) - before
        return cluster

    monkeypatch.setattr(dask_cluster, "_start_cluster", watched)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert checksums(make("dask", {"runner": "dask", "workers": 2})) == checksums(make("local"))
    assert len(seen["workers"]) == 2 and not any(worker.is_running() for worker in seen["workers"])
    assert {address.ip for address in seen["ports"]} == {"127.0.0.1"}
    assert not seen["ports"] & listening(psutil.Process())
    assert "OMP_NUM_THREADS" not in os.environ


def test_a_scheduler_that_cannot_be_used_is_not_replaced_by_a_local_one(make):
    for option, message in [
        (f"--dask_client_address=tcp://127.0.0.1:{free_port()}", "No Dask scheduler answers"),
        ("--dask_scheduler_file=scheduler.json", "Name the scheduler by its address"),
    ]:
        with pytest.raises(UsageError, match=message):
            make("out", {"runner": "dask", "beam_options": (option, "--dask_connection_timeout=1")})


@pytest.mark.parametrize("runner", ["local", "dask"])
def test_a_workers_traceback_reaches_the_launcher(make, tmp_path, monkeypatch, runner):
    execution, source = {"runner": runner, "workers": 1}, tmp_path / "source.jsonl"
    lines = [f'{{"text": "Document {number}, {"and so on " * 30}"}}' for number in range(3000)]
    source.write_text("\n".join([*lines, "{broken"]))

    def failure(name, kind):
        with naming(Naming("flag")), pytest.raises(kind) as caught:
            make(name, execution, source=source)
        assert "\n" not in str(caught.value)
        return "".join(traceback.format_exception(caught.value))

    report = failure("damaged", UsageError)
    assert "Damaged input" in report and "in run_task" in report
    assert "skip it with --skip-bad" in report  # The worker words it as the launcher would.

    (tmp_path / "damaged/work/receipts").rename(tmp_path / "records")
    (tmp_path / "damaged/index").rename(tmp_path / "index")
    (tmp_path / "damaged/index").write_text("A file, where a worker needs a folder.")
    report = failure("damaged", RunError)
    assert "File exists" in report and "in write_shard\n" in report


@pytest.mark.parametrize(("level", "shown"), [(logging.INFO, True), (logging.WARNING, False)])
def test_beams_logs_are_shown_only_when_info_is_asked_for(make, caplog, level, shown):
    with caplog.at_level(level):
        make(tokens=640)
        assert logging.getLogger("apache_beam.runners").isEnabledFor(logging.ERROR) == shown
        assert logging.getLogger("apache_beam.runners").isEnabledFor(logging.INFO) == shown
