import os
import sys
import tempfile
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tests import support

# Set before any cloud library is imported: none of them may look for credentials off this machine.
os.environ.update(
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    PYTHONSAFEPATH="1",
)
_cache = tempfile.TemporaryDirectory(prefix="numerologic-cache-")
os.environ["NUMEROLOGIC_CACHE"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `numerologic ARGS` in this process, and check its exit code."""
    from experiment.cli import main

    def run(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["numerologic", *map(str, args)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert (stopped.value.code or 0) == code, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return support.save_model(tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="session")
def tiny_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for seed in range(3):
        support.write_parquet(folder / f"part-{seed}.parquet", support.documents(150, seed=seed))
    return folder


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory, tiny_source, tiny_model):
    """`plain` and `numerologic` for `tiny_model`: 128 rows of 64 in several units."""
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
