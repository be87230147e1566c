"""Hypothesis strategies for text that trips tokenizers and formats, and the real tokenizers."""

import copy
from functools import cache

import pytest
from hypothesis import strategies as st

from numerologic_core.formats import Plain
from numerologic_core.tokenization.codec import BREAK
from tests.support import SHARED, needs_shared

_ORDINARY = [
    *"0123456789..,  \n\t\r'-{}:$%½é東😀",
    "42",
    "3.14",
    "1000",
    ",234",
    "=",
    " the",
    "It",
    "'s",
    "'re",
    "up",
    "’",
    "(",
    " да",
    "  ",
]
_SPELT = [
    "<sn>",
    "<mn>",
    "<en>",
    "<ws>",
    "<2digitnumber>",
    "<longnumber>",
    "<s>",
    "</s>",
    "<unk>",
    "<|endoftext|>",
    "<|padding|>",
    "<|im_end|>",
]
_PRIVATE = [BREAK, BREAK[0], "\x01", "\x01\x02000", "\x04", "\x00", "▁", "e\u0301"]

ordinary_text = st.lists(st.sampled_from(_ORDINARY), max_size=25).map("".join)
awkward_text = st.lists(
    st.sampled_from(_ORDINARY) | st.sampled_from(_SPELT + _PRIVATE) | st.characters(codec="utf-8"),
    max_size=25,
).map("".join)

LLAMA = str(SHARED / "llama2-tokenizer")
TOKENIZERS = [
    "HuggingFaceTB/SmolLM2-135M",
    "openai-community/gpt2",
    "EleutherAI/pythia-160m",
    "sentencepiece",  # The `any_tokenizer` fixture turns this into the tiny one's path.
    pytest.param(LLAMA, marks=needs_shared, id="llama2"),
]


@cache
def _copy_for(name, markers):
    from numerologic_core.tokenization.tokenizer import load_tokenizer

    return load_tokenizer(name) if markers is None else copy.deepcopy(_copy_for(name, None))


def marked_tokenizer(name, format):
    """A tokenizer with a format's markers. It is slow to make, so tests share it unchanged."""
    from numerologic_core.tokenization.tokenizer import add_markers

    if type(format) is Plain:
        return _copy_for(name, None)
    tokenizer = _copy_for(name, tuple(format.markers))
    add_markers(tokenizer, format)
    return tokenizer
