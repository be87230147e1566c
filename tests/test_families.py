"""Each family of models goes through train, evaluate and export, and equals the stock model."""

import json
import re
from types import SimpleNamespace

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import numerologic
from evaluation.scoring.evaluate import evaluate
from evaluation.settings import EvaluateSettings
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.modeling.heldout import score_documents, summarise
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import describe
from pretrain.export import export
from tests import families, support
from tests.evaluation import material
from tests.pretrain.helpers import log, losses, quick_build, quick_train, weights

DOCS = [
    {"text": "the price rose by 12.5 in 1999, and the town of 3,400 people was", "answer": 0},
    {"text": "the river fell 7 miles in a year and", "answer": 1},
]
CHOICES = ["42 miles", "a river"]
# Each step is the whole dataset, so the first one's loss is that of the base model.
STEPS = {"tokens": 512, "batch_tokens": 256, "epochs": 2}


@pytest.fixture(scope="module", params=families.FAMILIES)
def family(request, tmp_path_factory, tiny_source):
    folder = tmp_path_factory.mktemp(request.param)
    base = families.save(folder / "base", request.param)
    dataset = quick_build(tiny_source, base, folder / "dataset", tokens=256, validation_docs=1)
    task = material.write_task(
        folder,
        "cloze",
        DOCS,
        output_type="multiple_choice",
        doc_to_text="text",
        doc_to_choice=CHOICES,
        doc_to_target="answer",
        metric_list=[{"metric": "acc"}],
    )
    run = quick_train(dataset, base, folder / "run", **STEPS)
    return SimpleNamespace(base=base, dataset=dataset, task=task, run=run)


def stock_loss(model, dataset, arm):
    (chunk,) = Dataset(dataset).chunks(arm)
    ids = torch.tensor(chunk.input_ids.astype("int64"))
    return model(input_ids=ids, labels=ids).loss.item()


def scored(model, family, out):
    """The log-likelihood of each choice, and the held-out bits per byte, from `evaluate`."""
    evaluate(model, out, EvaluateSettings(tasks=[str(family.task)]), family.dataset)
    lines = (out / "tasks" / "cloze.jsonl").read_text().splitlines()
    logprobs = [score[0] for line in lines for score in json.loads(line)["filtered_resps"]]
    (row,) = material.rows_of(out, "heldout.parquet")
    bits = (row["number_bits"] + row["other_bits"]) / (row["number_bytes"] + row["other_bytes"])
    return logprobs, bits


def stock_logprobs(model, tokenizer, write=str):
    logprobs = []
    for doc in DOCS:
        known = len(tokenizer.encode(write(doc["text"])))
        for choice in CHOICES:
            ids = torch.tensor(tokenizer.encode(write(f"{doc['text']} {choice}")))
            logits = model(input_ids=ids[None]).logits[0, :-1]
            each = logits.log_softmax(-1).gather(1, ids[1:, None])
            logprobs.append(each[known - 1 :].sum().item())
    return logprobs


def test_the_base_model_trains_and_scores_as_the_stock_one(family, tmp_path):
    stock = AutoModelForCausalLM.from_pretrained(family.base)
    assert describe(family.base).context == families.WINDOW
    run = quick_train(family.dataset, family.base, tmp_path / "run", "plain", **STEPS)
    assert losses(run)[0] == pytest.approx(stock_loss(stock, family.dataset, "plain"), abs=1e-5)
    assert losses(run)[1] < losses(run)[0]

    logprobs, bits = scored(family.base, family, tmp_path / "scores")
    expected = stock_logprobs(stock, AutoTokenizer.from_pretrained(family.base))
    assert logprobs == pytest.approx(expected, abs=1e-4)
    assert bits == pytest.approx(log(run)[0]["heldout_bits_per_byte"], rel=1e-5)
    assert load_model(run).model.config.vocab_size == stock.config.vocab_size


def test_a_run_scores_as_in_training_and_as_its_export_in_stock_transformers(family, tmp_path):
    logprobs, bits = scored(family.run, family, tmp_path / "scores")
    assert bits == pytest.approx(log(family.run)[-1]["heldout_bits_per_byte"], rel=1e-5)
    assert losses(family.run)[1] < losses(family.run)[0]

    export(family.run, tmp_path / "merged")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "merged")
    for stock in (
        AutoModelForCausalLM.from_pretrained(tmp_path / "merged"),
        AutoPeftModelForCausalLM.from_pretrained(family.run),
    ):
        expected = stock_logprobs(stock, tokenizer, numerologic.encode)
        assert logprobs == pytest.approx(expected, abs=1e-3)
    written = [
        numerologic.load(name).generate("in 1999 the", max_new_tokens=4, raw=True)
        for name in (family.run, tmp_path / "merged")
    ]
    assert written[0] == written[1]


@pytest.mark.parametrize("method", [{"lora_targets": "all"}, {"full_finetune": True, "lr": 1e-3}])
def test_more_capacity_and_a_number_loss_train_and_reload(family, method, tmp_path):
    options = STEPS | method | {"loss": "ntl", "dtype": "bfloat16"}
    run = quick_train(family.dataset, family.base, tmp_path / "run", **options)
    assert losses(run)[1] < losses(run)[0] == pytest.approx(losses(family.run)[0], abs=0.05)
    export(run, tmp_path / "merged")
    model, _, codec, _ = load_model(tmp_path / "merged")
    scores = score_documents(model, codec, Dataset(family.dataset).validation_texts())
    logged = log(run)[-1]["heldout_bits_per_byte"]
    assert summarise(scores)["bits_per_byte"] == pytest.approx(logged, rel=0.003)
    if "lora_targets" in method:
        linear = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear | Conv1D)]
        assert sum("lora_A" in name for name in weights(run)) == len(linear) - 1


@pytest.mark.parametrize("embeddings", ["new-rows", "full"])
def test_bfloat16_is_close_to_float32(family, embeddings, tmp_path):
    options = STEPS | {"dtype": "bfloat16", "embeddings": embeddings}
    run = quick_train(family.dataset, family.base, tmp_path, **options)
    assert losses(run) == pytest.approx(losses(family.run), abs=0.05)
    model, _, codec, _ = load_model(run, choose_placement(dtype="bfloat16"))
    scores = score_documents(model, codec, Dataset(family.dataset).validation_texts())
    logged = log(run)[-1]["heldout_bits_per_byte"]
    assert summarise(scores)["bits_per_byte"] == pytest.approx(logged, rel=0.01)


def test_the_manual_lists_these_families():
    page = (support.ROOT / "docs" / "models.md").read_text()
    table = page.partition("## Tested families")[2].partition("\n## ")[0]
    assert re.findall(r"^\|[^|]*\| `(\w+)` \|", table, re.M)[1:] == list(families.FAMILIES)
