import re

import pytest
from hypothesis import given

import numerologic
from numerologic_core.formats import FORMATS, fingerprint
from tests.texts import awkward_text


@pytest.mark.parametrize(
    ("text", "braces"),
    [
        ("42", "{2:42}"),
        ("3.14", "{1.2:3.14}"),
        ("-12", "-{2:12}"),
        ("007", "{3:007}"),
        ("1,234", "{1:1},{3:234}"),
        (".5", ".{1:5}"),
        ("5.", "{1:5}."),
        ("1.2.3", "{1.1:1.2}.{1:3}"),
        ("H2O", "H{1:2}O"),
        ("123456789012", "{12:123456789012}"),
        ("٣ ½ ²", "٣ ½ ²"),
    ],
)
def test_numbers_are_written_by_the_papers_rule(text, braces):
    assert numerologic.encode(text, "braces") == braces
    assert numerologic.encode(text) == re.sub(r"{(.*?):(.*?)}", r"<sn>\1<mn>\2<en>", braces)
    assert numerologic.encode(text, "plain") == text


@pytest.mark.parametrize("format", FORMATS)
@given(text=awkward_text)
def test_invariant_1_lossless_text_form(format, text):
    fillers = format.endswith("whitespace")  # Their text form cannot tell a spelt marker.
    text = text.replace("<ws>", "<w>") if fillers else text
    once = numerologic.encode(text, format)
    assert numerologic.decode(once, format) == text
    assert fillers or numerologic.decode(numerologic.encode(once, format), format) == once


@pytest.mark.parametrize(
    ("format", "text", "written"),
    [
        ("prefix-only", "100", "<sn>3<mn>100"),
        ("count-token", "100 3.14", "<3digitnumber>100 <1digitnumber>3.<2digitnumber>14"),
        ("count-token", "1" * 21, "<longnumber>" + "1" * 21),
        ("whitespace", "100", "<ws><ws><ws>100<ws>"),
        ("grouped", "1,234,567.5", "<sn>7.1<mn>1,234,567.5<en>"),
        ("grouped", "1,2345", "<sn>1<mn>1<en>,<sn>4<mn>2345<en>"),
        ("reversed", "-120.05", "-50.021"),
        ("braces-operands", "1+22=23\n4=4", "{1:1}+{2:22}=23\n{1:4}=4"),
        ("braces-result", "1+22=23\n4=4", "1+22={2:23}\n4={1:4}"),
    ],
)
def test_each_variant_writes_what_its_name_says(format, text, written):
    assert numerologic.encode(text, format) == written


def test_random_fillers_vary_with_the_text_before_and_not_with_the_text_after():
    written = numerologic.encode("100 " * 200, "random-whitespace")
    assert {word.count("<ws>") for word in written.split()} == {4}
    assert len(set(written.split())) > 25  # Of the 35 ways to put four fillers in four gaps.
    assert written.startswith(numerologic.encode("100 " * 7, "random-whitespace"))


def test_formats_lists_each_with_an_example(cli):
    listed = cli("formats").out
    assert all(f"\n{name}: " in listed for name in FORMATS)
    assert "|5|678|" in listed and "{4:5678}" in listed


def test_an_unknown_format_is_refused_with_the_nearest():
    with pytest.raises(numerologic.UsageError, match="Did you mean 'braces'"):
        numerologic.encode("1", "brace")


def test_the_fingerprints_that_stored_folders_hold_never_change():
    assert {name: fingerprint(format)[:12] for name, format in FORMATS.items()} == {
        "plain": "a0f6cc2e85dd",
        "numerologic": "eaa9ba4a7a99",
        "braces": "ddf13992d42b",
        "prefix-only": "2ac163c42ceb",
        "count-token": "1fc07b4fc120",
        "grouped": "482a50bf0d5f",
        "whitespace": "3726da11c077",
        "random-whitespace": "c6ce8dc2a59d",
        "digits": "b437bda78b90",
        "triples": "11a872823002",
        "reversed": "87b20853457d",
        "braces-operands": "21ddbbf30e0c",
        "braces-result": "9c46587ed460",
    }
