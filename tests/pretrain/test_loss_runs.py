"""Training with a number loss, built in or a user's own."""

import json
import re

import pytest
import torch

import numerologic as nl
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.modeling.models import describe
from pretrain.losses import load_loss, own
from pretrain.plan import check_model
from pretrain.settings import Architecture, TrainSettings, is_portable
from pretrain.train import check_run
from tests import support
from tests.pretrain.helpers import (
    QUICK,
    assert_same_training,
    flags,
    log,
    losses,
    quick_build,
    quick_train,
    stop_after,
)

OWN = """
import torch
import numerologic as nl

class MyDistance(nl.Loss):
    weight = 0.3

    def cost(self, logits, digits, places):
        return (logits.softmax(-1) * (torch.arange(10) - digits[:, None]).abs()).sum(-1)
"""


class Power(nl.Loss):
    def __init__(self, power):
        self.power = power

    def cost(self, logits, digits, places):
        return (logits.softmax(-1) @ torch.arange(10.0) - digits).abs() ** self.power


@pytest.fixture(scope="module")
def ntl_run(tmp_path_factory, tiny_dataset, tiny_model):
    return quick_train(tiny_dataset, tiny_model, tmp_path_factory.mktemp("ntl"), loss="ntl")


def test_the_log_keeps_the_number_loss_apart(ntl_run, quick_run):
    assert losses(ntl_run)[0] == losses(quick_run)[0] and losses(ntl_run) != losses(quick_run)
    assert log(ntl_run)[0] == log(quick_run)[0]
    assert 2 < log(ntl_run)[1]["number_loss"] < 4.5 and "number_loss" not in log(quick_run)[1]
    assert describe(ntl_run).training == describe(quick_run).training | {"loss": "ntl"}
    assert "The number loss `ntl`" in (ntl_run / "README.md").read_text()


def test_a_setting_at_its_default_or_without_effect_stays_out_of_the_plan(
    ntl_run, quick_run, tiny_dataset, tiny_model
):
    def check(run, **changes):
        check_run(tiny_dataset, "numerologic", tiny_model, run, TrainSettings(**QUICK | changes))

    assert json.loads((quick_run / "plan.json").read_text())["settings"].keys() == {
        *("dataset", "arm", "model", "seed", "tokens", "batch_tokens", "lr", "marker_lr"),
        *("rank", "alpha", "embeddings", "four_bit", "dtype", "milestone_tokens"),
    }
    check(quick_run, milestone_tokens=1024, loss="cross-entropy", loss_weight=2)
    check(ntl_run, loss="ntl", loss_weight=0.3)
    check(ntl_run / "not-begun", loss="del")
    for changes in ({}, {"loss": "del"}, {"loss": "ntl", "loss_weight": 1}):
        with pytest.raises(nl.UsageError, match="was trained with loss"):
            check(ntl_run, **changes)


def test_a_step_does_not_depend_on_its_split(padded_dataset, tiny_model, tmp_path):
    options = {"loss": "del", "loss_weight": 3}
    whole, split = (
        quick_train(padded_dataset, tiny_model, tmp_path / n, micro_batch_tokens=n, **options)
        for n in ("512", "64")
    )
    assert_same_training(whole, split)
    assert log(whole)[-1]["number_loss"] == pytest.approx(log(split)[-1]["number_loss"], rel=1e-4)


def test_a_model_from_scratch_lowers_the_loss_that_it_is_given(tiny_dataset, tmp_path):
    shape = Architecture(layers=1, heads=2, width=32, context=64, dropout=0)
    options = {"loss": "del", "tokens": 4096}
    slight, strong = (
        log(quick_train(tiny_dataset, shape, tmp_path / weight, loss_weight=weight, **options))
        for weight in ("1e-9", "10")
    )
    assert slight[1]["number_loss"] == strong[1]["number_loss"]
    assert strong[-1]["number_loss"] < 0.8 * slight[-1]["number_loss"]


