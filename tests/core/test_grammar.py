"""A grammar admits all that its format writes and nothing else, over symbols and over tokens."""

import math
import random
import re
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

import numerologic
from numerologic import UsageError
from numerologic_core.formats import FORMATS, fingerprint, get_format
from numerologic_core.formats.base import symbols
from numerologic_core.formats.grammar import OTHER
from numerologic_core.modeling.constrained import WellFormedNumbers
from numerologic_core.modeling.grammar import (
    TokenGrammar,
    allowed_tokens,
    has_grammar,
    normalized_logprobs,
)
from numerologic_core.tokenization.tokenizer import add_markers, make_codec
from tests import texts
from tests.support import ROOT, needs_shared

CONTROLS = ["control-for-numerologic", "control-for-prefix-only", "control-for-count-token"]
WITHOUT = ["plain", "digits", "triples", "reversed"]
WITH = [*(name for name in FORMATS if name not in WITHOUT), *CONTROLS]
EXAMPLE = "".join(
    re.findall(
        r"```python\n((?:# magnitude.py|class CheckedMagnitude).*?)(?:^assert|```)",
        (ROOT / "docs" / "own-format.md").read_text(),
        re.S | re.M,
    )
)


def example(old="", new="", name="CheckedMagnitude"):
    """The docs' format with a grammar, with some of its text replaced."""
    assert old in EXAMPLE
    exec(EXAMPLE.replace(old, new), names := {"__name__": "__main__"})
    format = names[name]()
    format.name = "mine"
    return format


def format_of(name):
    return example() if name == "mine" else get_format(name)


def codec_of(tokenizer, format):
    add_markers(tokenizer, format)
    return make_codec(tokenizer, format)


