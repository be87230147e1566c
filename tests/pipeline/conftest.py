import pytest

from pipeline.build import build
from pipeline.settings import BuildSettings, Execution


@pytest.fixture
def make(tiny_model, tiny_source, tmp_path):
    """Build a small dataset in `tmp_path / name`, or at a URL."""

    def make(name="out", execution=None, extends=None, **changes):
        values = {"source": tiny_source, "tokenizer": str(tiny_model), "tokens": "all"}
        values |= {"seq_len": 64, "validation_docs": 8, "unit_bytes": 6000} | changes
        out = name if "://" in name else tmp_path / name
        build(
            BuildSettings.parse(values | {"source": str(values["source"])}),
            out,
            Execution(**execution or {}),
            extends=extends,
        )
        return out

    return make
