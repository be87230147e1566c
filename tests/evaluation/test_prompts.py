import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.scoring.prompts import Notes, Prompts, number_across
from numerologic_core.formats import get_format
from numerologic_core.modeling.reading import answer_text
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec
from tests import support


def prompts_for(folder, format, window=512):
    tokenizer = load_tokenizer(str(folder))
    add_markers(tokenizer, get_format(format))
    return Prompts(make_codec(tokenizer, get_format(format)), tokenizer, window)


def halves(prompts, span):
    ids = span.ids.tolist()
    return tuple(map(prompts.codec.text_form, (ids[: -span.scored], ids[-span.scored :])))


@pytest.mark.parametrize(
    ("context", "continuation", "start"),
    [
        ("in 19", "84", 3),
        ("pi is 3", ".14", 6),
        ("pi is 3.", "14", 6),
        ("v1.2.3", "4", 5),
        ("v1.2", ".3", None),
        ("v1.2.", "3", None),
        ("it is 3", ". Then", None),
        ("it is ", "3", None),
        ("end.", "5", None),
        ("", "5", None),
    ],
)
def test_number_across(context, continuation, start):
    assert number_across(context, continuation) == start


@pytest.mark.parametrize(
    ("format", "scored"),
    [
        ("plain", [" 1984", " 19 days"]),
        ("numerologic", [" <sn>4<mn>1984<en>", " <sn>2<mn>19<en> days"]),
        ("braces", [" {4:1984}", " {2:19} days"]),
    ],
)
def test_a_number_across_the_boundary_is_scored_whole_in_every_choice(tiny_model, format, scored):
    prompts = prompts_for(tiny_model, format)
    found = prompts.choices("the year 19", ["84", " days"])
    assert [halves(prompts, span) for (span,), _ in found] == [("the year", s) for s in scored]
    assert all(notes == Notes(boundary_numbers=True) for _, notes in found)


@pytest.fixture(scope="module", params=["plain", "numerologic", "braces"])
def merging(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    support.save_tokenizer(folder, split_digits=False)
    return prompts_for(folder, request.param)


TEXT = st.lists(st.sampled_from(["1", "20", ".", " ", "th", "e", "\n", "<sn>"]), max_size=6).map(
    "".join
)


@given(TEXT, TEXT.filter(bool))
def test_invariant_3_the_ids_are_those_of_the_whole_text(merging, context, continuation):
    (((span,), _),) = merging.choices(context, [continuation])
    ids = span.ids.tolist()
    if ids[0] == merging.codec.eos_id:
        del ids[0]
    assert ids == merging.codec.encode(context + continuation)
    assert 0 < span.scored < len(span.ids)
    assert merging.codec.decode(ids[-span.scored :]).endswith(continuation)


def test_a_cut_never_leaves_half_a_rewritten_number(tiny_model):
    context = "12345 and 3.25 rose by 678 miles"
    prompts = prompts_for(tiny_model, "numerologic")
    whole = prompts.codec.encode(context + " A")
    plain = prompts.plain.encode(context + " A")
    for prompts.window in range(4, len(whole) + 1):
        (((span,), notes),) = prompts.choices(context, [" A"])
        ids = span.ids.tolist()
        assert ids == whole[-len(ids) :]
        assert len(span.inputs) <= prompts.window
        assert (context + " A").endswith(prompts.codec.decode(ids))
        cut = len(whole) - 1 > prompts.window
        assert notes == Notes(cut, cut and len(plain) - 1 <= prompts.window)

        ids, notes = prompts.for_generation(context, 2)
        assert 0 < len(ids) <= prompts.window - 2
        assert context.endswith(prompts.codec.decode(ids))


def test_a_continuation_longer_than_the_window_is_scored_in_full(tiny_model):
    prompts = prompts_for(tiny_model, "numerologic", window=8)
    continuation = " 1234567890123 and 55 and 6.5 people"
    ((spans, notes),) = prompts.choices("the price", [continuation])
    scored = [token for span in spans for token in span.ids[-span.scored :].tolist()]
    assert prompts.codec.decode(scored) == continuation
    assert all(span.scored <= len(span.inputs) <= 8 for span in spans)
    assert notes.truncated_prompts


def test_an_empty_continuation_costs_nothing(tiny_model):
    assert prompts_for(tiny_model, "plain").choices("the price", [""]) == [([], Notes())]


@support.needs_shared
def test_llama_2_gets_one_bos_and_no_stray_spaces():
    prompts = prompts_for(support.SHARED / "llama2-tokenizer", "numerologic")
    for context, given_text in (("It is", "<s> It is"), ("", "<s>")):
        (((span,), _),) = prompts.choices(context, [" 42 m"])
        assert span.ids.tolist() == [1, *prompts.codec.encode(context + " 42 m")]
        assert halves(prompts, span)[0] == given_text
        assert halves(prompts, span)[1].strip() == "<sn>2<mn>42<en> m"


@support.needs_shared
@pytest.mark.parametrize("format", ["plain", "numerologic", "braces"])
def test_llama_2s_answers_lose_their_opening_space_as_in_lm_eval(format):
    prompts = prompts_for(support.SHARED / "llama2-tokenizer", format)
    start = len(prompts.codec.encode("It is"))
    assert answer_text(prompts.codec, prompts.codec.encode("It is 42 m")[start:]) == "42 m"