def tiny_tokenizer(name="braces"):
    """It joins digits, and joins delimiters to digits and to other text."""
    merges = [("1", "2"), ("}", "."), ("2", ":"), ("a", "{"), (".", "{"), ("1", "}")]
    if name in CONTROLS:
        del merges[2:]  # Or their fillers would depend on the text after a number.
    tokens = [*"0123456789.,{:}a=\n Payfor(th)HOx", *map("".join, merges)]
    vocabulary = {token: id for id, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")


def is_written(format, text):
    """Say whether a format writes this text form for some source."""
    source = format.decode(text)
    if format.name != "random-whitespace":
        return format.encode(source) == text
    stretches = re.findall(
        r"(?:<ws>)*[0-9](?:[0-9]|<ws>)*(?:\.(?:<ws>)*[0-9](?:[0-9]|<ws>)*)?", text
    )
    fillers = [format.encode(format.decode(each)).count("<ws>") for each in stretches]
    return fillers == [s.count("<ws>") for s in stretches] and sum(fillers) == text.count("<ws>")


def sources(characters, longest):
    return [
        "".join(each) for size in range(longest + 1) for each in product(characters, repeat=size)
    ]


@pytest.mark.parametrize("name", [*WITH, "mine"])
def test_on_a_tiny_vocabulary_every_text_is_allowed_and_all_together_have_at_most_1(name):
    codec = codec_of(tiny_tokenizer(name), format_of(name))
    size, total, raw_total = codec.vocabulary_size, 0.0, 0.0
    logits = torch.randn(size, size, generator=torch.Generator().manual_seed(0))
    logits[:, codec.eos_id] += 4  # Short texts then hold most of the probability.
    for source in sources("12.{=", 4):
        ids = [codec.eos_id, *codec.encode(source), codec.eos_id]
        chosen = (range(len(ids) - 1), ids[1:])
        raw = logits[ids[:-1]].log_softmax(-1)[chosen]
        normalized = normalized_logprobs(logits[ids[:-1]], allowed_tokens(codec, ids, size))[chosen]
        assert (normalized >= raw - 1e-6).all()
        total += math.exp(normalized.sum())
        raw_total += math.exp(raw.sum())
    assert 0.1 < raw_total < total <= 1


@pytest.mark.parametrize("name", [*WITH, "mine"])
def test_on_a_tiny_vocabulary_every_allowed_row_spells_a_text_of_the_format(name):
    codec = codec_of(tiny_tokenizer(name), format_of(name))
    format, numbers = codec.format, 0
    grammar = TokenGrammar(codec, format.text_grammar())
    spelt = {"1", "12", ".", "0" if name == "mine" else "="}
    if "braces" in name:
        spelt |= {"{", ":", "2:", "1}", "}."}
    tokens = [id for id, text in enumerate(codec.spellings()) if text in spelt]
    tokens += list(codec.marker_ids.values())[:3]
    rows = [[]]
    for _ in range(5 if "braces" in name else 7):
        longer = []
        for row in rows:
            allowed = grammar.masks([grammar.state(row)], codec.vocabulary_size, "cpu")[0].tolist()
            if allowed[codec.eos_id]:
                text = codec.text_form(row)
                assert is_written(format, text), text
                numbers += "1" in text
            longer += [[*row, token] for token in tokens if allowed[token]]
        rows = longer
    assert numbers


@pytest.mark.parametrize("name", [*WITH, "mine"])
def test_long_random_walks_never_get_stuck_and_write_only_text_of_the_format(name):
    format, rng, numbers = format_of(name), random.Random(0), 0
    grammar = format.for_generation().text_grammar()
    choices = [*sorted(grammar.characters - set("25789")), *sorted(grammar.markers)[:12], OTHER]
    for _ in range(40):
        state, text = grammar.start, ""
        for _ in range(60):
            allowed = {each: after for each in choices if (after := grammar.after(state, each))}
            # Few digits where something else may come, or most numbers would never end.
            weights = [0.1 if each.isdigit() else 1 for each in allowed]
            (symbol,) = rng.choices(list(allowed), weights)
            state, text = allowed[symbol], text + symbol
            if grammar.after(state, OTHER):
                assert is_written(format, text), text
                numbers += bool(re.search("[0-9]", text))
    assert numbers > 20


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("numerologic", "a 7"),
        ("numerologic", "<sn>01<mn>7<en>"),
        ("numerologic", "<sn>1<mn>7"),
        ("numerologic", "<sn>1<mn>7<en><sn>1<mn>7<en>"),
        ("numerologic", "<sn>1<mn>1<en>.<sn>1<mn>2<en>"),
        ("braces", "{1:1}.{1:2}"),
        ("prefix-only", "<sn>1<mn>1.<sn>1<mn>2"),
        ("count-token", "<longnumber>" + "7" * 20),
        ("grouped", "<sn>1<mn>1<en>,<sn>3<mn>234<en>"),
        ("grouped", "<sn>4<mn>1,234<en>,<sn>6<mn>234,567<en>"),
        ("grouped", "<sn>7<mn>1,234567<en>"),
        ("whitespace", "<ws><ws><ws>1.2<ws>"),
        ("braces-result", "1={1:1} 2"),
    ],
)
def test_what_write_cannot_produce_is_forbidden(name, text):
    assert not get_format(name).text_grammar().admits(re.findall("<[a-z]+>|.", text))


def test_grouped_admits_every_way_to_put_commas_between_digits():
    format = get_format("grouped")
    grammar = format.text_grammar()
    for parts in product(["1,", "123,", "1234,", "123456,", "123.", "1.", ","], repeat=4):
        spans = format.spans("".join(parts))
        assert grammar.admits(symbols([piece for pieces, _ in spans for piece in pieces])), parts


@pytest.mark.parametrize(
    ("tokenizer", "name"),
    [
        ("HuggingFaceTB/SmolLM2-135M", "numerologic"),
        ("HuggingFaceTB/SmolLM2-135M", "whitespace"),
        ("openai-community/gpt2", "braces"),
        ("openai-community/gpt2", "whitespace"),
        ("openai-community/gpt2", "grouped"),
        ("EleutherAI/pythia-160m", "control-for-prefix-only"),
        pytest.param(texts.LLAMA, "numerologic", marks=needs_shared, id="llama2"),
        *(("sentencepiece", name) for name in [*WITH, "mine"]),
    ],
)
def test_real_tokenizers_ids_are_allowed_and_cost_no_more(tokenizer, name, sentencepiece_model):
    folder = str(sentencepiece_model) if tokenizer == "sentencepiece" else tokenizer
    format = format_of(name)
    codec = make_codec(texts.marked_tokenizer(folder, format), format)
    size = codec.vocabulary_size + 3
    logits = torch.randn(size, generator=torch.Generator().manual_seed(0))
    assert has_grammar(codec)

    def allowed_for(text):
        ids = [codec.eos_id, *codec.encode(text), codec.eos_id]
        allowed = allowed_tokens(codec, ids, size)
        assert allowed[range(len(allowed)), ids[1:]].all()
        return ids, allowed

    settings(max_examples=20)(given(texts.awkward_text)(lambda text: allowed_for(text) and None))()
    allowed_for(f"{'9' * 101}.{'10' * 6} ({{1,234,567.5}}),2 = 1.2.3")
    ids, allowed = allowed_for("=3.14")
    normalized = normalized_logprobs(logits.expand(len(allowed), -1), allowed)
    assert (normalized[range(len(allowed)), ids[1:]] >= logits.log_softmax(0)[ids[1:]] - 1e-5).all()


