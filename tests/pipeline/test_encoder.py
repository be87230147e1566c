import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers

from numerologic_core.formats import FORMATS, NUMBER
from pipeline.sources.ragged import Ragged
from pipeline.tokenization import backends, scan
from pipeline.tokenization.encoder import Encoder
from pipeline.tokenization.prepared import prepare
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


@pytest.mark.parametrize("fault", ["wrong ids", "an exception"])
def test_a_back_end_that_fails_on_a_chunk_is_overruled(make, monkeypatch, capsys, fault):
    expected = checksums(out := make())
    shutil.rmtree(out)

    def broken(*files):
        def encode(texts, parallel):
            ids = backends._gigatoken_alone(files[0])(texts, parallel=parallel)
            return Ragged(ids.values + 1, ids.offsets) if fault == "wrong ids" else 1 / 0

        return encode

    monkeypatch.setitem(backends.BACKENDS, "gigatoken", broken)
    monkeypatch.setitem(backends.BACKENDS, "fastokens", broken)
    assert checksums(make()) == expected
    assert "fell back to `tokenizers`" in capsys.readouterr().err
