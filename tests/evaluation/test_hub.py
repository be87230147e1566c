"""MMLU from the Hub: the real client against a fake on loopback."""

import pytest
from huggingface_hub import constants

from evaluation.scoring.evaluate import check_inputs
from evaluation.settings import EvaluateSettings
from numerologic_core.errors import UsageError
from tests.evaluation import material
from tests.fake_hub import fake_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    repository = material.write_parquets(tmp_path / "repository")
    (repository / "auxiliary_train").mkdir()
    (repository / "auxiliary_train" / "train-00000-of-00001.parquet").write_text("large")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    with fake_hub("cais/mmlu", repository) as server:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server


def test_mmlu_comes_from_the_hub_by_default_and_then_from_its_cache(
    cli, tmp_path, hub, mmlu, tiny_model, monkeypatch
):
    cli("evaluate", tiny_model, "--out", tmp_path / "hub")
    assert set(hub.served) == {f"{name}/test-00000-of-00001.parquet" for name in material.SUBJECTS}
    cli("evaluate", tiny_model, "--out", tmp_path / "csv", "--mmlu", mmlu)
    assert material.rows_of(tmp_path / "hub") == material.rows_of(tmp_path / "csv")
    asked = [material.manifest_of(tmp_path / out)["questions"] for out in ("hub", "csv")]
    assert asked[0] == asked[1] | {"revision": hub.commit}

    check_inputs(EvaluateSettings(shots=2))
    assert len(hub.served) == 6
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cli("evaluate", tiny_model, "--out", tmp_path / "offline", "--shots", 2)


def test_each_way_to_miss_the_hub_has_its_message(cli, tmp_path, hub, tiny_model, monkeypatch):
    with pytest.raises(UsageError, match="cais/mlu is not a local path, and the Hub does not have"):
        check_inputs(EvaluateSettings(mmlu="cais/mlu"))
    hub.fault = lambda path: 403
    with pytest.raises(UsageError, match="gated"):
        check_inputs(EvaluateSettings())
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    ran = cli("evaluate", tiny_model, "--out", tmp_path / "out", code=2)
    assert "Cannot reach the Hugging Face Hub" in ran.err
    assert "--mmlu" in ran.err
    assert not (tmp_path / "out").exists()
