import json
import re
import shutil
import string
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from benchmarks.building.grafts import BYTE_LEVEL, SENTENCEPIECE, UNIGRAM, graft
from numerologic_core.errors import UsageError
from numerologic_core.formats import FORMATS, NUMBER
from numerologic_core.tokenization.codec import Codec
from pipeline.sources.ragged import Ragged
from pipeline.tokenization import backends, scan, word_cache
from pipeline.tokenization.encoder import Encoder, EncoderSpec
from pipeline.tokenization.prepared import prepare
from pipeline.tokenization.unicode import Characters
from tests.pipeline.reading import checksums
from tests.support import documents, save_tokenizer
from tests.texts import awkward_text, ordinary_text

# Their fillers depend on the text around a number.
CONTROLS = ("control-for-braces", "control-for-grouped")
batches = st.lists((ordinary_text | awkward_text).filter(bool), min_size=1, max_size=8)


def ragged(texts):
    return Ragged.of_bytes([text.encode() for text in texts])


def assert_equals_codecs(encoder, texts):
    for arm, ids in encoder.by_backend(ragged(texts)).items():
        expected = [encoder.codecs[arm].encode_document(text) for text in texts]
        assert [ids[row].tolist() for row in range(len(ids))] == expected


@pytest.fixture(scope="module")
def encoder(any_tokenizer):
    return Encoder(*Encoder.read(prepare(any_tokenizer, (*FORMATS, *CONTROLS))))


@given(texts=batches)
def test_invariant_3_one_codec_whichever_back_end(encoder, texts):
    assert encoder.spec.backend == "gigatoken"
    assert_equals_codecs(encoder, texts)


def test_a_number_of_100_000_digits(encoder):
    assert_equals_codecs(encoder, ["pi is 3." + "1415926535" * 10_000 + " or so"])


@pytest.fixture(scope="module")
def cached(tiny_model):
    encoder = Encoder(*Encoder.read(prepare(str(tiny_model), tuple(FORMATS))))
    assert encoder.spec.backend == "word-cache"
    return encoder


@given(texts=batches)
def test_invariant_3_one_codec_with_the_word_cache(cached, texts):
    assert_equals_codecs(cached, texts)


def save_unigram(folder):
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.UnigramTrainer(
        vocab_size=200,
        special_tokens=["<unk>", "</s>"],
        unk_token="<unk>",
        initial_alphabet=list(string.printable),
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents(50), trainer)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def small_gpt2(tmp_path_factory):
    """GPT-2 without its rarer English words. It joins digits, and signs to a space before them."""
    whole = AutoTokenizer.from_pretrained("openai-community/gpt2").backend_tokenizer
    model = json.loads(whole.to_str())["model"]
    tokens, merges = set(pre_tokenizers.ByteLevel.alphabet()), []
    for rank, (left, right) in enumerate(model["merges"]):
        is_rare_word = rank > 3000 and re.fullmatch("Ġ?[A-Za-z]+", left + right)
        if left in tokens and right in tokens and not is_rare_word:
            tokens.add(left + right)
            merges.append((left, right))
    return save_bpe(tmp_path_factory.mktemp("small_gpt2"), merges)


@pytest.fixture(scope="module", params=[*BYTE_LEVEL, *SENTENCEPIECE, *UNIGRAM])
def grafted(request, tmp_path_factory, small_gpt2, sentencepiece_model):
    folder = tmp_path_factory.mktemp("grafted")
    vocabulary = small_gpt2
    if request.param in SENTENCEPIECE:
        vocabulary = sentencepiece_model
    elif request.param in UNIGRAM:
        vocabulary = save_unigram(folder / "vocabulary")
    tokenizer = graft(request.param, str(vocabulary), folder / "tokenizer")
    return Encoder(*Encoder.read(prepare(tokenizer, ("plain", "numerologic", CONTROLS[0]))))


@given(texts=batches)
def test_invariant_3_one_codec_for_every_common_kind_of_tokenizer(grafted, texts):
    assert grafted.spec.backend in backends.BACKENDS
    assert_equals_codecs(grafted, texts)


