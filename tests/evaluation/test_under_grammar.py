"""Choices and held-out numbers, against a full forward pass over each text alone."""

import json
import math
import re

import pytest
import torch

from evaluation.scoring import documents, likelihood, lm
from evaluation.scoring.corruptions import choose_numbers
from evaluation.scoring.work import Journal
from numerologic_core.artifacts.storage import Folder
from numerologic_core.modeling.grammar import allowed_tokens, normalized_logprobs
from numerologic_core.modeling.loading import load_model
from numerologic_core.processes import ProcessGroup
from tests import support
from tests.evaluation import material
from tests.evaluation.material import rows_of

TEXTS = [
    "the price rose by $1,234.50 in 1999, and 7% of 0.05 miles\n\n42 people (12). The 10 20 end",
    "no numbers here",
    "the town was 3 miles " + "and the river " * 20 + "fell by 250. 東京 100 people",
]


@pytest.fixture(scope="module")
def bases(tmp_path_factory, tiny_model, sentencepiece_model):
    joining = support.save_model(tmp_path_factory.mktemp("joining"), split_digits=False)
    return {"digits": tiny_model, "joining": joining, "sentencepiece": sentencepiece_model}


def codec_lm(loaded, folder):
    return lm.CodecLM(loaded, Journal(Folder.at(folder), ProcessGroup(), "float32").run_batches)


def token_logprobs(loaded, ids):
    """Of each id but the first, under the grammar."""
    with torch.no_grad():
        logits = loaded.model(input_ids=torch.tensor([ids[:-1]])).logits[0]
    allowed = allowed_tokens(loaded.codec, ids, logits.shape[-1])
    return normalized_logprobs(logits, allowed)[range(len(logits)), ids[1:]].double()


def text_logprob(loaded, text):
    return token_logprobs(loaded, loaded.codec.prefix + loaded.codec.encode(text)).sum().item()


@pytest.mark.parametrize(
    ("tokenizer", "format"),
    [
        ("digits", "plain"),
        ("digits", "numerologic"),
        ("digits", "reversed"),
        ("joining", "plain"),
        ("joining", "braces"),
        ("joining", "control-for-numerologic"),
        ("sentencepiece", "plain"),
        ("sentencepiece", "numerologic"),
        ("sentencepiece", "count-token"),
    ],
)
def test_a_margin_is_the_difference_between_two_whole_texts(
    tmp_path, bases, monkeypatch, tokenizer, format
):
    monkeypatch.setitem(likelihood.MICRO_BATCH_TOKENS, "cpu", 13)  # So that candidates are cut.
    loaded = load_model(material.save_export(tmp_path / "model", bases[tokenizer], format))
    table, record = documents.score_numbers(codec_lm(loaded, tmp_path / "units"), TEXTS)
    tested = choose_numbers(TEXTS)
    assert record.n == len(tested) == 11
    for row, number in zip(table.to_pylist(), tested, strict=True):
        assert (row["document"], row["offset"]) == (number.document, number.offset)
        true, magnitude, digit = (
            text_logprob(loaded, number.before + row[column] + number.after) / math.log(2)
            for column in ("number", "other_magnitude", "other_digit")
        )
        assert row["magnitude_margin"] == pytest.approx(true - magnitude, abs=1e-3)
        assert row["digit_margin"] == pytest.approx(true - digit, abs=1e-3)


@pytest.mark.parametrize("format", ["plain", "numerologic"])
def test_a_model_that_knows_a_text_prefers_its_numbers_to_shorter_and_longer_ones(
    tmp_path, tiny_model, format
):
    text = "120 people and 340 miles in 56 town by 78 river"
    loaded = load_model(material.save_export(tmp_path, tiny_model, format, learn=["the " + text]))
    rows = documents.score_numbers(codec_lm(loaded, tmp_path), ["the " + text])[0].to_pylist()
    assert sum(len(row["other_magnitude"]) < len(row["number"]) for row in rows) == 2
    assert min(min(row["magnitude_margin"], row["digit_margin"]) for row in rows) > 1


def test_in_a_short_window_the_candidates_still_follow_the_same_text(
    tmp_path, tiny_model, monkeypatch
):
    loaded = load_model(material.save_export(tmp_path, tiny_model, "numerologic", context=40))
    model, requests = codec_lm(loaded, tmp_path), []
    score = model.score
    monkeypatch.setattr(model, "score", lambda asked: requests.extend(asked) or score(asked))
    documents.score_numbers(model, ["42 people", "the river " * 30 + "1234 miles"])
    contexts = [span.ids[: -span.scored].tolist() for (span,) in requests]
    assert contexts[0] == contexts[1] == contexts[2] and len(contexts[0]) == 1
    assert contexts[3] == contexts[4] == contexts[5] and 5 < len(contexts[3]) < 40


def test_documents_without_numbers_give_an_empty_table(tmp_path, tiny_model):
    table, record = documents.score_numbers(codec_lm(load_model(tiny_model), tmp_path), ["none"])
    assert table.num_rows == record.n == 0


@pytest.mark.parametrize("format", ["plain", "numerologic", "braces"])
def test_cloze_choices_with_numbers_are_normalized_in_the_same_pass(
    cli, tmp_path, mmlu, arms, monkeypatch, format
):
    passes, score_spans = [], lm.score_spans
    monkeypatch.setattr(lm, "score_spans", lambda *args: passes.append(1) or score_spans(*args))
    cli("evaluate", arms[format], "--mmlu", mmlu, "--out", tmp_path, "--style", "cloze")
    assert len(passes) == 1
    loaded = load_model(arms[format])
    configs = json.loads((tmp_path / "lm-eval-results.json").read_text())["configs"]
    for row in rows_of(tmp_path):
        description = configs[f"mmlu_{row['subject']}_continuation"]["description"]
        prompt = f"{description}Question: {row['question']}\nAnswer:"
        for choice, raw, normalized in zip(
            row["choices"], row["logprobs"], row["logprobs_normalized"], strict=True
        ):
            if format == "plain" or not re.search("[0-9]", choice):
                assert normalized == raw
            else:
                expected = text_logprob(loaded, f"{prompt} {choice}") - text_logprob(loaded, prompt)
                assert raw < normalized == pytest.approx(expected, abs=1e-3)


def test_other_multiple_choice_tasks_log_the_normalized_likelihoods(cli, tmp_path, arms):
    task = material.write_task(
        tmp_path,
        "pick",
        [{"question": "the price", "choices": ["42", "none"]}],
        output_type="multiple_choice",
        doc_to_text="question",
        doc_to_choice="choices",
        doc_to_target=0,
    )
    cli("evaluate", arms["numerologic"], "--tasks", task, "--out", tmp_path / "out")
    sample = json.loads((tmp_path / "out" / "tasks" / "pick.jsonl").read_text())
    (number, _), (word, _) = sample["filtered_resps"]
    assert sample["logprobs_normalized"][0] > number
    assert sample["logprobs_normalized"][1] == word
