import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from numerologic_core.formats import NUMBER, get_format
from numerologic_core.modeling.heldout import score_documents, summarise, token_bits, windows
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.vocabulary import grow_vocabulary
from numerologic_core.tokenization.tokenizer import add_markers, make_codec
from tests import support


@given(st.text("0123456789..  \na東🙂", max_size=80), st.integers(4, 20))
def test_windows_cover_the_text_and_cut_no_number(text, size):
    parts = list(windows(text, size))
    assert "".join(parts) == text and all(parts)
    assert [number for part in parts for number in NUMBER.findall(part)] == NUMBER.findall(text)
    assert all(len(part.encode()) <= size or NUMBER.fullmatch(part) for part in parts)


def test_windows_end_with_a_word():
    assert list(windows("one two three", 9)) == ["one two", " three"]


def test_bits_equal_the_models_own_loss(tiny_model):
    model, _, codec, _ = load_model(tiny_model)
    text = "the café rose by 12.5"
    ids = torch.tensor([[codec.eos_id, *codec.encode(text)]])
    bits = model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) / math.log(2)
    score, empty = scores = score_documents(model, codec, [text, ""])
    assert (score.number_bytes, score.other_bytes, empty.tokens, empty.document) == (5, 17, 0, 1)
    assert summarise(scores) == {"bits_per_byte": pytest.approx(bits / 22)}


@pytest.mark.parametrize("name", ["plain", "numerologic", "braces"])
def test_every_token_is_paid_for_when_a_window_outgrows_the_context(name, tmp_path):
    model, tokenizer, _, _ = load_model(support.save_model(tmp_path, "gpt2", context=64))
    add_markers(tokenizer, get_format(name))
    grow_vocabulary(model, len(tokenizer))
    model.lm_head.weight.zero_()  # Every token now costs the same.
    codec, cost = make_codec(tokenizer, get_format(name)), math.log2(len(tokenizer))
    text, done = "the 12 rose\n" * 200, []
    (score,) = score_documents(model, codec, [text], on_progress=done.append)
    assert len(done) == 2 and done[-1] == 2400
    assert score.tokens == len(codec.encode(text))
    assert score.number_bits + score.other_bits == pytest.approx(score.tokens * cost)
    assert score.number_bits == pytest.approx(200 * (3 if name == "plain" else 7) * cost)
    assert score.marker_bits == pytest.approx((600 if name == "numerologic" else 0) * cost)
    assert (score.number_bytes, score.other_bytes) == (600, 1800)


def test_later_passes_score_the_right_tokens_after_half_a_context(tiny_model):
    model, ids = load_model(tiny_model).model, list(range(100, 130))
    bits = token_bits(model, ids, 8)
    torch.testing.assert_close(bits[:8], token_bits(model, ids, 64)[:8], rtol=1e-5, atol=0)
    torch.testing.assert_close(bits[8:13], token_bits(model, ids[5:14], 64)[3:], rtol=1e-5, atol=0)
    assert len(bits) == 29
