import gc
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tests import support, texts

# Set before any cloud library is imported: none of them may look for credentials off this machine.
os.environ.update(
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    PYTHONSAFEPATH="1",
    CUDA_VISIBLE_DEVICES="",  # The tests compare bits, which only a CPU repeats.
    TORCHDYNAMO_DISABLE="1",  # Nothing is compiled, but bitsandbytes would import the compiler.
)
_paths = [str(support.ROOT / "tests" / "startup"), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))
_cache = tempfile.TemporaryDirectory(prefix="numerologic-cache-")
os.environ["NUMEROLOGIC_CACHE"] = _cache.name
# Some tests send SIGINT (Ctrl-C), which is ignored if a shell started pytest in the background.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
gc.disable()  # While the test files import their libraries.

# The files that use one of these slow fixtures go to one worker, so that it is made only once.
SHARED_FIXTURES = ("any_tokenizer", "gpu", "stored")
# These groups are handed out first, so that no worker begins one when the others are nearly done.
LONGEST = (
    *SHARED_FIXTURES,
    "tests/numerologic/test_executors.py",
    "tests/test_docs.py",
    "tests/pretrain/test_long_runs.py",
    "tests/numerologic/test_graph.py",
    "tests/test_families.py",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Put each test in the group of its file, or of the shared fixture that its file uses."""
    groups = {item.path: item.path.relative_to(support.ROOT).as_posix() for item in items}
    for item in items:
        for fixture in SHARED_FIXTURES:
            if fixture in item.fixturenames:
                groups[item.path] = fixture
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[item.path]))
    yield
    items.sort(key=lambda item: groups[item.path] not in LONGEST)


def pytest_collection_finish():
    """Spare every later garbage collection the million objects of the libraries' modules."""
    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()


@pytest.fixture(autouse=True)
def given_formats(monkeypatch):
    """The formats that this process has been given. Those that a test gives end with the test."""
    from numerologic_core import formats

    monkeypatch.setattr(formats, "_given", given := dict(formats._given))
    return given


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `numerologic ARGS` in this process, and check its exit code."""
    from numerologic.cli.main import main

    def run(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["numerologic", *map(str, args)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert (stopped.value.code or 0) == code, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def svg_only():
    with support.drawing_only_svg():
        yield


@pytest.fixture(scope="session")
def gpu():
    """Call `function(*arguments)` in a process that has pretend GPUs and no network."""
    from tests import pretend_gpu

    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=pretend_gpu.install) as process:

        def call(function, *arguments, **hardware):
            return process.submit(pretend_gpu.call, function, arguments, hardware).result()

        call(support.freeze_libraries)
        yield call


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return support.save_model(tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="session")
def sentencepiece_model(tmp_path_factory):
    """A tiny model that is untied and has a SentencePiece-style tokenizer, as Llama-2 does."""
    folder = tmp_path_factory.mktemp("model") / "sentencepiece"
    return support.save_model(folder, tied=False, sentencepiece=True)


@pytest.fixture(
    scope="session", params=["tiny", pytest.param("llama2", marks=support.needs_shared)]
)
def sentencepiece_tokenizer(request, sentencepiece_model):
    """The path of a SentencePiece-style tokenizer: the tiny one, and Llama-2's if it is at hand."""
    return str(sentencepiece_model if request.param == "tiny" else texts.LLAMA)


@pytest.fixture(scope="session", params=texts.TOKENIZERS)
def any_tokenizer(request, sentencepiece_model):
    """The Hub name or the path of each kind of tokenizer."""
    return str(sentencepiece_model) if request.param == "sentencepiece" else request.param


@pytest.fixture(scope="session")
def tiny_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for seed in range(3):
        support.write_parquet(folder / f"part-{seed}.parquet", support.documents(150, seed=seed))
    return folder


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory, tiny_source, tiny_model):
    """`plain` and `numerologic` for `tiny_model`: 128 rows of 64 in several chunks."""
    from pipeline.build import build
    from pipeline.settings import BuildSettings

    out = tmp_path_factory.mktemp("dataset")
    build(
        BuildSettings(
            source=str(tiny_source),
            tokenizer=str(tiny_model),
            tokens=128 * 64,
            seq_len=64,
            validation_docs=8,
            unit_bytes=6000,
        ),
        out,
    )
    return out


@pytest.fixture(scope="session")
def gcs():
    """The URL of a bucket in a GCS emulator on loopback. Subprocesses find it too."""
    import fsspec
    from gcp_storage_emulator.server import create_server

    endpoint = f"http://127.0.0.1:{(port := support.free_port())}"
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    options = {"token": "anon", "endpoint_url": endpoint, "project": "test"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", endpoint)
        patch.setenv("FSSPEC_GS", json.dumps(options))
        patch.setitem(fsspec.config.conf, "gs", options)
        yield "gs://bucket"
    server.stop()


@pytest.fixture(scope="session")
def s3():
    """The URL of a bucket in an S3 emulator on loopback. Subprocesses find it too."""
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port := support.free_port(), verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        fsspec.filesystem("s3").mkdir("bucket")
        yield "s3://bucket"
    server.stop()
