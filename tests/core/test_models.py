"""What is unusual about some models and their tokenizers. tests/test_families.py runs them."""

import json
import shutil

import pytest
import sentencepiece
import torch
import transformers

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError
from numerologic_core.formats import get_format
from numerologic_core.modeling.heldout import score_documents, summarise
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.models import context_of, describe
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec
from pipeline.verify import verify
from pretrain.export import export
from tests import families, support
from tests.pretrain.helpers import log, losses, quick_build, quick_train

TEXTS = ["the price rose", " a river", "  in\n the  town ", "東京 was"]


@pytest.mark.parametrize(
    ("model_type", "stated", "window"),
    [
        ("mpt", {"max_seq_len": 65_536}, 65_536),
        ("gpt2", {"n_positions": 100}, 100),
        ("bloom", {"seq_length": 4096}, 4096),
        ("whisper", {}, 448),
    ],
)
def test_a_window_under_another_name(model_type, stated, window, capsys):
    assert context_of(transformers.AutoConfig.for_model(model_type, **stated)) == window
    assert "assumed" not in capsys.readouterr().err


def test_an_assumed_window_is_told_once_and_can_be_set(tmp_path, capsys):
    model = families.save(tmp_path, "bloom", families.Family(window_key="unheard_of"))
    assert describe(model).context == load_model(model).info.context == 2048
    assert capsys.readouterr().err.count("so 2,048 is assumed") == 1
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 99}))
    assert describe(model).context == 99


def test_a_tokenizer_model_alone_gives_the_ids_of_sentencepiece(tmp_path):
    families.save_tokenizer_model(tmp_path)
    original = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    codec = make_codec(load_tokenizer(str(tmp_path)), get_format("plain"))
    texts = TEXTS + support.documents(20)
    assert codec.encode_batch(texts) == original.encode(texts)


@pytest.mark.parametrize("kind", ["tokenizer.model", "prepending tokenizer.json", "legacy Llama"])
def test_a_tokenizer_that_puts_a_space_after_added_tokens(kind, tmp_path):
    base = tmp_path / "base"
    if kind == "tokenizer.model":
        families.save_tokenizer_model(base)
    else:
        support.save_sentencepiece_tokenizer(base)
        config = json.loads((base / "tokenizer_config.json").read_text())
        (base / "tokenizer_config.json").write_text(json.dumps(config | {"legacy": True}))
    transformers.AutoConfig.for_model("phi3" if "json" in kind else "llama").save_pretrained(base)
    stock, tokenizer = load_tokenizer(str(base)), load_tokenizer(str(base))
    add_markers(tokenizer, get_format("numerologic"))
    for name in ("alone", "with-config"):
        tokenizer.save_pretrained(tmp_path / name)
    shutil.copy(base / "config.json", tmp_path / "with-config")
    saved = [load_tokenizer(str(tmp_path / name)) for name in ("alone", "with-config")]
    for each in (tokenizer, *saved):
        assert each(TEXTS).input_ids == stock(TEXTS).input_ids
        assert each.tokenize("a <sn>2<mn>42<en>")[2:] == ["<sn>", "2", "<mn>", "4", "2", "<en>"]

    source = support.write_parquet(tmp_path / "a.parquet", [f"{text} 12.5 a" for text in TEXTS])
    options = {"tokens": "all", "match": "documents", "validation_docs": 0}
    formats = ("plain", "numerologic", "digits")
    out = quick_build(source, base, tmp_path / "out", formats=formats, **options)
    assert verify(out).startswith("OK")


@pytest.fixture(scope="module")
def spare(tmp_path_factory):
    """A model whose tokenizer ends in an ordinary added token, `<spare0>`, that has no row."""
    return families.save(tmp_path_factory.mktemp("spare"), "gemma3_text")


def test_a_token_without_a_row_is_read_as_text(spare, tiny_source, tmp_path):
    dataset = quick_build(tiny_source, spare, tmp_path / "dataset", tokens=256)
    run = quick_train(dataset, spare, tmp_path / "run", "plain", tokens=64)
    for name in (spare, run):
        model, _, codec, _ = load_model(name)
        ids = codec.encode("a <spare0> b")
        assert codec.decode(ids) == "a <spare0> b"
        assert model(torch.tensor([ids])).logits.isfinite().all()


def test_a_dataset_that_holds_a_token_without_a_row_is_refused(spare, tmp_path):
    source = support.write_parquet(tmp_path / "a.parquet", ["a <spare0> b" * 50])
    dataset = quick_build(source, spare, tmp_path / "dataset", tokens=64, validation_docs=0)
    with pytest.raises(UsageError, match="holds the token <spare0>, for which"):
        quick_train(dataset, spare, tmp_path / "run", tokens=64)
    assert not (tmp_path / "run").exists()


def test_a_table_that_lacks_ordinary_tokens_is_refused(tmp_path):
    with pytest.raises(UsageError, match="ids, and the model only"):
        load_model(support.save_model(tmp_path, padding=-3))


def test_dropout_is_switched_off_under_its_other_names(tiny_dataset, tmp_path):
    family = families.Family({"intermediate_size": 64, "hidden_dropout_prob": 0.5})
    base = families.save(tmp_path / "base", "biogpt", family)
    runs = [
        quick_train(tiny_dataset, base, tmp_path / str(size), tokens=512, micro_batch_tokens=size)
        for size in (64, 512)
    ]
    assert losses(runs[0]) == pytest.approx(losses(runs[1]), abs=1e-5)


def test_gemma_4_as_it_is_published_with_its_text_model_inside_another(tiny_dataset, tmp_path):
    text = transformers.AutoConfig.from_pretrained(families.save(tmp_path / "text", "gemma4_text"))
    text.pad_token_id, text.final_logit_softcapping = 0, 30.0
    config = transformers.Gemma4Config(text_config=text, vision_config=None, audio_config=None)
    support.save_tokenizer(base := tmp_path / "base")
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(base)
    run = quick_train(tiny_dataset, base, tmp_path / "run", tokens=512)
    export(run, tmp_path / "merged")
    for name in (run, tmp_path / "merged"):
        model, _, codec, _ = load_model(name)
        scores = score_documents(model, codec, Dataset(tiny_dataset).validation_texts()[:1])
        logged = log(run)[-1]["heldout_bits_per_byte"]
        assert summarise(scores)["bits_per_byte"] == pytest.approx(logged, rel=1e-5)
