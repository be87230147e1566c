"""The card of a run, a milestone and an export, with each of its snippets run as it is written."""

import json
import re
import runpy
import shlex
import sys
from functools import partialmethod

import pytest
from huggingface_hub import ModelCard
from lm_eval.tasks import TaskManager

import numerologic
from numerologic_core.artifacts.run import RunManifest, milestones
from numerologic_core.artifacts.storage import Folder
from numerologic_core.formats import FORMATS
from pretrain.card import model_card
from pretrain.export import export
from tests.evaluation import material
from tests.pretrain.helpers import quick_train


@pytest.fixture(scope="module")
def folders(quick_run, tiny_dataset, tiny_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("cards")
    export(quick_run, root / "export")
    plain = quick_train(tiny_dataset, tiny_model, root / "plain", arm="plain", tokens=512)
    early = milestones(quick_run)[0]
    return {"run": quick_run, "milestone": early, "export": root / "export", "plain": plain}


@pytest.fixture
def task(tmp_path, monkeypatch):
    """A task file. lm-eval then need not index its own tasks, nor describe the machine."""
    monkeypatch.chdir(tmp_path)
    quick = partialmethod(TaskManager.__init__, include_defaults=False)
    monkeypatch.setattr(TaskManager, "__init__", quick)
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # lm-eval's command sets it for good.
    config = {"doc_to_text": "question", "doc_to_choice": "choices", "doc_to_target": "answer"}
    rows = material.questions(4)
    return material.write_task(tmp_path, "ask", rows, output_type="multiple_choice", **config)


def snippets(folder, language, task):
    text = (folder / "README.md").read_text().replace("PATH", str(folder))
    text = text.replace("arc_easy", str(task)).replace("\\\n", "")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def logprobs(samples):
    return [float(logprob) for sample in samples for logprob, _ in sample["filtered_resps"]]


def read_log(file):
    return map(json.loads, file.read_text().splitlines())


@pytest.mark.parametrize("kind", ["run", "milestone", "export", "plain"])
def test_every_snippet_of_a_card_runs_and_all_agree(
    folders, kind, task, cli, capsys, tmp_path, monkeypatch
):
    folder = folders[kind]
    ours, stock, scoring = snippets(folder, "python", task)
    exec(ours, names := {})
    model = names["model"]
    raw = model.generate("12 + 35 =", max_new_tokens=16, raw=True)
    capsys.readouterr()
    exec(stock, {})
    assert capsys.readouterr().out == f"{numerologic.encode('12 + 35 =', model.format)}{raw}\n"

    (commands,) = snippets(folder, "sh", task)
    evaluate, module = map(shlex.split, commands.splitlines())
    cli(*evaluate[1:])
    expected = logprobs(read_log(tmp_path / "scores/tasks/ask.jsonl"))
    exec(scoring, names)
    assert logprobs(names["results"]["samples"]["ask"]) == expected
    monkeypatch.setattr(sys, "argv", [*module[2:], "--log_samples", "--output_path", "logs"])
    monkeypatch.delitem(sys.modules, module[2])
    runpy.run_module(module[2], run_name="__main__")
    assert logprobs(read_log(next(tmp_path.glob("logs/*/samples_*")))) == expected


def test_a_card_says_what_its_folder_is(folders, tiny_model):
    cards = {kind: ModelCard.load(folder / "README.md") for kind, folder in folders.items()}
    for kind, card in cards.items():
        assert card.data.library_name == ("transformers" if kind == "export" else "peft")
        assert ("before the end of the run" in card.text) == (kind == "milestone")
        assert ("Their scores are then wrong" in card.text) == (kind != "plain")
        assert str(tiny_model.parent) not in card.text


@pytest.mark.parametrize("format", FORMATS)
def test_a_card_gives_the_tokenizer_a_prompt_only_if_that_is_enough(quick_run, format):
    run = RunManifest.read(Folder.at(quick_run)).model_copy(update={"format": format})
    card = model_card(run, adapter=False)
    assert ("tokenizer(" in card) == (format not in ("digits", "triples", "random-whitespace"))
    for snippet in re.findall(r"^```python\n(.*?)^```", card, re.M | re.S):
        compile(snippet, format, "exec")
