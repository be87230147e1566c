"""The model `numerologic` in lm-eval's own interface. The cards' tests run its command line too."""

import json
import subprocess
import sys

import pytest

import numerologic
import numerologic.lm_eval
from numerologic_core.errors import UsageError
from tests import support
from tests.evaluation import material

ASK = {"output_type": "generate_until", "doc_to_text": "question", "doc_to_target": "answer"}
ROLLING = {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    rows = [{"question": row["question"], "answer": "7"} for row in material.questions(3)]
    greedy = {"until": ["\n"], "max_gen_toks": 4}
    sampled = greedy | {"do_sample": True, "temperature": 1.0}
    return [
        str(material.write_task(folder, "greedy", rows, **ASK, generation_kwargs=greedy)),
        str(material.write_task(folder, "sampled", rows, **ASK, generation_kwargs=sampled)),
        str(material.write_task(folder, "rolling", rows, **ROLLING)),
    ]


def scored(files, arguments, **options):
    return material.stock_results("numerologic", files, model_args=arguments, **options)


def responses(samples):
    return [sample["resps"] for sample in samples]


def test_lm_eval_gets_the_scores_of_evaluate(arms, files, tmp_path):
    numerologic.evaluate(arms["numerologic"], tasks=files, out=tmp_path, dtype="bfloat16")
    arguments = f"pretrained={arms['numerologic']},dtype=bfloat16"
    results = scored(files, arguments, batch_size="auto", device="cuda:0")
    for name, samples in results["samples"].items():
        lines = (tmp_path / "tasks" / f"{name}.jsonl").read_text().splitlines()
        assert responses(samples) == responses(map(json.loads, lines))
    recorded = {"number_format": "numerologic", "model_dtype": "bfloat16", "truncated_prompts": 0}
    assert recorded.items() <= results["config"].items()

    again = scored(files, arguments, torch_random_seed=1)["samples"]
    for name, samples in results["samples"].items():
        assert (responses(again[name]) == responses(samples)) == (name != "sampled")


def test_what_the_model_cannot_do_is_refused(arms, files):
    model = f"pretrained={arms['braces']}"
    with pytest.raises(UsageError, match="but not peft"):
        scored(files, f"{model},peft=run")
    with pytest.raises(UsageError, match="lacks pretrained"):
        scored(files, "dtype=float32")
    with pytest.raises(UsageError, match="no chat template"):
        scored(files, model, apply_chat_template=True)
    with pytest.raises(UsageError, match=r"absent\.py"):
        scored(files, f"{model},own_format=absent.py:Mine")


@pytest.mark.parametrize("command", [["run"], []])
def test_the_command_never_falls_back_on_hf_unasked(command, monkeypatch, capsys):
    def parsed(*arguments):
        monkeypatch.setattr(sys, "argv", ["lm-eval", *command, "--tasks", "x", *arguments])
        with pytest.raises(SystemExit, match="2"):
            numerologic.lm_eval.main()
        return capsys.readouterr().err

    def refuse(arguments):
        raise UsageError(arguments.model)

    monkeypatch.setattr("lm_eval.config.evaluate_config.EvaluatorConfig.from_cli", refuse)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # lm-eval's command sets it for good.
    assert parsed() == "Error: numerologic\n"
    assert parsed("--model", "hf") == "Error: hf\n"


def test_lm_eval_keeps_its_own_models():
    code = "import numerologic.lm_eval, lm_eval.api.registry as r; r.get_model('dummy')"
    subprocess.run([sys.executable, "-c", code], cwd=support.ROOT, check=True)
