"""Real runs and their milestones, with the dataset's held-out documents."""

from dataclasses import asdict
from statistics import fmean

import pytest

from evaluation.scoring.summary import figures
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.run import milestones
from numerologic_core.modeling.heldout import score_documents, summarise, summarise_normalized
from numerologic_core.modeling.loading import load_model
from tests.evaluation.material import manifest_of, rows_of


def test_runs_and_milestones_carry_their_roles_and_held_out_scores(
    cli, tmp_path, mmlu, tiny_model, tiny_dataset, monkeypatch
):
    from pretrain.settings import TrainSettings
    from pretrain.train import train

    monkeypatch.setattr("evaluation.scoring.documents._DOCUMENTS_A_UNIT", 3)
    settings = TrainSettings(tokens=1024, batch_tokens=256, milestone_tokens=512, lr=1e-2, seed=3)
    train(tiny_dataset, "numerologic", str(tiny_model), tmp_path / "run", settings)
    models = {"base": tiny_model, "early": milestones(tmp_path / "run")[0], "end": tmp_path / "run"}
    texts = Dataset(tiny_dataset).validation_texts()
    for name, model in models.items():
        out = tmp_path / name
        ran = cli("evaluate", model, "--mmlu", mmlu, "--dataset", tiny_dataset, "--out", out)
        loaded = load_model(model)
        expected = score_documents(loaded.model, loaded.codec, texts)
        assert rows_of(out, "heldout.parquet") == [pytest.approx(asdict(s)) for s in expected]
        means = summarise(expected)
        if name != "base":
            key = "bits_per_byte_normalized"
            means[key] = summarise_normalized(expected)[key]
        numbers = [row for row in rows_of(out, "numbers.parquet") if not row["is_year"]]
        assert figures(out) == {
            "mmlu": sum(row["correct"] for row in rows_of(out)) / 12,
            **{f"heldout_{key}": pytest.approx(mean) for key, mean in means.items()},
            "numbers_magnitude": fmean(row["magnitude_margin"] > 0 for row in numbers),
            "numbers_digit": fmean(row["digit_margin"] > 0 for row in numbers),
        }
        assert "bits per byte" in ran.out
        assert ("upper bound" in ran.out) == ("markers' loss" in ran.out) == (name != "base")
        assert ("under the format's grammar" in ran.out) == (name != "base")
        assert "another dataset" not in ran.err

    manifests = [manifest_of(tmp_path / name) for name in models]
    fields = ("format", "trained", "final", "tokens", "seed")
    assert [tuple(each["model"][field] for field in fields) for each in manifests] == [
        ("plain", False, True, 0, None),
        ("numerologic", True, False, 512, 3),
        ("numerologic", True, True, 1024, 3),
    ]
    assert [each["heldout"].pop("has_grammar") for each in manifests] == [False, True, True]
    assert manifests[0]["heldout"] == manifests[2]["heldout"]
    assert manifests[0]["numbers"] == manifests[2]["numbers"]
    assert manifests[0]["heldout"]["documents"] == 8
    for rows in zip(*(rows_of(tmp_path / name) for name in models), strict=True):
        assert len({tuple(row["logprobs"]) for row in rows}) == 3


def test_held_out_documents_of_another_dataset_come_with_a_warning(
    cli, tmp_path, mmlu, arms, tiny_dataset
):
    flags = ("--mmlu", mmlu, "--limit", 1, "--dataset", tiny_dataset, "--out", tmp_path)
    assert "trained on another dataset" in cli("evaluate", arms["plain"], *flags).err
