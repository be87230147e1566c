"""The manual's commands and examples work as they are written."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import click
import nbformat
import pytest
import yaml
from huggingface_hub import constants
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from numerologic.cli.main import app
from numerologic.experiments import recipe_file
from pipeline.job.dataflow.worker_image import IMAGE
from tests import support
from tests.evaluation import material
from tests.fake_hub import fake_hub
from tests.manual import HOW_TO, PAGES, README, blocks, commands, save_files
from tests.pipeline.fake_dataflow import fake_dataflow, fake_registry

SMALL = {
    "build": {"tokens": 1024, "seq_len": 128, "validation_docs": 2},
    "train": {"batch_tokens": 256, "milestone_tokens": 512, "epochs": 1},
    "problems": {"tests": 10, "tests_per_length": 0},
    "curve": {"points": 1},
    "tasks": {"add_int_3": 200},  # `read` spells every key with underscores.
}


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def small_world(tmp_path, tiny_source, monkeypatch):
    """The Hub's names lead to tiny stand-ins, and the packaged recipes are cut down."""
    monkeypatch.chdir(tmp_path)
    for name in ("HuggingFaceTB/SmolLM2-135M", "meta-llama/Llama-2-7b-hf"):
        support.save_model(tmp_path / name, context=2048)
    material.write_parquets(tmp_path / "cais" / "mmlu")

    def read(*arguments, whole=recipe_file.read):
        values = whole(*arguments)
        for section, sizes in SMALL.items():
            given = values.get(section, {})
            given.update({key: size for key, size in sizes.items() if key in given})
        if "build" in values:  # The default is 256, which take long to score.
            values["build"].setdefault("validation_docs", 2)
        return values | {"seeds": [0]}

    monkeypatch.setattr(recipe_file, "read", read)
    monkeypatch.setattr("pretrain.trial.SECONDS", 0.05)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    with fake_hub("tiiuae/falcon-refinedweb", tiny_source):
        yield


@pytest.fixture
def follow(small_world, cli):
    """Run a command of the manual, and return what it printed.

    Of other programs nothing is run, but for the commands of ours that `make` would run.
    """

    def follow(program, *arguments):
        if program == "numerologic":
            if "--tokens" in arguments:
                after = arguments.index("--tokens") + 1
                small = ("8k", "--validation-docs", "2")
                arguments = (*arguments[:after], *small, *arguments[after + 1 :])
            return "".join(vars(cli(*arguments)).values())
        if program == "make":
            dry = ["make", "--dry-run", "--directory", support.ROOT, *arguments]
            for ours in re.findall(
                r"bin/numerologic (.*)", subprocess.check_output(dry, text=True)
            ):
                cli(*shlex.split(ours))
        elif program in ("source", "hf"):
            name = Path(arguments[0]).name if program == "source" else program
            assert Path(sys.executable).with_name(name).exists()
        elif program == "pip":
            extras = re.fullmatch(r"\.\[(.*)\]", arguments[-1])[1].split(",")
            assert set(extras) <= set(metadata.metadata("numerologic").get_all("Provides-Extra"))
        else:
            assert program in ("gcloud", "docker")
        return ""

    return follow


@pytest.mark.usefixtures("svg_only")
def test_the_readmes_commands_run(follow, tmp_path):
    in_the_next_test = list(commands(HOW_TO / "reproduce-the-paper.md"))
    for command in commands(README):
        if command not in in_the_next_test:
            follow(*command)
    reports = {path.parent.parent.name: path for path in tmp_path.glob("out/**/report.json")}
    assert reports.keys() == {"demo", "laptop", "addition", "out"}
    assert json.loads(reports["out"].read_text())["comparisons"][0]["model"] == "numerologic"


@pytest.mark.usefixtures("svg_only")
def test_how_to_reproduce_the_paper(follow, tmp_path):
    # test_executors.py submits the page's command to a real Slurm.
    printed = "".join(
        follow(*command)
        for command in commands(HOW_TO / "reproduce-the-paper.md")
        if "--sbatch" not in command
    )
    assert "which is enough" in printed and "trains on 5,000 tokens a second" in printed
    assert re.search(r"^Jobs: \d+ finished\.$", printed, re.M)
    assert "Beside the paper" in (tmp_path / "out/paper/report/report.html").read_text()


