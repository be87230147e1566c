from types import SimpleNamespace

import pytest
from hypothesis import given
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from numerologic_core.errors import UsageError
from numerologic_core.formats import FORMATS, NUMBER, Cut, Marker, Plain, get_format
from numerologic_core.tokenization.codec import Codec
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec
from tests.support import save_sentencepiece_tokenizer, save_tokenizer
from tests.texts import awkward_text, marked_tokenizer, ordinary_text


@pytest.fixture(scope="module")
def arms(any_tokenizer):
    found = {}
    for name, format in FORMATS.items():
        tokenizer = marked_tokenizer(any_tokenizer, format)
        found[name] = SimpleNamespace(tokenizer=tokenizer, codec=make_codec(tokenizer, format))
    return found


def pieces(arm, text):
    return [piece for run, _ in arm.codec.format.spans(text) for piece in run]


@given(text=awkward_text)
def test_invariant_1_lossless_ids(arms, text):
    tokenizer = arms["plain"].tokenizer
    own = tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    if tokenizer.backend_tokenizer.decode(own, skip_special_tokens=False) == text:
        for arm in arms.values():
            assert arm.codec.decode(arm.codec.encode_document(text)) == text


@given(text=awkward_text)
def test_invariant_2_text_stays_text(arms, text):
    for arm in arms.values():
        ids = arm.codec.encode(text)
        assert not set(ids) & set(arm.tokenizer.all_special_ids)
        assert max(ids, default=0) < len(arm.tokenizer)
        markers = arm.codec.marker_ids
        written = [markers[p.text] for p in pieces(arm, text) if isinstance(p, Marker)]
        assert [id for id in ids if id in markers.values()] == written
    ids, markers = arms["numerologic"].codec.encode(text), arms["numerologic"].codec.marker_ids
    assert sum(id in markers.values() for id in ids) == 3 * len(NUMBER.findall(text))


@given(text=ordinary_text)
def test_invariant_3_one_codec_equals_autotokenizer(arms, text):
    for arm in arms.values():
        assert arm.codec.encode_labelled(text)[0] == arm.codec.encode(text)
        if Cut() not in pieces(arm, text):
            expected = arm.tokenizer(arm.codec.format.encode(text))["input_ids"]
            assert arm.codec.encode_document(text) == [*expected, arm.tokenizer.eos_token_id]


@given(text=ordinary_text)
def test_the_controls_add_as_many_ids_as_numerologic(arms, text):
    text += " 123456789012.5 2024"
    names = ("numerologic", "whitespace", "random-whitespace")
    assert len({len(arms[name].codec.encode(text)) for name in names}) == 1


@given(prompt=ordinary_text, target=ordinary_text)
def test_a_cut_after_a_prompt_keeps_its_ids_and_the_whole_text(arms, prompt, target):
    for codec in (arm.codec for arm in arms.values()):
        head, whole = codec.encode(f"a{prompt}="), codec.encode_cut(f"a{prompt}=", target)
        assert whole[: len(head)] == head
        assert codec.decode(whole) == f"a{prompt}={target}"


def test_the_tiny_sentencepiece_tokenizer_is_the_same_each_time(sentencepiece_model, tmp_path):
    save_sentencepiece_tokenizer(tmp_path)
    first, second = (folder / "tokenizer.json" for folder in (sentencepiece_model, tmp_path))
    assert first.read_bytes() == second.read_bytes()


def test_a_sentencepiece_tokenizer_has_llama_2s_traps(sentencepiece_tokenizer):
    tokenizer = load_tokenizer(sentencepiece_tokenizer)
    assert type(tokenizer).__name__ == "LlamaTokenizer"
    tokens = tokenizer.convert_ids_to_tokens(tokenizer.encode("42\n"))
    assert tokens == ["<s>", "▁", "4", "2", "<0x0A>"]
    # The shipped file, unlike what `AutoTokenizer` makes of it, puts a space after a marker.
    shipped = Tokenizer.from_file(f"{sentencepiece_tokenizer}/tokenizer.json")
    shipped.add_tokens([AddedToken("<sn>", normalized=False)])
    assert shipped.encode("<sn>2").tokens == ["<s>", "<sn>", "▁", "2"]


def test_42_costs_four_more_tokens_with_the_papers_kind_of_tokenizer(sentencepiece_tokenizer):
    tokenizer = load_tokenizer(sentencepiece_tokenizer)
    plain = make_codec(tokenizer, get_format("plain")).encode("a 42 b")
    add_markers(tokenizer, format := get_format("numerologic"))
    ids = make_codec(tokenizer, format).encode("a 42 b")
    assert tokenizer.convert_ids_to_tokens(ids) == [
        "▁a",
        "▁",
        "<sn>",
        "2",
        "<mn>",
        "4",
        "2",
        "<en>",
        "▁b",
    ]
    assert len(ids) - len(plain) == 4


@pytest.mark.parametrize(
    ("name", "tokens"),
    [("digits", "x 1 2 3 4 5 0 0 . 1 2 3 4"), ("triples", "x 1 234 500 . 123 4")],
)
def test_a_cut_forces_a_boundary_and_prints_as_nothing(name, tokens):
    tokenizer, text = load_tokenizer("openai-community/gpt2"), "x1234500.1234"
    codec = make_codec(tokenizer, get_format(name))
    assert tokenizer.convert_ids_to_tokens(codec.encode(text)) == tokens.split()
    assert codec.format.encode(text) == codec.decode(codec.encode(text)) == text


def test_a_spelt_filler_stays_in_the_text(arms):
    codec, text = arms["whitespace"].codec, "a <ws>1<ws> \U000f0000<ws> b"
    assert codec.decode(codec.encode(text)) == codec.text_form(arms["plain"].codec.encode(text))


def test_a_special_token_that_the_vocabulary_itself_can_reach_is_spelt_out():
    vocabulary = {"E": 0, "N": 1, "D": 2, "EN": 3, "END": 4}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("E", "N"), ("EN", "D")]))
    assert Codec(tokenizer.to_str(), Plain(), bos_id=None, eos_id=4).encode("END") == [0, 1, 2]


def test_a_tokenizer_that_adds_spaces_after_markers_is_refused(tmp_path):
    tokenizer = save_tokenizer(tmp_path)
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    add_markers(tokenizer, format := get_format("numerologic"))
    with pytest.raises(UsageError, match="cannot carry the numerologic format"):
        make_codec(tokenizer, format)
