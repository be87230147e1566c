import pytest
import torch

from evaluation.probe.measuring.places import Number, digit_columns, find_numbers, read_places
from numerologic_core.formats import FORMATS
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec
from tests.support import save_tokenizer


@pytest.mark.parametrize("name", FORMATS)
def test_each_digit_is_found_in_every_format(name, tiny_model):
    tokenizer = load_tokenizer(str(tiny_model))
    add_markers(tokenizer, FORMATS[name])
    codec = make_codec(tokenizer, FORMATS[name])
    ids = codec.encode("77 in the year 4096")
    columns = digit_columns(codec, ids, "4096")
    assert {power: codec.continued([ids[at]]) for power, at in columns.items()} == dict(
        enumerate("6904")
    )
    assert sorted(columns.values())[0] > ids.index(codec.encode("77 in the year")[-1])


def test_a_token_of_several_digits_counts_for_its_last(tmp_path):
    codec = make_codec(save_tokenizer(tmp_path, split_digits=False), FORMATS["plain"])
    merged = next(str(n) for n in range(10, 100) if len(codec.encode(str(n))) == 1)
    assert digit_columns(codec, codec.encode(f"={merged}"), merged) == {0: 1}


def test_only_whole_numbers_without_commas_are_read():
    text = "In 1999, 1,234 paid 3.14 or .5 for 7. Then 42,x"
    assert [number.digits for number in find_numbers([text] * 10)[:3]] == ["1999", "7", "42"]


def test_a_planted_place_is_read_and_noise_and_shuffled_labels_are_not():
    torch.manual_seed(0)
    numbers = [Number(place // 10, "", "1" * (1 + place % 4)) for place in range(400)]
    digits = [
        (at, power) for at, number in enumerate(numbers) for power in range(len(number.digits))
    ]
    noise = {digit: torch.randn(3, 16) for digit in digits}
    marked = {digit: states.clone() for digit, states in noise.items()}
    for (_, power), states in marked.items():
        states[1, power] += 12
    found = read_places(numbers, {"marked": marked, "noise": noise})
    scores = found.digits["all"]
    assert (found.layer, scores.n, found.digits["leading"].n) == (1, 1000, 400)
    assert scores.models["marked"].accuracy[1].value > 0.99 and scores.difference[1].low > 0.5
    unread = [*scores.models["marked"].shuffled, *scores.models["noise"].accuracy]
    assert scores.commonest == 0.4 and max(mean.value for mean in unread) < 0.45


def test_the_interval_of_a_nearly_perfect_reading_ends_at_one():
    numbers = [Number(place // 10, "", "11") for place in range(200)]
    states = {(place, power): torch.eye(2)[[power]] for place in range(200) for power in (0, 1)}
    states[0, 0] = states[0, 1]
    [read] = read_places(numbers, {"model": states}).digits["all"].models["model"].accuracy
    assert read.low < read.value == pytest.approx(399 / 400) and read.high == 1