def test_a_loss_in_a_file_resumes_unless_edited_and_is_not_needed_afterwards(
    ntl_run, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    file, inputs = tmp_path / "mine.py", (tiny_dataset, tiny_model, tmp_path / "run")
    file.write_text(OWN)
    loss = f"{file}:MyDistance"
    run = stop_after(monkeypatch, 2, *inputs, loss=loss)
    for old, new in [
        ("0.3", "0.4"),
        (".abs()", ".square()"),
        (".sum(-1)", ".sum(-1) * (1 + (places == 9))"),
        ("(logits.", "((2 * logits - logits.detach())."),  # Only the gradient changes.
    ]:
        file.write_text(OWN.replace(old, new))
        with pytest.raises(nl.UsageError, match="my-distance has been edited"):
            quick_train(*inputs, loss=loss)
    file.write_text(OWN.replace("(logits.softmax(-1)", "(logits.log_softmax(-1).exp()") + "# Same")
    assert_same_training(quick_train(*inputs, loss=loss), ntl_run)

    file.unlink()
    assert describe(run).training["loss"] == "my-distance"
    assert "mine.py" not in "".join(map(str, map(type(run).read_bytes, run.glob("*.*"))))
    assert isinstance(nl.load(run).generate("in 19", max_new_tokens=1), str)


def test_an_instance_survives_copies_of_its_settings_but_no_other_process(
    tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    first, second = Power(1), Power(2)
    settings = [TrainSettings(loss=loss).changed(seed=1) for loss in (first, second)]
    copies = [TrainSettings.parse(each.model_dump(mode="json")) for each in settings]
    assert [load_loss(each.loss) for each in copies] == [first, second]
    assert not is_portable(settings[0]) and is_portable(TrainSettings(loss="a@b/never-run.py:X"))
    run = nl.train(tiny_dataset, arm="plain", model=tiny_model, out=tmp_path, loss=second, **QUICK)
    recorded = describe(run).training
    assert (recorded["loss"], recorded["loss_fingerprint"]) == ("power", own.fingerprint(second))
    monkeypatch.setattr("pretrain.losses._given", {})
    with pytest.raises(nl.UsageError, match="another process"):
        check_model(tiny_model, settings[0], 64)
    with pytest.raises(nl.UsageError, match=r"Power\(\), and not its class"):
        TrainSettings.parse({"loss": Power})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(nl.Loss)", "", "no subclass of numerologic.Loss"),
        ("class MyDistance", "class MyDistanse", "Did you mean 'MyDistanse'"),
        ("def cost", "def costs", "raised TypeError.*abstract"),
        ("import torch", "import torch(", "raised SyntaxError"),
        ("import torch", "raise SystemExit(1)", "raised SystemExit"),
        ("weight = 0.3", "weight = 0", "must be a number above 0"),
        ("weight = 0.3", "name = 'ntl'", "not cross-entropy, ntl, del"),
        ("weight = 0.3", "name = '../x'", "name it with"),
        (".sum(-1)", ".mean()", r"shape \(n,\)"),
        (".sum(-1)", ".sum(-1).squeeze()", "also for n=1"),
        (".sum(-1)", ".sum(-1).detach()", "no gradient"),
        (".sum(-1)", ".sum(-1) / places", "not finite"),
        (".sum(-1)", ".sum(-1) / len(digits)", "depends on the other positions"),
        (".sum(-1)", ".sum(-1) * torch.rand(len(digits))", "same costs every time"),
    ],
)
def test_an_unfit_loss_is_refused_before_any_work(old, new, message, tiny_model, tmp_path):
    (tmp_path / "mine.py").write_text(OWN.replace(old, new))
    with pytest.raises(nl.UsageError, match=message):
        check_model(tiny_model, TrainSettings(loss=f"{tmp_path}/mine.py:MyDistance"), 64)


def test_invariant_12_a_tokenizer_that_joins_digits_is_named_with_its_remedy(
    cli, tiny_source, tmp_path
):
    model = support.save_model(tmp_path / "model", split_digits=False)
    data = quick_build(tiny_source, model, tmp_path / "data", formats="plain,digits", tokens=2048)
    command = ["train", data, "--model", model, "--out", tmp_path / "run", *flags(loss="ntl")]
    said = cli(*command, "--arm=plain", "--dry-run").err
    share, total = re.search(r"reaches only (\d+)% of the ([\d,]+) digits.*`digits`", said).groups()
    tokenizer = nl.load(model).tokenizer
    tokens = tokenizer.convert_ids_to_tokens(next(Dataset(data).chunks("plain")).input_ids.ravel())
    digits = len(re.findall("[0-9]", "".join(tokens)))
    alone = sum(bool(re.fullmatch("[0-9]", token)) for token in tokens)
    assert (int(share), total) == (round(100 * alone / digits), f"{digits:,}")
    assert "reaches only" not in cli(*command, "--arm=digits", "--dry-run").err
    trained = cli(*command, "--arm=plain")
    assert said.strip() in trained.err and "Last number loss" in trained.out


class Letters(nl.Format):
    def write(self, number):
        return [number.translate(str.maketrans("0123456789", "αβγδεζηθικ"))]

    def decode(self, text):
        return text.translate(str.maketrans("αβγδεζηθικ", "0123456789"))


def test_a_format_without_digit_tokens_is_refused(tiny_source, tiny_model, tmp_path):
    data = quick_build(tiny_source, tiny_model, tmp_path / "data", formats=[Letters()], tokens=2048)
    with pytest.raises(nl.UsageError, match="would change nothing in the letters format"):
        quick_train(data, tiny_model, tmp_path / "run", "letters", loss="ntl")
    assert not (tmp_path / "run").exists()