@pytest.mark.usefixtures("svg_only")
def test_how_to_test_your_own_method(follow, tmp_path):
    save_files(page := HOW_TO / "test-your-own-method.md", tmp_path)
    for command in commands(page):
        follow(*command)
    report = json.loads((tmp_path / "out/mine/report/report.json").read_text())
    compared = [f"{each['model']}:{each['baseline']}" for each in report["comparisons"]]
    assert compared == yaml.safe_load((tmp_path / "mine.yaml").read_text())["compare"]
    assert report["primary_measure"] == "magnitude_margin"
    adaptation = {model["name"]: model.get("adaptation") for model in report["models"]}
    assert adaptation["estimate"]["adapted"] is not None


def test_how_to_build_on_dataflow(follow, gcs, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate := tmp_path / "registry.pem"))
    printed = ""
    with fake_dataflow() as service, fake_registry(certificate) as registry:
        # These come last, so that they replace the page's and no request leaves loopback.
        on_loopback = [
            *("--project=research", "--region=us-central1", "--no_auth"),
            f"--sdk_container_image={registry.host}/images/worker:1",
            f"--dataflow_endpoint=http://localhost:{service.port}",
        ]
        for command in commands(HOW_TO / "build-on-dataflow.md"):
            if command[:2] == ["docker", "push"]:
                assert IMAGE.fullmatch(pushed := command[2])
            if command[:2] == ["numerologic", "build"]:
                assert f"--sdk_container_image={pushed}" in command[command.index("--") :]
                command += on_loopback
            printed += follow(*(word.replace("gs://my-bucket", gcs) for word in command))
    assert "Nothing was written." in printed and "Dataflow job:" in printed
    [pool] = service.jobs[0]["environment"]["workerPools"]
    assert pool["machineType"] == "n2-standard-4"
    assert pool["autoscalingSettings"]["maxNumWorkers"] == 16
    assert json.loads((tmp_path / "out/run/manifest.json").read_text())["format"] == "numerologic"


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, tiny_dataset, tiny_model, tiny_source):
    from pretrain.settings import TrainSettings
    from pretrain.train import train

    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(tiny_dataset, folder / "dataset")
    support.save_model(folder / "HuggingFaceTB/SmolLM2-135M", context=2048)
    shutil.copytree(tiny_source, folder / "corpus")
    material.write_parquets(folder / "mmlu")
    run, settings = folder / "runs" / "numerologic", TrainSettings(tokens=256, heldout_docs=0)
    train(folder / "dataset", "numerologic", tiny_model, run, settings)
    return folder


@pages_with("python")
@pytest.mark.usefixtures("svg_only")
def test_the_python_examples_run(page, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    names = {}
    for example in blocks(page, "python"):
        exec(compile(example.replace('"1M"', '"4k", validation_docs=2'), page.name, "exec"), names)
    assert names.keys() > {"__builtins__"}


def test_the_example_notebook_runs(tmp_path, tmp_path_factory):
    support.save_model(tmp_path / "HuggingFaceTB/SmolLM2-135M", context=2048)
    notebook = nbformat.read(support.ROOT / "examples" / "own-format.ipynb", as_version=4)
    kernel = AsyncKernelManager(transport="ipc", ip=str(tmp_path_factory.mktemp("k") / "k"))
    client = NotebookClient(
        notebook, km=kernel, timeout=600, resources={"metadata": {"path": tmp_path}}
    )
    client.execute(cleanup_kc=True)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    [page] = [data["text/html"] for data in shown if "text/html" in data]
    assert page.startswith("<iframe") and "length-first" in page
    assert not any("application/javascript" in data for data in shown)


@pages_with("console")
def test_a_transcript_shows_what_is_printed(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_files(page, tmp_path)
    for entry in re.split(r"^\$ numerologic ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        command, _, shown = entry.partition("\n")
        assert cli(*shlex.split(command), code=int(" check " in command)).out == shown


def flags_of(command):
    parameters = command.get_params(click.Context(command))
    return {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}


@pages_with("sh")
def test_every_command_and_flag_that_is_shown_exists(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    for line in re.findall(r"(?:^\s*|\| |python )numerologic ([^|<\n]*)", text, re.M):
        command, words = app, shlex.split(line, comments=True)
        while words and words[0].startswith("--"):
            assert words.pop(0) in flags_of(command)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {word for word in words[: [*words, "--"].index("--")] if word.startswith("--")}
        assert flags <= flags_of(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings}
