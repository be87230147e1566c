"""What all commands share: the form of their help, their counts and their precision."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
import typer

from evaluation.probe.settings import ProbeSettings
from evaluation.settings import EvaluateSettings
from numerologic.cli.main import app
from pipeline.settings import BuildSettings, Execution
from pretrain.settings import TrainSettings
from tests.support import COMMAND, ROOT


def leaves(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, f"{name} ")
        else:
            yield prefix + name, command


COMMANDS = dict(leaves(typer.main.get_command(app)))
PAGES = {
    "encode": "formats",
    "decode": "formats",
    "run": "recipes",
    "doctor": "install",
    "verify": "build",
    "inspect": "build",
    "export": "generate",
}


def test_help_imports_no_heavy_library():
    script = "import sys, numerologic.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pyarrow", "pydantic", "tokenizers", "torch"}.intersection(loaded)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_has_a_help_a_metavar_and_a_place_in_the_manual(name):
    page = (ROOT / "docs" / f"{PAGES.get(name, name.split()[0])}.md").read_text()
    for parameter in COMMANDS[name].params:
        assert parameter.help.strip()[0] != "[", parameter.name
        assert parameter.metavar or parameter.is_flag, parameter.name
        for flag in parameter.opts:
            assert not flag.startswith("--") or re.search(rf"{flag}(?![\w-])", page), flag


@pytest.mark.parametrize(
    ("name", "settings", "required"),
    [
        ("build", BuildSettings, {"tokenizer": "any", "tokens": "all"}),
        ("build", Execution, {}),
        ("train", TrainSettings, {}),
        ("evaluate", EvaluateSettings, {}),
        ("probe", ProbeSettings, {}),
    ],
)
def test_the_defaults_that_help_shows_are_the_stages_own(name, settings, required):
    shown = {}
    for parameter in COMMANDS[name].params:
        worded = re.search(r"\[default: (\d[\dMe.-]*)\]", parameter.help)
        value = worded[1] if worded else parameter.default
        if parameter.name in settings.model_fields and not parameter.required and value is not None:
            shown[parameter.name] = value
    assert shown and settings.parse(required | shown) == settings.parse(required)


def test_counts_take_a_suffix_in_every_command(cli, tiny_dataset, tiny_model, tmp_path):
    assert "no document 1000." in cli("inspect", tiny_dataset, "--document=1k", code=2).err
    assert "--document: 'x' is not" in cli("inspect", tiny_dataset, "--document=x", code=2).err
    assert "for 1,000 more" in cli("generate", tiny_model, "a", "--max-new-tokens=1k", code=2).err
    options = ["--arm=plain", "--model", tiny_model, "--out", tmp_path, "--dry-run"]
    cli("train", tiny_dataset, *options, "--heldout-docs=1k")


def test_dtype_auto_is_the_default_by_name(cli, tiny_dataset, tiny_model, tmp_path):
    command = ["evaluate", tiny_model, "--tasks=none", "--dataset", tiny_dataset, "--out", tmp_path]
    cli(*command, "--dtype=auto")
    assert json.loads((tmp_path / "plan.json").read_text())["settings"]["dtype"] is None
    assert "already finished" in cli(*command).err
    command = ["generate", tiny_model, "In", "--max-new-tokens=4"]
    assert cli(*command, "--dtype=auto").out == cli(*command).out
    assert "a model or --recipe" in cli("probe", "--out", tmp_path, "--dtype=auto", code=2).err


@pytest.mark.parametrize(
    ("size", "rank", "speaks"), [("1", "3", True), ("", "", True), ("2", "1", False)]
)
def test_only_the_first_of_several_processes_prints(
    size, rank, speaks, cli, tiny_dataset, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("WORLD_SIZE", size)
    monkeypatch.setenv("RANK", rank)
    options = ["--arm=plain", "--model", tiny_model, "--out", tmp_path, "--dry-run"]
    assert bool(cli("train", tiny_dataset, *options).out) == speaks


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").out == f"numerologic {metadata.version('numerologic')}\n"


def test_verbose_shows_the_libraries_logs_and_the_traceback(tiny_dataset, tiny_model, tmp_path):
    (tmp_path / "config.json").write_bytes((tiny_model / "config.json").read_bytes())
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    command = ["generate", tmp_path, "In"]
    quiet, verbose = (
        subprocess.run(
            [COMMAND, *first, *command],
            capture_output=True,
            text=True,
            env={name: value for name, value in os.environ.items() if "VERBOSITY" not in name},
        )
        for first in ([], ["--verbose"])
    )
    assert quiet.returncode == verbose.returncode == 2 and quiet.stderr.count("\n") == 1
    assert verbose.stderr.endswith(quiet.stderr)
    assert "Traceback" in verbose.stderr and "loading configuration file" in verbose.stderr


def test_progress_in_a_log_file_has_the_loss(cli, tiny_dataset, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("numerologic_core.console._SECONDS_BETWEEN_LINES", 0)
    options = ["--arm=plain", "--model", tiny_model, "--out", tmp_path, "--batch-tokens=4096"]
    said = cli("train", tiny_dataset, *options).err
    loss = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[1])["loss"]
    assert re.search(rf"50%, \S+ left, loss {loss:.3f}\n", said)