@pytest.mark.parametrize(
    ("kind", "token"),
    [
        ("Phi-3", AddedToken("<tok>", normalized=False)),
        ("Gemma", AddedToken("▁foo", normalized=True)),
    ],
)
def test_invariant_3_one_codec_around_an_added_token(kind, token, sentencepiece_model, tmp_path):
    folder = graft(kind, str(sentencepiece_model), tmp_path / "tokenizer")
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.add_tokens([token])
    tokenizer.save(f"{folder}/tokenizer.json")
    encoder = Encoder(*Encoder.read(prepare(folder, ("plain", "numerologic"))))
    assert encoder.spec.backend in backends.BACKENDS
    assert_equals_codecs(encoder, ["see 1<tok> foo", " fooword \r\n", "a<tok> 2 food"])


@given(texts=st.lists(st.text("0123456789.. a", min_size=1), min_size=1, max_size=5))
def test_the_scan_finds_what_the_pattern_finds(texts):
    rows = ragged(texts)
    found = scan.find_numbers(rows)
    numbers = [
        rows.values[a:b].tobytes().decode() for a, b in zip(found.starts, found.ends, strict=True)
    ]
    assert numbers == [number for text in texts for number in NUMBER.findall(text)]
    assert found.digits.tolist() == [len(number.replace(".", "")) for number in numbers]


def test_a_tokenizer_that_no_back_end_matches_falls_back_and_says_so(make, tmp_path, capsys):
    tokenizer = save_tokenizer(tmp_path / "odd")
    tokenizer.backend_tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Lowercase(), normalizers.Strip()]
    )
    tokenizer.save_pretrained(tmp_path / "odd")
    out = make(tokenizer=str(tmp_path / "odd"), formats="plain,braces")
    assert "Falling back to the slower `tokenizers`: gigatoken" in capsys.readouterr().err
    assert (out / "manifest.json").exists()


def break_back_ends(monkeypatch, fault):
    def broken(load, *arguments):
        working = load(*arguments)

        def encode(texts):
            if fault:
                raise fault
            ids = working(texts)
            return Ragged(np.roll(ids.values, 1), ids.offsets)

        return encode

    for name, load in backends.BACKENDS.items():
        monkeypatch.setitem(backends.BACKENDS, name, partial(broken, load))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (None, "disagrees with `tokenizers` in the plain format, on the text that begins '"),
        (ValueError("word too long"), "does not take some text (word too long)"),
    ],
)
def test_a_back_end_that_disagrees_on_a_chunk_is_overruled(make, monkeypatch, capsys, fault, cause):
    expected = checksums(out := make())
    shutil.rmtree(out)
    break_back_ends(monkeypatch, fault)
    assert checksums(make()) == expected
    note = capsys.readouterr().err
    assert "fell back to `tokenizers`" in note and cause in note


@pytest.mark.parametrize("fault", [MemoryError, OSError, ZeroDivisionError])
def test_any_other_error_is_neither_hidden_nor_cached(tiny_model, tmp_path, monkeypatch, fault):
    encoder = Encoder(*Encoder.read(prepare(str(tiny_model), ("plain",))))
    monkeypatch.setenv("NUMEROLOGIC_CACHE", str(tmp_path))
    with monkeypatch.context() as patch:
        break_back_ends(patch, fault)
        with pytest.raises(fault):
            encoder.encode(ragged(["It costs 42."]))
        with pytest.raises(fault):
            prepare(str(tiny_model), ("plain",))
    assert EncoderSpec.read(prepare(str(tiny_model), ("plain",))).backend in backends.BACKENDS


def test_an_error_outside_the_back_end_is_not_taken_for_a_disagreement(cached, monkeypatch):
    def fail(*_):
        raise ValueError("our own mistake")

    monkeypatch.setattr(Encoder, "_frame", fail)
    with pytest.raises(ValueError, match="our own mistake"):
        cached.encode(ragged(["It costs 42."]))


def test_a_letter_of_unicode_17_before_a_contraction(encoder):
    assert_equals_codecs(encoder, ["old", "the \ua7d4's 12 \U00011de0's", "\ua7d4's"])


