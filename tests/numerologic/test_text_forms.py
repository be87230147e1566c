import re

import pytest
from hypothesis import given

import numerologic
from numerologic.formats import FORMATS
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
    once = numerologic.encode(text, format)
    assert numerologic.decode(once, format) == text
    assert numerologic.decode(numerologic.encode(once, format), format) == once


def test_an_unknown_format_is_refused_with_the_nearest():
    with pytest.raises(numerologic.UsageError, match="Did you mean 'braces'"):
        numerologic.encode("1", "brace")
