import shutil
from types import SimpleNamespace

import pytest
import yaml

import numerologic
from evaluation.problems.answers import answer
from numerologic_core.problems.problem import Problem
from pipeline.writing.problem_lines import write_lines
from pipeline.writing.problems import Layout, build_problems
from pretrain.settings import Architecture, TrainSettings
from pretrain.train import train
from tests.damage.harm import RECIPE

SUMS = [Problem("add", f"{n}+1=", str(n + 1), 1, False) for n in range(8)]


def draw():
    return SUMS, SUMS[:2]


@pytest.fixture(scope="package")
def stored(tmp_path_factory, tiny_source, tiny_model):
    """A folder of every kind under `root`, and for each name the command that writes it."""
    root, inputs = tmp_path_factory.mktemp("stored"), tmp_path_factory.mktemp("inputs")
    (recipe := inputs / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    dataset, run = root / "experiment/dataset", root / "experiment/runs/numerologic-seed0"
    shape = Architecture(layers=1, heads=1, width=8, context=16)
    steps = TrainSettings(batch_tokens=12, milestone_tokens=24, heldout_docs=0)
    layout = Layout(str(tiny_model), ("digits",), 16)
    commands = {
        "experiment": lambda out: numerologic.run(
            recipe, out=out, model=tiny_model, source=tiny_source
        ),
        "export": lambda out: numerologic.export(run, out=out),
        "probe": lambda out: numerologic.probe(run, out=out, dataset=dataset, analyses="none"),
        "problems": lambda out: build_problems(draw, {"seed": 0}, layout, out),
        "scratch": lambda out: train(root / "problems", "digits", shape, out, steps),
        "answers": lambda out: answer(run, SUMS, out),
        "lines": lambda out: write_lines(draw, {"seed": 0}, "braces", out),
    }
    for name, command in commands.items():
        command(root / name)
    return SimpleNamespace(root=root, commands=commands, dataset=dataset, run=run)


@pytest.fixture
def copy(stored, tmp_path):
    """Copy a stored folder, so that a test may damage it."""
    return lambda name: shutil.copytree(stored.root / name, tmp_path / name)
