import pytest

from tests.pretrain.helpers import quick_build, quick_train


@pytest.fixture(scope="session")
def quick_run(tmp_path_factory, tiny_dataset, tiny_model):
    out = tmp_path_factory.mktemp("quick") / "run"
    return quick_train(tiny_dataset, tiny_model, out, milestone_tokens=1024)


@pytest.fixture(scope="session")
def padded_dataset(tmp_path_factory, tiny_source, tiny_model):
    """Matched on documents, so with a loss mask and more rows in the rewritten arm."""
    out = tmp_path_factory.mktemp("padded")
    return quick_build(tiny_source, tiny_model, out, match="documents", unit_bytes=2000)