def test_ordinary_text_in_any_script_stays_on_the_fast_path(cached):
    texts = ["plain", "naïve “5 €” — ﬁ ½ ẞ", "東京 한국어 привет", "हिन्दी অর্থাৎ അവൻ ไทย", "🥰👍🏽❤️"]
    doubtful = Characters(cached.spec.doubtful_ranges)
    rows = ragged([*texts, "é\ua7d4", "é", "\U0010fffe"])
    assert rows.row_of(doubtful.indices(rows.values)).tolist() == [5, 7]


@pytest.fixture
def slow_characters(monkeypatch):
    """The length of each text that a codec is given."""
    lengths, encode = [], Codec._encode

    def counting(self, rendered):
        lengths.extend(len(item.text) for item in rendered)
        return encode(self, rendered)

    monkeypatch.setattr(Codec, "_encode", counting)
    return lengths


@pytest.mark.parametrize("rare", ["<s> 1 </s> <|endoftext|>", "\x01", "\x04", "\ua7d4's"])
def test_a_long_document_is_not_left_to_the_codec_for_one_rare_word(encoder, slow_characters, rare):
    half = "It is no more than a page of text. " * 400
    document = ragged([f"{half}{rare} {half}"])
    ids = encoder.by_backend(document)
    assert max(slow_characters, default=0) < 5000
    assert sum(slow_characters) < 5000 * len(ids)
    for arm in ("plain", "numerologic", "grouped"):
        assert ids[arm][0].tolist() == encoder.codecs[arm].encode_document(f"{half}{rare} {half}")


def test_no_built_in_format_leaves_ordinary_text_to_its_codec(encoder, slow_characters):
    encoder.by_backend(ragged(["It costs 1,234.5 = 7 or so.", "naïve “5 €”"]))
    assert not slow_characters


def test_the_word_cache_tokenises_a_word_once_and_can_forget_it(cached, monkeypatch):
    texts = ["So it's (naïve), don't you think?"]
    cached.by_backend(ragged(texts))
    cached._slow_bytes = 0
    assert_equals_codecs(cached, texts * 3)
    assert cached._slow_bytes == 0
    monkeypatch.setattr(word_cache, "_IDS_KEPT", 0)
    assert_equals_codecs(cached, texts)
    assert cached._slow_bytes > 0


def test_text_in_which_no_word_repeats_is_said_to_be_slow(cached, monkeypatch):
    monkeypatch.setattr("pipeline.tokenization.encoder._LARGE_CHUNK", 100)
    assert "few spaces" in cached.encode(ragged(["東京都" * 100])).fallback_cause
    assert cached.encode(ragged(["東京都 да " * 1000])).fallback_cause is None


def save_bpe(folder, merges):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokens = {token: id for id, token in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(tokens, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<e>").save_pretrained(folder)
    return str(folder)


def test_text_is_not_cut_where_a_token_may_span_the_cut(tmp_path):
    merges = [(">", "Ġ"), ("q", "~"), ("^", "z"), ("Ċ", "Z"), ("©", "Ġ"), ("}", "Ġ")]
    prepared = prepare(save_bpe(tmp_path, merges), ("plain", "numerologic", "braces"))
    encoder = Encoder(*Encoder.read(prepared))
    assert encoder.spec.backend == "word-cache"
    assert_equals_codecs(encoder, ["<b> 12 <b> q~ a^z.\nZ café ok"])


def test_a_tokenizer_with_tokens_of_several_words_is_never_cut(tmp_path):
    spec = EncoderSpec.read(prepare(save_bpe(tmp_path, [("q", "Ġ")]), ("plain",)))
    assert spec.backend == "tokenizers"
    assert spec.refusals == ["the tokenizer has tokens of several words"]


def test_a_tokenizer_that_needs_its_prefix_on_every_word_takes_no_markers(tmp_path):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(save_unigram(tmp_path / "unigram"))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]  # As in T5's.
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.save_pretrained(tmp_path / "t5")
    assert EncoderSpec.read(prepare(str(tmp_path / "t5"), ("plain",))).backend == "word-cache"
    with pytest.raises(UsageError, match="cannot carry the numerologic format"):
        prepare(str(tmp_path / "t5"), ("plain", "numerologic"))