@pytest.mark.parametrize("name", [*WITHOUT, "control-for-grouped", "control-for-braces"])
def test_without_a_grammar_everything_is_allowed(name):
    codec = codec_of(tiny_tokenizer(), get_format(name))
    assert not has_grammar(codec)
    allowed = allowed_tokens(codec, [0, 1, 2], 50)
    assert allowed.shape == (2, 50) and allowed.all()


def test_a_tokenizer_that_makes_digits_of_other_characters_has_no_grammar():
    tokenizer = tiny_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.NFKC()
    assert not has_grammar(codec_of(tokenizer, get_format("numerologic")))


@pytest.mark.parametrize(
    ("name", "digits"), [("numerologic", 100), ("braces-operands", 100), ("count-token", 21)]
)
def test_generation_forbids_the_counts_that_only_scoring_needs(name, digits):
    codec = codec_of(tiny_tokenizer(), get_format(name))
    constraint, scores = WellFormedNumbers(codec), torch.zeros(1, codec.vocabulary_size)

    def is_generated(number):
        ids = [codec.eos_id, *codec.encode(number)]
        steps = (constraint(torch.tensor([ids[:n]]), scores)[0, ids[n]] for n in range(1, len(ids)))
        return all(score == 0 for score in steps)

    assert is_generated("7" * (digits - 1)) and not is_generated("7" * digits)


def test_a_users_grammar_constrains_generation_and_keeps_the_fingerprint():
    assert fingerprint(example()) == fingerprint(example(name="Magnitude"))
    codec = codec_of(tiny_tokenizer(), example())
    scores = torch.zeros(1, codec.vocabulary_size)
    kept = WellFormedNumbers(codec)(torch.tensor([codec.encode("7")[:2]]), scores)
    assert kept[0].isfinite().nonzero().tolist() == [[codec.marker_ids["<times>"]]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("int(power) + 1", "int(power) + 2", "writes '0' as '<pow>0<times>0', which its grammar"),
        ('"point" | "decimals"', '"point"', "writes '3.14' as .*, which its grammar forbids"),
        ('return "power", ""', 'return ["power", ""]', "unhashable"),
    ],
)
def test_a_grammar_that_forbids_its_own_format_is_refused_by_name(old, new, message):
    with pytest.raises(UsageError, match=f"CheckedMagnitude.*{message}"):
        numerologic.encode("1", example(old, new))


def test_a_grammar_that_fails_beyond_the_samples_stops_the_scoring():
    format = example('"<times>" and power:', '"<times>" and power and int(power) < 50:')
    assert numerologic.encode("1", format) == "<pow>0<times>1"
    codec = codec_of(tiny_tokenizer(), format)
    with pytest.raises(UsageError, match="format mine forbids '<times>' after 'a<pow>59'"):
        allowed_tokens(codec, codec.encode("a" + "7" * 60), codec.vocabulary_size)


def test_a_grammar_with_a_dead_end_stops_the_generation():
    dead_end = 'case None if symbol == "<times>":\n                return "lost"\n            '
    codec = codec_of(tiny_tokenizer(), example("case None if", dead_end + "case None if"))
    ids, scores = torch.tensor([[codec.marker_ids["<times>"]]]), torch.zeros(1, 60)
    with pytest.raises(UsageError, match=r"format mine .* neither go on nor end: \['lost'\]"):
        WellFormedNumbers(codec)(ids, scores)
