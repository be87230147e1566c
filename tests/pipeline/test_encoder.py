import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers

from numerologic_core.formats import FORMATS, NUMBER
from pipeline.sources.ragged import Ragged
from pipeline.tokenization import backends, scan
from pipeline.tokenization.encoder import Encoder, EncoderSpec
from pipeline.tokenization.prepared import prepare
from pipeline.tokenization.unicode import DoubtfulCharacters
from tests.pipeline.reading import checksums
from tests.support import save_tokenizer
from tests.texts import awkward_text, ordinary_text

batches = st.lists((ordinary_text | awkward_text).filter(bool), min_size=1, max_size=8)


def ragged(texts):
    return Ragged.of_bytes([text.encode() for text in texts])


def assert_equals_codecs(encoder, texts):
    for arm, ids in encoder.by_backend(ragged(texts)).items():
        expected = [encoder.codecs[arm].encode_document(text) for text in texts]
        assert [ids[row].tolist() for row in range(len(ids))] == expected


@pytest.fixture(scope="module")
def encoder(any_tokenizer):
    return Encoder(*Encoder.read(prepare(any_tokenizer, tuple(FORMATS))))


@given(texts=batches)
def test_invariant_3_one_codec_whichever_back_end(encoder, texts):
    assert encoder.spec.backend == "gigatoken"
    assert_equals_codecs(encoder, texts)


def test_a_number_of_100_000_digits(encoder):
    assert_equals_codecs(encoder, ["pi is 3." + "1415926535" * 10_000 + " or so"])


@pytest.fixture(scope="module")
def fastokens(tiny_model):
    spec, *rest = Encoder.read(prepare(str(tiny_model), tuple(FORMATS)))
    return Encoder(spec.model_copy(update={"backend": "fastokens"}), *rest)


@given(texts=batches)
def test_invariant_3_one_codec_with_fastokens(fastokens, texts):
    assert_equals_codecs(fastokens, texts)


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
    def broken(*files):
        working = backends._fastokens(files[0])

        def encode(texts, parallel):
            if fault:
                raise fault
            ids = working(texts, parallel=parallel)
            return Ragged(np.roll(ids.values, 1), ids.offsets)

        return encode

    for name in backends.BACKENDS:
        monkeypatch.setitem(backends.BACKENDS, name, broken)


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


def test_an_error_outside_the_back_end_is_not_taken_for_a_disagreement(fastokens, monkeypatch):
    def fail(*_):
        raise ValueError("our own mistake")

    monkeypatch.setattr(Encoder, "_frame", fail)
    with pytest.raises(ValueError, match="our own mistake"):
        fastokens.encode(ragged(["It costs 42."]))


def test_a_letter_of_unicode_17_before_a_contraction(encoder):
    assert_equals_codecs(encoder, ["old", "the \ua7d4's 12 \U00011de0's", "\ua7d4's"])


def test_ordinary_text_in_any_script_stays_on_the_fast_path(fastokens):
    texts = ["plain", "naïve “5 €” — ﬁ ½ ẞ", "東京 한국어 привет", "हिन्दी অর্থাৎ അവൻ ไทย", "🥰👍🏽❤️"]
    doubtful = DoubtfulCharacters(fastokens.spec.doubtful_ranges)
    assert doubtful.rows(ragged([*texts, "é\ua7d4", "é", "\U0010fffe"])).tolist() == [5, 7]
