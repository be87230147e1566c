"""How tokenizers cut numbers, to which Goat's authors credit their results."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from random import Random

from evaluation.rendering import Cell, Table
from evaluation.rendering.cells import ROUGH_POINTS
from numerologic_core.formats import Plain
from numerologic_core.tokenization.codec import Codec
from numerologic_core.tokenization.tokenizer import load_tokenizer, make_codec

_EXAMPLES = ("74", "748", "7481", "74815", "748159", "1234567890")
_LENGTHS = (2, 3, 4, 6, 8, 12, 16)
_SAMPLE = 1000


def _cut(codec: Codec, numbers: Sequence[str]) -> list[list[str]]:
    rows = codec.encode_batch([f"a {number}" for number in numbers])
    return [[text for id in row if (text := codec.continued([id]).strip("a "))] for row in rows]


def cut_tables(names: Sequence[str]) -> list[Table]:
    """Return two tables: how each tokenizer cuts some numbers, and how consistently."""
    rng = Random(0)
    samples = {
        digits: [str(rng.randrange(10 ** (digits - 1), 10**digits)) for _ in range(_SAMPLE)]
        for digits in _LENGTHS
    }
    shown, shares = [], []
    for name in names:
        codec = make_codec(load_tokenizer(name), Plain())
        cut = partial(_cut, codec)
        shown.append([name, *("|".join(tokens) for tokens in cut(_EXAMPLES))])
        cuts = [Counter(tuple(map(len, tokens)) for tokens in cut(s)) for s in samples.values()]
        tokens = sum(len(way) * count for ways in cuts for way, count in ways.items())
        density = Cell(f"{_SAMPLE * sum(_LENGTHS) / tokens:.2f}")
        commonest = [ROUGH_POINTS.plain(max(ways.values()) / _SAMPLE) for ways in cuts]
        shares.append([name, *commonest, density])
    title = "Numbers (%) that are cut in the commonest way for their digits"
    header = ["Tokenizer", *map(str, _LENGTHS), "Digits per token"]
    note = f"Of {_SAMPLE:,} random numbers of each length, each after a space."
    return [
        Table("cuts", "How numbers are cut", ["Tokenizer", *_EXAMPLES], shown),
        Table("consistency", title, header, shares, note),
    ]
