"""The job in real processes: kills, a full disk, two builds at once, and a Dask cluster."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError
from pipeline.job.worker import RECORDS
from tests.pipeline.reading import checksums
from tests.support import documents, free_port, write_parquet

BUILD = """
import sys
from pipeline.build import build
from pipeline.settings import BuildSettings
source, tokenizer, out = sys.argv[1:]
settings = dict(tokens="all", seq_len=64, validation_docs=8, unit_bytes=6000)
build(BuildSettings(source=source, tokenizer=tokenizer, **settings), out)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("larger")
    for seed in range(6):
        write_parquet(folder / f"{seed}.parquet", documents(400, seed=seed), row_group_size=64)
    return folder


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def records(out):
    return sorted((out / RECORDS).glob("*.json"))


def test_a_killed_build_resumes_alone_and_to_the_same_bytes(make, source, tiny_model, tmp_path):
    expected, out = checksums(make("whole", source=source)), tmp_path / "out"
    with subprocess.Popen([sys.executable, "-c", BUILD, source, tiny_model, out]) as child:
        try:
            wait_for(lambda: len(records(out)) >= 10)
            child.send_signal(signal.SIGSTOP)
            assert psutil.Process(child.pid).net_connections() == []
            with pytest.raises(UsageError, match="Another process is writing"):
                make(source=source)
        finally:
            child.kill()
    assert not (out / "manifest.json").exists() and not (out / "plain/dataset_dict.json").exists()
    *finished, lost = [out / f"plain/train/{record.stem}.arrow" for record in records(out)]
    stamps = [shard.stat().st_mtime_ns for shard in finished]
    lost.write_bytes(b"")  # As a power cut can leave it.
    assert checksums(make(source=source)) == expected
    assert [shard.stat().st_mtime_ns for shard in finished] == stamps


def test_invariant_6_deterministic_after_a_failure_at_any_write(make, monkeypatch):
    create, written, room = Folder.create, [], [1e9]

    def scarce(folder, name):
        written.append(name)
        if len(written) > room[0]:
            raise OSError(28, "No space left on device")
        return create(folder, name)

    make("warm", tokens=64)
    monkeypatch.setattr(Folder, "create", scarce)
    expected, total = checksums(make("whole", tokens=9000)), len(written)
    for place in [*range(0, total, 11), total - 1]:
        written.clear()
        room[0] = place
        with pytest.raises((OSError, RunError), match="No space left"):
            make(tokens=9000)
        room[0] = 1e9
        out = make(tokens=9000)
        assert checksums(out) == expected
        shutil.rmtree(out)


@pytest.mark.parametrize("pattern", ["plain/train/*.arrow", "index/*", f"{RECORDS}/*"])
def test_invariant_11_a_resumed_build_redoes_a_damaged_shard(make, monkeypatch, tmp_path, pattern):
    expected = checksums(make("whole", tokens=9000))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pipeline.build.finalize", lambda *_, **__: 1 / 0)
        make(tokens=9000)
    file = min((tmp_path / "out").glob(pattern))
    content = bytearray(file.read_bytes())
    # In a record, the last digit of a count, so that it is still valid JSON.
    content[content.index(b', "unit_rows"') - 1 if file.suffix == ".json" else -20] ^= 1
    file.write_bytes(content)
    assert checksums(make(tokens=9000)) == expected


def test_a_disk_that_fills_inside_a_shard(make, source, tmp_path):
    options = {"source": source, "unit_bytes": 100_000}
    expected = checksums(make("whole", **options))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, usual[1]))
    try:
        with pytest.raises(RunError, match=r"File too large.*same command"):
            make(**options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not (tmp_path / "out/manifest.json").exists()
    assert checksums(make(**options)) == expected


@pytest.fixture
def cluster(tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["worker", address, "--nthreads=1", "--no-nanny", f"--local-directory={tmp_path}"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command, *common], stderr=subprocess.DEVNULL
        )
        for command in (["scheduler", f"--port={port}"], worker, worker)
    ]
    try:
        from distributed import Client

        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_invariant_6_deterministic_on_dask_with_a_killed_worker(
    make, source, cluster, tmp_path, monkeypatch
):
    from concurrent.futures import ThreadPoolExecutor

    expected = checksums(make("local", source=source))
    options = (f"--dask_client_address={cluster.scheduler.address}",)
    pids = cluster.run(os.getpid)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(make, "out", {"runner": "dask", "beam_options": options}, source=source)
        wait_for(lambda: len(records(tmp_path / "out")) >= 10 or job.done())
        busy = next(worker for worker, tasks in cluster.processing().items() if tasks)
        os.kill(pids[busy], signal.SIGKILL)
        assert checksums(job.result(timeout=180)) == expected
    (loaded,) = cluster.run(lambda: set(__import__("sys").modules)).values()
    assert "pipeline.job.worker" in loaded and not loaded & {"torch", "transformers"}

    os.kill(next(pid for worker, pid in pids.items() if worker != busy), signal.SIGKILL)
    monkeypatch.setattr("pipeline.job.dask_cluster.PATIENCE_SECONDS", 2)
    with pytest.raises(RunError, match="no worker"):
        make("none", {"runner": "dask", "beam_options": options})
