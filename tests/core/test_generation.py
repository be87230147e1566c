import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from numerologic_core.formats import FORMATS, get_format
from numerologic_core.modeling.constrained import WellFormedNumbers
from numerologic_core.modeling.devices import choose_placement
from numerologic_core.modeling.generation import Model
from numerologic_core.modeling.loading import load_model
from numerologic_core.modeling.reading import ordinary_text, readable_pieces, written_pieces
from numerologic_core.modeling.vocabulary import grow_vocabulary
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec
from tests import support

COUNTED = ["numerologic", "braces"]


def codec_of(tokenizer, name):
    add_markers(tokenizer, get_format(name))
    return make_codec(tokenizer, get_format(name))


@pytest.fixture(scope="module", params=COUNTED)
def model(request, tmp_path_factory):
    """A random model with multi-digit tokens and a padded table, which loves numbers."""
    folder = support.save_model(tmp_path_factory.mktemp("model"), padding=8, split_digits=False)
    loaded = load_model(folder)
    loaded.tokenizer.add_tokens(["2:4", "7}.", "123", "1.5"])
    codec = codec_of(loaded.tokenizer, request.param)
    grow_vocabulary(loaded.model, len(loaded.tokenizer))
    size = loaded.model.config.vocab_size
    liked = [re.search(r"[0-9.{:}]|n>", codec.text_form([token])) for token in range(size)]
    bias = torch.tensor([3.0 if match else 0.0 for match in liked])
    for delimiter in (codec.format.start, codec.format.middle):
        bias[loaded.tokenizer.convert_tokens_to_ids(getattr(delimiter, "text", delimiter))] = 7
    bias[codec.eos_id] = -20
    loaded.model.lm_head.register_forward_hook(lambda module, inputs, logits: logits + bias)
    return Model(
        loaded._replace(codec=codec, info=loaded.info.model_copy(update={"format": request.param})),
        choose_placement(),
    )


@pytest.mark.parametrize(
    ("name", "written", "read", "verdicts"),
    [
        ("numerologic", "<sn>2<mn>12<en>+<sn>1.2<mn>3.14<en>", "12+3.14", "right right"),
        ("numerologic", "<sn>3<mn>12<en>", "12", "miscounted"),
        ("numerologic", "a <sn>", "a ", ""),
        ("numerologic", "a <sn>1.2", "a ", ""),
        ("numerologic", "a <sn>2<mn>4", "a 4", ""),
        ("numerologic", "<sn>2 pears", " pears", "malformed"),
        ("numerologic", "<sn>2<mn>42 pears", "42 pears", "malformed"),
        ("numerologic", "2<mn>42<en>", "42", "malformed"),
        ("numerologic", "<sn>2<sn>1<mn>7<en><en>", "7", "malformed malformed right"),
        ("numerologic", "in 1999 a<mn>b", "in 1999 ab", "malformed malformed"),
        ("braces", "{{1:7}:{2:30}} {a:b}", "{7:30} {a:b}", "right right"),
        ("braces", "{1:42}", "42", "miscounted"),
        ("braces", "a {", "a ", ""),
        ("braces", "a {2:4", "a 4", ""),
        ("braces", "{2 a {2:42 b {2:}", " a 42 b ", "malformed malformed malformed"),
        ("braces", "2:42} at 12:30 a", "42 at 12:30 a", "malformed malformed malformed"),
        ("plain", "<sn>2 {2:", "<sn>2 {2:", ""),
        ("prefix-only", "<sn>1<mn>5. <sn>3<mn>12 7 a", "5. 12 7 a", "malformed miscounted right"),
        ("prefix-only", "a <sn>3<mn>12", "a 12", ""),
        (
            "count-token",
            "<2digitnumber>12 <1digitnumber>34 5 a",
            "12 34 5 a",
            "malformed miscounted right",
        ),
        ("grouped", "<sn>4<mn>1,234<en>, <sn>5<mn>1,234<en>", "1,234, 1,234", "miscounted right"),
        ("whitespace", "a <ws>1<ws>2 <ws>", "a 12 ", ""),
        ("reversed", "a 41.3 or 01", "a 3.14 or 10", ""),
    ],
)
def test_reading_what_a_model_wrote(name, written, read, verdicts):
    format = get_format(name)
    assert format.readable(written) == "".join(readable_pieces(format, written)) == read
    assert sorted(format.audit(written).elements()) == verdicts.split()


MARKERS = ["<sn>", "<mn>", "<en>", "<ws>", "<2digitnumber>"]


@pytest.mark.parametrize("name", FORMATS)
@given(st.lists(st.sampled_from([*MARKERS, *"{:}.,<12 a", "34"]), max_size=20))
def test_streaming_any_output_equals_reading_it_whole(name, parts):
    format = get_format(name)
    whole = format.readable("".join(parts))
    assert "".join(readable_pieces(format, parts)) == whole
    assert not any(marker.text in whole for marker in format.markers)


@pytest.mark.parametrize("name", COUNTED)
@given(st.text("0123456789. a:}", max_size=20))
def test_every_cut_of_good_output_reads_as_a_prefix_of_its_source(name, source):
    format = get_format(name)
    units = re.findall(r"<.n>|.", format.encode(source))
    assert format.readable("".join(units)) == source
    assert all(source.startswith(format.readable("".join(units[:n]))) for n in range(len(units)))


