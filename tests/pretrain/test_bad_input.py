import os
import shutil

import pytest
import transformers

from numerologic_core.errors import UsageError
from pretrain.plan import check_model
from pretrain.settings import TrainSettings
from tests import support
from tests.fake_hub import Quiet, fake_hub


@pytest.fixture
def refused(cli, tiny_dataset, tiny_model, tmp_path):
    """The one message of a `train` command that must fail and write nothing."""

    def run(*options, dataset=tiny_dataset, model=tiny_model):
        out = tmp_path / "run"
        usual = ["--arm=numerologic", "--model", model, "--out", out]
        message = cli("train", dataset, *usual, *options, code=2).err
        assert not out.exists() and message.count("Error:") == 1 and "Traceback" not in message
        return message

    return run


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--arm=numerologik", "Did you mean 'numerologic'"),
        ("--arm=braces", "has no arm 'braces'. It has: plain, numerologic"),
        ("--tokens=1M", "more than the 8,192"),
        ("--tokens=10", "less than one row"),
        ("--tokens=lots", "--tokens: 'lots' is not a count"),
        ("--batch-tokens=10", "Give at least 64"),
        ("--milestone-tokens=1", "Give at least 64"),
        ("--lr=-1", "--lr"),
        ("--lr=nan", "--lr"),
        ("--rank=0", "--rank"),
        ("--loss=NTL", "Did you mean 'ntl'"),
        ("--loss=mine.py", "as in losses.py:Squared"),
        ("--loss=none.py:Mine", "There is no file none.py"),
        ("--loss=ntl --loss-weight=0", "--loss-weight"),
        ("--lora-targets=q_proj,", "--lora-targets: Give attention, all, or names"),
        ("--lora-targets=q_porj", "Did you mean 'q_proj'"),
        ("--embeddings=all", "'new-rows' or 'full'"),
        ("--report-to=mlflow", "'tensorboard' or 'wandb'"),
        ("--fsdp --four-bit", "cannot be sharded"),
        ("--out=gs://bucket/run", "must be a local folder"),
    ],
)
def test_bad_options(refused, options, message):
    assert message in refused(*options.split())


def test_bad_paths(refused, quick_run, tiny_dataset, tiny_model, tmp_path):
    assert "does not exist" in refused(dataset=tmp_path / "none")
    assert "is a run folder" in refused(dataset=quick_run)
    assert "no model folder" in refused(model=tmp_path / "none")
    assert "no config.json" in refused(model=tmp_path)
    assert "is a file" in refused(model=tiny_model / "config.json")
    assert "is a dataset folder" in refused(model=tiny_dataset)
    assert "already trained" in refused(model=quick_run)


def test_unfit_models(refused, tiny_model, tmp_path):
    other = support.save_model(tmp_path / "other", split_digits=False)
    assert "has another" in refused(model=other)
    assert "--seq-len 32" in refused(model=support.save_model(tmp_path / "short", context=32))
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    assert "causal language model" in refused(model=tmp_path / "t5")
    cut = shutil.copytree(tiny_model, tmp_path / "cut")
    os.truncate(cut / "model.safetensors", 5000)
    assert "does not hold a usable model" in refused(model=cut)
    (cut / "model.safetensors").unlink()
    assert "holds no weights" in refused(model=cut)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(401, "GatedRepo", "is gated"), (404, "RepoNotFound", "spelling")],
)
def test_a_gated_or_unknown_model(refused, tmp_path, status, code, message):
    class Refusing(Quiet):
        def do_GET(self):
            self.reply(status, X_Error_Code=code)

        do_HEAD = do_GET

    with fake_hub("some/data", tmp_path) as hub:
        hub.RequestHandlerClass = Refusing
        assert message in refused(model="someone/some-model")


def test_no_network(refused, tmp_path, monkeypatch):
    with fake_hub("some/data", tmp_path):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert "Cannot reach" in refused(model="someone/some-model")


def test_a_damaged_dataset(refused, tiny_dataset, tmp_path):
    copy = shutil.copytree(tiny_dataset, tmp_path / "copy")
    max((copy / "numerologic" / "train").glob("*.arrow")).unlink()
    assert "is missing" in refused(dataset=copy)


def test_a_folder_that_holds_something_else(cli, tiny_dataset, tiny_model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    command = ["train", tiny_dataset, "--arm=plain", "--model", tiny_model, "--out", tmp_path]
    assert "holds something else" in cli(*command, code=2).err
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_missing_extra_is_named_before_any_work(tiny_model, monkeypatch):
    monkeypatch.setattr("pretrain.plan.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"needs bitsandbytes.*\.\[gpu\]"):
        check_model(tiny_model, TrainSettings(four_bit=True), 64)
