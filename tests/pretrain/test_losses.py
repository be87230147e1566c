"""The number losses: their formulas, the digits that they apply to, and their gradients."""

import copy
import re

import numpy as np
import pytest
import torch
import transformers
from ntloss import NTLoss

import numerologic as nl
from numerologic_core.artifacts.dataset import Rows
from numerologic_core.formats import FORMATS, format_name, get_format
from numerologic_core.modeling.devices import Placement
from numerologic_core.processes import ProcessGroup
from numerologic_core.tokenization.tokenizer import add_markers, load_tokenizer, make_codec
from pretrain import objective
from pretrain.loop import _backward, micro_batches
from pretrain.losses import LOSSES
from pretrain.losses.places import NO_PLACE
from pretrain.losses.term import NumberTerm
from pretrain.model.adapter import add_adapter
from pretrain.model.preparing import unfreeze
from pretrain.settings import TrainSettings
from tests.pretrain.test_objective import SMALL

CPU = Placement(torch.device("cpu"), torch.float32)
TEXT = "in 1999 it rose 12.05, {to} 3,400: H2O=70.\n"
DIGITS = [(1, 3), (9, 2), (9, 1), (9, 0), (1, 1), (2, 0), (0, -1), (5, -2)]
DIGITS += [(3, 3), (4, 2), (0, 1), (0, 0), (2, 0), (7, 1), (0, 0)]


def arm(model, format, loss="ntl"):
    tokenizer, format = load_tokenizer(str(model)), get_format(format_name(format))
    add_markers(tokenizer, format)
    codec = make_codec(tokenizer, format)
    return tokenizer, codec, NumberTerm(LOSSES[loss], None, codec, tokenizer)


def digits_of(term, ids):
    """Each digit that takes the loss, with its place."""
    (places,) = term.finder.find(np.array([ids])).places
    pairs = zip(ids, places.tolist(), strict=True)
    return [(term.digit_ids.index(id), place) for id, place in pairs if place != NO_PLACE]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("model", ["tiny_model", "sentencepiece_model"])
def test_every_format_gives_the_sources_digits_their_places_and_its_counts_none(
    format, model, request
):
    _, codec, term = arm(request.getfixturevalue(model), format)
    digits = digits_of(term, codec.encode_document(TEXT))
    if format == "reversed":
        assert digits[:8] == [*DIGITS[3::-1], *DIGITS[7:3:-1]] and sorted(digits) == sorted(DIGITS)
    else:
        assert digits == DIGITS


class LengthLast(nl.Format):
    """Writes 42 as `4 2#2;`."""

    def write(self, number):
        return [f"{' '.join(number)}#{len(number)};"]

    def decode(self, text):
        written = r"([0-9](?: [0-9.])*)#[0-9]+;"
        return re.sub(written, lambda match: match[1].replace(" ", ""), text)


def test_a_users_format_need_not_declare_its_counts(tiny_model):
    _, codec, term = arm(tiny_model, LengthLast())
    assert digits_of(term, codec.encode(TEXT)) == DIGITS


@pytest.mark.parametrize("format", ["numerologic", "prefix-only", "braces", "grouped"])
def test_a_count_never_takes_the_loss_wherever_a_row_is_cut(format, tiny_model):
    _, codec, term = arm(tiny_model, format)
    ids = np.array([codec.encode("a 987654321098.7 b 45 c")])
    whole = term.finder.find(ids).places[0]
    for cut in range(1, ids.shape[1]):
        parts = np.hstack([term.finder.find(part).places[0] for part in np.hsplit(ids, [cut])])
        assert ((parts == whole) | (parts == NO_PLACE)).all()
        assert (parts != NO_PLACE).sum() >= 2


def test_a_cut_number_without_a_count_is_read_as_its_row_shows_it(tiny_model):
    _, codec, term = arm(tiny_model, "plain")
    assert digits_of(term, codec.encode("34.5 and 67")) == [(3, 1), (4, 0), (5, -1), (6, 1), (7, 0)]


def test_a_number_does_not_run_on_into_the_next_row(tiny_model):
    _, codec, term = arm(tiny_model, "plain")
    rows = np.array(codec.encode("123456")).reshape(3, 2)
    assert term.finder.find(rows).places.tolist() == [[1, 0]] * 3
    assert term.finder.find(rows[:0]).total == 0  # A process may have no row of a step.


def test_del_equals_its_formula():
    def naive(z, y, place):
        weight = min(2 * (place + 1), 20) if place >= 0 else 1.02 ** -(-place + 1)
        total = 0
        for j in range(10):
            p, s = z[j].exp() / z.exp().sum(), 1 / (1 + (-z[j]).exp())
            total += p * -(s if j == y else 1 - s).log() * weight
        return total / 10

    torch.manual_seed(0)
    places = torch.tensor([-400, -3, -1, 0, 1, 2, 9, 10, 2000])
    logits = (3 * torch.randn(9, 10, dtype=torch.float64)).requires_grad_()
    digits = torch.randint(10, (9,))
    costs = LOSSES["del"].cost(logits, digits, places)
    expected = torch.stack(list(map(naive, logits, digits.tolist(), places.tolist())))
    torch.testing.assert_close(costs, expected)
    torch.testing.assert_close(*(torch.autograd.grad(c.sum(), logits) for c in (costs, expected)))


@pytest.mark.parametrize(
    ("kind", "changes", "format", "trained"),
    [
        ("llama", {}, "plain", "new-rows"),
        ("llama", {"tie_word_embeddings": True}, "whitespace", "new-rows"),
        ("llama", {}, "plain", "full"),
        ("llama", {"tie_word_embeddings": True}, "plain", "everything"),
        ("gemma2", {}, "plain", "new-rows"),  # These two make all their logits.
        ("phi", {}, "plain", "everything"),
    ],
)
def test_a_step_with_ntl_equals_stock_cross_entropy_plus_ntloss(
    kind, changes, format, trained, tiny_model, monkeypatch
):
    monkeypatch.setattr(objective, "SLICE_TOKENS", 16)
    tokenizer, codec, term = arm(tiny_model, format)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **changes, initializer_range=0.3)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if trained == "everything":
        unfreeze(model, codec, tokenizer)
    else:
        model = add_adapter(model, codec, tokenizer, TrainSettings(embeddings=trained))
    ids = np.array(codec.encode(TEXT * 5)[:120]).reshape(3, 40)
    mask = np.ones_like(ids, dtype=bool)
    mask[0, :7] = mask[1, 25:] = False

    labels = torch.tensor(np.where(mask, ids, objective.IGNORE))
    stock = model(input_ids=torch.tensor(ids), labels=labels)
    oracle = NTLoss(copy.deepcopy(tokenizer), vocab_size=stock.logits.shape[-1], reweigh=False)
    ntl = oracle(stock.logits[:, :-1].contiguous(), labels[:, 1:].contiguous())
    weights = [p for p in model.parameters() if p.requires_grad]
    expected = torch.autograd.grad(stock.loss + 0.3 * ntl, weights)

    under_test = objective.Objective(model, CPU, term)
    assert under_test.lean == (kind == "llama")
    batches = micro_batches(Rows(ids, mask), ProcessGroup(), 2, term.finder)
    scaler = torch.GradScaler("cpu", enabled=False)
    losses = _backward(under_test, batches, scaler, ProcessGroup())
    assert losses == pytest.approx((stock.loss.item(), ntl.item()), rel=1e-5)
    torch.testing.assert_close([p.grad for p in weights], expected, rtol=1e-3, atol=1e-5)