@pytest.mark.parametrize("source", ["tiny", pytest.param("llama2", marks=support.needs_shared)])
def test_pieces_keep_spaces_and_whole_characters(source, tiny_model):
    folder = tiny_model if source == "tiny" else support.SHARED / "llama2-tokenizer"
    codec = codec_of(load_tokenizer(str(folder)), "numerologic")
    text = " price 🙂🙃 rose 12.5 東京"
    ids = [*codec.encode("the" + text)[len(codec.encode("the")) :], codec.eos_id]
    pieces = list(readable_pieces(codec.format, written_pieces(codec, ids)))
    assert "".join(pieces) == ordinary_text(codec, ids) == text and len(pieces) > 4
    grammar = WellFormedNumbers(codec)
    for size, token in enumerate(ids):
        scores = torch.zeros(1, codec.vocabulary_size)
        assert grammar(torch.tensor([ids[:size]], dtype=torch.long), scores)[0, token] == 0


def test_constrained_numbers_are_well_formed_and_rightly_counted(model):
    format = get_format(model.format)
    options = {"max_new_tokens": 120, "temperature": 1, "raw": True}
    free = format.audit(model.generate("rose by 12", **options))
    assert free["malformed"] > free["right"]
    numbers = 0
    for seed in range(3):
        written = model.generate("rose by 12", constrain=True, seed=seed, **options)
        assert set(format.audit(written)) <= {"right"}
        assert not re.search("[0-9]|n>", format._written.sub("", written))
        numbers += format.audit(written)["right"]
    assert numbers > 5


@pytest.mark.parametrize("name", ["prefix-only", "count-token", "grouped"])
def test_the_variants_grammars_permit_good_text_and_only_right_counts(name, tiny_model):
    codec = codec_of(load_tokenizer(str(tiny_model)), name)
    grammar, scores = WellFormedNumbers(codec), torch.zeros(1, codec.vocabulary_size)

    def allowed(ids):
        return grammar(torch.tensor([ids], dtype=torch.long), scores)[0].isfinite()

    good = codec.encode("a 1,234,567.25, 1234 or 5. 1.2.3")
    assert all(allowed(good[:size])[token] for size, token in enumerate(good))
    liked = torch.tensor(
        [bool(re.search("[0-9.,<]", codec.text_form([t]))) for t in range(len(scores[0]))]
    )
    torch.manual_seed(0)
    ids = []
    for _ in range(1500):
        ids.append(int(torch.multinomial(allowed(ids[-250:]) * (liked + 0.003), 1)))
    tally = codec.format.audit(codec.text_form(ids))
    assert set(tally) == {"right"} and tally["right"] > 5


def test_the_processor_works_in_batches_and_beams_of_stock_generate(model):
    ids = torch.tensor([model.encode("a 1"), model.encode("a 2")])
    torch.manual_seed(0)
    options = {"max_new_tokens": 40, "num_beams": 2, "do_sample": True, "no_repeat_ngram_size": 1}
    options["attention_mask"] = torch.ones_like(ids)
    rows = model.model.generate(ids, logits_processor=[model.logits_processor], **options)
    for row in rows:
        assert set(get_format(model.format).audit(model.tokenizer.decode(row))) == {"right"}


def test_a_multi_digit_token_fits_only_where_there_is_room(model):
    def allowed(count, digits):
        start, middle, _ = ("<sn>", "<mn>", "") if model.format == "numerologic" else "{:}"
        ids = model.tokenizer.convert_tokens_to_ids([start, *count, middle, *digits])
        scores = torch.zeros(1, model.model.config.vocab_size)
        kept = model.logits_processor(torch.tensor([ids]), scores)[0].isfinite().nonzero()
        return set(model.tokenizer.batch_decode(kept))

    assert "123" in allowed("3", "") and "123" not in allowed("3", "9")
    assert "1.5" in allowed("1.1", "") and "1.5" not in allowed("3", "")
    assert allowed("1.1", "4") == {"."}
    assert allowed("1", "4") == {"<en>" if model.format == "numerologic" else "}"}
    assert ("7}." in allowed("1", "")) == (model.format == "braces")


def test_a_seed_repeats(model):
    first, again, other = (model.generate("", temperature=1, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_a_stream_leaves_the_callers_random_numbers_and_gradients_alone(model):
    options = {"max_new_tokens": 20, "temperature": 1, "raw": True}
    torch.manual_seed(5)
    pieces, draws = [], []
    for piece in model.stream("a", **options):
        assert torch.is_grad_enabled() and torch.backends.cuda.cudnn_sdp_enabled()
        pieces.append(piece)
        draws.append(torch.rand(1).item())
    torch.manual_seed(5)
    assert len(draws) > 5 and draws == [torch.rand(1).item() for _ in draws]
    assert "".join(pieces) == model.generate("a", **options)


def test_a_stream_computes_only_what_is_read(model):
    calls = []
    with model.model.register_forward_hook(lambda *_: calls.append(1)):
        assert next(model.stream("a", max_new_tokens=500, temperature=1, raw=True))
    assert 1 <= len(calls) <= 4
