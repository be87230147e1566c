import json
import shutil
from types import SimpleNamespace

import pytest

import numerologic
from numerologic.experiments.recipe_file import PACKAGED
from tests.support import drawing_only_svg

FORMAT = """
import re
from numerologic import Format, Marker

OPEN, CLOSE = Marker("<len>", "0123456789"), Marker("</len>", ":")

class Mine(Format):
    markers = (OPEN, CLOSE)

    def write(self, number):
        return [OPEN, str(len(number)), CLOSE, number]

    def decode(self, text):
        return re.sub("<len>[0-9]+</len>", "", text)
"""
SLOW_LOSS = """
import os, sys, time
from numerologic import Loss

class Slow(Loss):
    calls = 0

    def cost(self, logits, digits, places):
        if "--job" in sys.argv and os.path.exists(%r):
            self.calls += 1
            time.sleep(min(self.calls / 30, 3))
        return logits.softmax(-1)[:, 0]
"""


@pytest.fixture(scope="session")
def write_recipe(tiny_model, tiny_source):
    """Write a tiny recipe with some further keys, beside the format `mine.py:Mine`."""

    def write(folder, **keys):
        values = {
            "model": str(tiny_model),
            "build": {"source": str(tiny_source), "tokens": 1024, "seq_len": 64},
            "train": {"batch_tokens": 256, "heldout_docs": 0},
            "evaluate": {"limit": 1, "mmlu": str(PACKAGED / "sample/questions"), "label": "sample"},
        }
        values["build"]["validation_docs"] = 4
        for key, value in keys.items():
            values[key] = values[key] | value if isinstance(values.get(key), dict) else value
        (folder / "mine.py").write_text(FORMAT)
        (folder / "recipe.yaml").write_text(json.dumps(values))
        return folder / "recipe.yaml"

    return write


@pytest.fixture(scope="session")
def serial_study(tmp_path_factory, write_recipe):
    """Five arms with two rates and two seeds, run one job after another."""
    from numerologic_core import formats

    folder = tmp_path_factory.mktemp("study")
    arms = {
        "plain": {},
        "numerologic": {},
        "ntl": {"format": "plain", "train": {"loss": "ntl"}},
        "mine": {"format": "mine.py:Mine"},
        "padded": {"control_for": "mine"},
    }
    compare = ["mine:numerologic", "mine:padded", "ntl:plain"]
    sweep = {"train.lr": [2e-4, 1e-3]}
    recipe = write_recipe(folder, seeds=[0, 1], arms=arms, sweep=sweep, compare=compare)
    with pytest.MonkeyPatch.context() as patch, drawing_only_svg():
        patch.setattr(formats, "_given", {})
        report = numerologic.run(recipe, out=folder / "out")
    return SimpleNamespace(recipe=recipe, out=folder / "out", report=report.data)


@pytest.fixture
def partial_study(serial_study, tmp_path):
    """Copy the study without some of its folders. A process for each of its jobs would be slow."""

    def copy(*lost):
        out = shutil.copytree(serial_study.out, tmp_path / "out")
        for name in (*lost, "report", "jobs"):
            shutil.rmtree(out / name)
        return out

    return copy


@pytest.fixture(scope="module")
def finished_slow_study(write_recipe, tmp_path_factory):
    """Two arms, of which `slow` trains slowly in a process of its own while a file exists."""
    folder = tmp_path_factory.mktemp("slow")
    (folder / "slow.py").write_text(SLOW_LOSS % str(folder / "hold"))
    slowly = {"loss": "slow.py:Slow", "batch_tokens": 64, "epochs": 8}
    recipe = write_recipe(folder, arms={"slow": {"format": "plain", "train": slowly}, "plain": {}})
    with drawing_only_svg():
        numerologic.run(recipe, out=folder / "serial")
    return SimpleNamespace(recipe=recipe, serial=folder / "serial", hold=folder / "hold")


@pytest.fixture
def slow_study(finished_slow_study, tmp_path):
    """A copy of that study, in which `slow` is still to be trained, and the file exists."""
    finished_slow_study.hold.touch()
    out = shutil.copytree(finished_slow_study.serial, tmp_path / "out")
    for name in ("runs/slow-seed0", "scores/slow-seed0", "scores/plain-seed0", "report", "jobs"):
        shutil.rmtree(out / name)
    return SimpleNamespace(**vars(finished_slow_study), out=out)
