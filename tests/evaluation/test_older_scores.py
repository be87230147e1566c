"""Scores from before the grammar and the held-out numbers, finished or not, still serve."""

import json

import pytest

from evaluation.scoring import lm
from evaluation.scoring.summary import figures
from evaluation.scoring.work import Journal, Unit, digest
from numerologic.experiments.recipe_file import PACKAGED
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.storage import Folder
from numerologic_core.modeling.loading import load_model
from numerologic_core.processes import ProcessGroup
from tests.evaluation.material import rows_of
from tests.test_stored import stored  # noqa: F401

QUESTIONS = ["--mmlu", PACKAGED / "sample" / "questions", "--label", "sample", "--limit", 1]


@pytest.mark.parametrize("stored", ["v1"], indirect=True)
@pytest.mark.usefixtures("stored")
def test_an_older_folder_is_summarised_and_its_units_are_not_taken_for_new_ones(cli, tmp_path):
    out = tmp_path / "stored" / "scores"
    command = ["evaluate", "run", *QUESTIONS, "--dataset", "dataset", "--out", out]
    assert "already finished" in cli(*command).err
    assert list(figures(out)) == ["mmlu", "heldout_bits_per_byte", "heldout_marker_loss"]

    older = rows_of(out, "heldout.parquet")
    key = digest(json.dumps(Dataset("dataset").validation_texts()).encode())
    Journal(Folder.at(out), ProcessGroup(), "float32").run("", [Unit(key, 1, lambda _: older)])
    (out / "manifest.json").unlink()
    cli(*command)
    for before, now in zip(older, rows_of(out, "heldout.parquet"), strict=True):
        assert now["number_bits"] == pytest.approx(before["number_bits"], rel=1e-4)
        assert now["number_bits_normalized"] < now["number_bits"]


def test_a_saved_unit_of_likelihoods_serves_unless_it_would_need_the_grammar(tmp_path, arms):
    journal = Journal(Folder.at(tmp_path), ProcessGroup(), "float32")
    model = lm.CodecLM(load_model(arms["numerologic"]), journal.run_batches)
    (([span], _),) = model.prompts.choices("the", [" 42"])
    key = digest(json.dumps([(len(span.ids), span.scored)]).encode(), span.ids.tobytes())
    journal.run("", [Unit(key, 1, lambda _: [[-1.0, False, -1.0]])])
    assert model.score([[span]]) == [(-1.0, False, -1.0)]
    (score,) = model.score([model.under_grammar([span])])
    assert score.logprob < score.normalized < -1
