"""`control-for-X`: plain numbers and fillers, in as many ids as the format X takes."""

import re
from functools import cache

import pytest
from hypothesis import given, settings

from numerologic_core import formats
from numerologic_core.errors import UsageError
from numerologic_core.formats import Format, Marker, fingerprint, format_name, get_format
from numerologic_core.formats.control import Control
from numerologic_core.tokenization.tokenizer import make_codec
from tests import support
from tests.texts import awkward_text, marked_tokenizer

GPT2 = "openai-community/gpt2"
TEXTS = [
    "He paid ($1,234,567.50), or \"42\"; in the '90s, 7's were 3x4=12.\n\n5 H2O\n    6+7 = 13",
    "東京2020年1月 {2:42} <ws>1<ws> 1.2.3",
    *support.documents(10),
]


class Scientific(Format):
    """Writes round numbers in fewer characters than plain, and the others in more."""

    def write(self, number):
        digits = number.rstrip("0")
        return [f"{digits}e{len(number) - len(digits)}"]

    def decode(self, text):
        return re.sub("e([0-9]+)", lambda match: "0" * int(match[1]), text)


class Tally(Format):
    markers = (Marker("<digit>", "1"),)

    def write(self, number):
        return [*self.markers * len(number), number]

    def decode(self, text):
        return text.replace("<digit>", "")


class Signed(Tally):
    """Takes a minus sign for a part of its number."""

    def spans(self, text):
        for index, part in enumerate(re.split("(-?[0-9]+)", text)):
            yield (self.write(part), True) if index % 2 else ([part], False)


class Shouting(Tally):
    name = "shouting"

    def spans(self, text):
        return super().spans(text.upper())


def codec_of(name, format):
    return make_codec(marked_tokenizer(name, format), format)


def pair(tokenizer, format):
    """Return the codecs of a format and of its control."""
    format.name = getattr(format, "name", "mine")
    return codec_of(tokenizer, format), codec_of(tokenizer, Control(format))


@pytest.fixture(scope="module")
def pairs(any_tokenizer):
    names = ("count-token", "braces", "grouped")
    return [pair(any_tokenizer, get_format(name)) for name in names]


@cache
def built_in(tokenizer, name):
    return pair(tokenizer, get_format(name))


def assert_matched(codec, control, texts):
    ids = control.encode_batch(texts)
    assert list(map(len, ids)) == list(map(len, codec.encode_batch(texts)))
    assert list(map(control.decode, ids)) == list(map(codec.decode, codec.encode_batch(texts)))


@settings(max_examples=30)
@given(text=awkward_text)
def test_invariants_1_and_2_hold_with_as_many_ids_as_the_format(pairs, text):
    for codec, control in pairs:
        assert_matched(codec, control, [text])
        ids, filler = control.encode(text), control.marker_ids["<ws>"]
        assert control.reserved_ids.intersection(ids) <= {filler}
        assert control.encode_labelled(text)[0] == ids


def test_invariant_3_a_prompt_has_the_ids_that_it_has_in_a_document(pairs):
    for codec, control in pairs:
        assert_matched(codec, control, TEXTS)
        for text in TEXTS[:3]:
            whole = control.encode(text)
            for gap in re.finditer(r"(?<=\S) ", text):
                prompt = control.encode(text[: gap.start()])
                assert whole[: len(prompt)] == prompt


@pytest.mark.parametrize(("prompt", "target"), [("12+35=", "47"), ("(1 - 9)=", "-8"), ("a", " 1")])
def test_a_cut_after_a_prompt_keeps_its_ids_and_the_count(pairs, prompt, target):
    for codec, control in pairs:
        head, whole = control.encode(prompt), control.encode_cut(prompt, target)
        assert whole[: len(head)] == head
        assert len(whole) == len(codec.encode_cut(prompt, target))
        assert control.decode(whole) == prompt + target


@pytest.mark.parametrize(
    ("tokenizer", "name"),
    [(GPT2, "digits"), ("characters", "braces"), (GPT2, "braces-result")],
)
@given(text=awkward_text)
def test_formats_that_cut_or_are_one_sided_and_a_tokenizer_of_characters(tokenizer, name, text):
    assert_matched(*built_in(tokenizer, name), [text, TEXTS[0]])


def test_for_whole_numbers_the_control_for_numerologic_is_whitespace():
    text, whitespace = "a 42, (1234567) b", codec_of(GPT2, get_format("whitespace"))
    assert built_in(GPT2, "numerologic")[1].encode(text) == whitespace.encode(text)


def test_the_fillers_before_a_number_say_nothing_of_it():
    _, control = pair("characters", Tally())
    assert control.text_form(control.encode("5 or 123")) == "<ws>5 or <ws>123<ws><ws>"
    _, control = built_in(GPT2, "digits")
    assert control.text_form(control.encode("in 2000")) == "in 2000<ws><ws><ws>"


def test_later_numbers_make_up_for_one_that_the_format_shortens():
    codec, control = pair("characters", Scientific())
    assert_matched(codec, control, ["100000 and 12 or 34"])
    assert control.text_form(control.encode("100000 and 12 or 34")) == "100000 and 12 or 34<ws>"
    assert len(control.encode("100000")) - len(codec.encode("100000")) == 3


def test_a_format_with_its_own_idea_of_a_number(tiny_model):
    assert_matched(*pair(str(tiny_model), Signed()), ["-1-2--3 - 4.5-", *TEXTS])
    with pytest.raises(UsageError, match="also rewrites the text between numbers"):
        Control(Shouting()).encode("a 1")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("control-for-plain", "plain adds no tokens"),
        ("control-for-digits", "digits takes no more tokens than plain"),
        ("control-for-reversed", "reversed takes no more tokens than plain"),
        ("control-for-whitespace", "already a control"),
        ("control-for-control-for-braces", "already a control"),
        ("control-for-brace", "Did you mean.*braces"),
    ],
)
def test_a_control_with_nothing_to_fill_is_refused(name, cause):
    with pytest.raises(UsageError, match=cause):
        codec_of("characters", get_format(name))


def test_a_control_follows_the_code_of_its_format():
    with pytest.raises(UsageError, match=r"the control for the number format 'tally'.*own.format"):
        formats.stored_format("control-for-tally", None, "folder")
    name = formats.control_name(format_name(Tally()))
    stored = fingerprint(get_format(name))
    assert formats.is_unpackaged(name)
    assert not formats.is_unpackaged("control-for-braces")
    assert format_name(formats.stored_format(name, stored, "folder")) == name

    edited = Tally()
    edited.markers = (Marker("<digit>", "2"),)  # The control's own pieces stay as they were.
    format_name(edited)
    with pytest.raises(UsageError, match="The format tally has been edited"):
        formats.stored_format(name, stored, "folder")
    edited.name = name
    with pytest.raises(UsageError, match="cannot be called control-for-tally"):
        format_name(edited)


def test_names_and_locations(tmp_path, monkeypatch, cli):
    names = ("whitespace", "random-whitespace", "control-for-unheard-of", "braces")
    assert list(map(formats.controlled_format, names)) == [*["numerologic"] * 2, "unheard-of", None]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text(f"from {__name__} import Tally")
    options = ("--format", "control-for-tally", "--own-format", "a.py:Tally")
    assert cli("encode", *options, "a 12").out == "a <ws>12<ws>\n"
    assert formats.given_locations()["tally"] == f"{tmp_path}/a.py:Tally"
    format_name(Tally())
    assert formats.given_locations()["tally"] is None
