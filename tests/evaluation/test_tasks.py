import json
import random
import re
from functools import partial

import pytest
import yaml

from evaluation.scores import has_number
from evaluation.scoring.summary import figures
from evaluation.scoring.tasks import task_names
from evaluation.settings import EvaluateSettings
from tests import support
from tests.evaluation import material
from tests.evaluation.material import manifest_of, rows_of, write_task
from tests.pretend_gpu import cli as cli_offline

PRICES = [("the river", "42.5 miles"), ("town 7", "1,999 people"), ("the price", "fell")]
ASK = {"output_type": "generate_until", "doc_to_text": "{{q}}:", "doc_to_target": " {{a}}"}
EXACT = {"metric_list": [{"metric": "exact_match", "aggregation": "mean"}]}
CHOOSE = {
    "output_type": "multiple_choice",
    "doc_to_text": "question",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
}


def ask(folder, name="ask", **generation):
    docs = [{"q": question, "a": answer} for question, answer in PRICES]
    return write_task(folder, name, docs, **ASK, **EXACT, generation_kwargs=generation)


def log_of(scores, name):
    return list(map(json.loads, (scores / "tasks" / f"{name}.jsonl").read_text().splitlines()))


def answers(scores, name="ask"):
    return [sample["resps"][0][0] for sample in log_of(scores, name)]


@pytest.fixture(scope="module")
def learned(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("learned")
    texts = [f"{question}: {answer}\nand so on" for question, answer in PRICES]
    return {
        format: material.save_export(folder / format, tiny_model, format, learn=texts)
        for format in ("plain", "numerologic", "braces")
    }


@pytest.mark.parametrize("format", ["plain", "numerologic", "braces"])
def test_generated_text_reaches_the_metric_as_ordinary_text(cli, tmp_path, learned, format):
    files = [
        ask(tmp_path, until=["\n"], max_gen_toks=20),
        # The count of 42.5 is 2.1, whose dot must not end the answer.
        ask(tmp_path, "dot", until=["."], max_gen_toks=20),
        # Five tokens write ` 42.5` in plain, and not even its count when rewritten.
        ask(tmp_path, "brief", until=[], max_gen_toks=5),
    ]
    out = tmp_path / "out"
    ran = cli("evaluate", learned[format], "--tasks", ",".join(map(str, files)), "--out", out)
    assert answers(out) == [f" {answer}" for _, answer in PRICES]
    assert answers(out, "dot")[0] == " 42"
    assert answers(out, "brief")[:2] == [" 42.5", " 1,99"]
    assert [
        (row["index"], row["has_numbers"], row["metric"], row["value"])
        for row in rows_of(out, "tasks/ask.parquet")
    ] == [(index, index < 2, "exact_match,none", 1) for index in range(3)]
    assert re.search(r"ask: exact_match +3 +1\b", ran.out)
    assert figures(out)["ask/exact_match"] == 1 and "mmlu" not in figures(out)
    assert manifest_of(out)["questions"] is None
    assert not (out / "questions.parquet").exists()


def test_every_kind_of_task_scores_as_in_stock_lm_eval(cli, tmp_path):
    model = support.save_model(tmp_path / "model", "gpt2", context=48)
    texts = [{"text": text} for text in support.documents(4)]
    rolling = {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"}
    last_word = {"output_type": "loglikelihood", "doc_to_text": "{{text}}", "doc_to_target": " the"}
    files = [
        write_task(tmp_path, "choose", material.questions(6), **CHOOSE, num_fewshot=1),
        write_task(tmp_path, "rolling", texts, **rolling),
        write_task(tmp_path, "last_word", texts, **last_word),
        ask(tmp_path, until=["e"], max_gen_toks=44),  # Every prompt is cut.
        ask(tmp_path, "padded", until=["\n"], max_gen_toks=8),
    ]
    out = tmp_path / "out"
    flags = [flag for file in files for flag in ("--tasks", file)]
    ran = cli("evaluate", model, "--out", out, *flags)
    stock = material.stock_results(material.stock_lm(model), list(map(str, files)))

    ours = json.loads((out / "lm-eval-results.json").read_text())["results"]
    for name, samples in stock["samples"].items():
        for mine, theirs in zip(log_of(out, name), samples, strict=True):
            assert mine["doc_hash"] == theirs["doc_hash"]
            for (found,), (expected,) in zip(mine["resps"], theirs["resps"], strict=True):
                assert found == (
                    expected if isinstance(expected, str) else pytest.approx(expected, rel=1e-5)
                )
        for metric, value in stock["results"][name].items():
            if "," in metric and "stderr" not in metric:
                assert ours[name][metric] == pytest.approx(value, rel=1e-4)
    assert any(answers(out))
    assert {row["metric"] for row in rows_of(out, "tasks/last_word.parquet")} == {"acc,none"}
    assert rows_of(out, "tasks/rolling.parquet") == []
    assert "rolling: bits_per_byte" in ran.out
    assert "bootstrapping" not in ran.out
    assert manifest_of(out)["tasks"]["choose"] == {"shots": 1, "limit": None, "n": 6}


def test_numbers_across_the_boundary_are_counted_alike_in_every_arm(cli, tmp_path, mmlu, arms):
    docs = [
        {"question": "the year 19", "choices": ["84", "85"], "answer": 0},
        {"question": "the year 19", "choices": [" fell", " rose"], "answer": 0},
        {"question": "pi is 3.", "choices": ["14", " The"], "answer": 0},
    ]
    task = write_task(tmp_path, "digits", docs, **CHOOSE, target_delimiter="")
    for format, model in arms.items():
        out = tmp_path / format
        ran = cli("evaluate", model, "--tasks", task, "--mmlu", mmlu, "--out", out)
        assert manifest_of(out)["boundary_numbers"] == 2
        assert "inside a number, which was then scored whole: 2" in ran.err
        assert len(rows_of(out)) == 12


def test_sampling_is_seeded_and_repeats_differ(cli, tmp_path, tiny_model):
    task = ask(tmp_path, until=[], max_gen_toks=6, do_sample=True, temperature=1.0)
    task.write_text(task.read_text() + "repeats: 9\n")
    for out in ("a", "b"):
        state = random.getstate()
        ran = cli("evaluate", tiny_model, "--tasks", task, "--limit", 2, "--out", tmp_path / out)
        assert "Generating for ask" in ran.err and "it/s" not in ran.err
    assert random.getstate() == state
    first, second = ([s["resps"][0] for s in log_of(tmp_path / out, "ask")] for out in "ab")
    assert first == second
    assert [len(set(draws)) for draws in first] == [9, 9]


def test_groups_and_lm_evals_own_names(cli, tmp_path, tiny_model, monkeypatch):
    """`arc_easy` is lm-eval's own file; only where its rows come from is changed."""
    import datasets

    rows = [
        {
            "question": row["question"],
            "choices": {"text": row["choices"], "label": list("ABCD")},
            "answerKey": "ABCD"[row["answer"]],
        }
        for row in material.questions(5)
    ]
    load_dataset = datasets.load_dataset

    def load(path, **options):
        if path != "allenai/ai2_arc":
            return load_dataset(path, **options)
        return dict.fromkeys(["train", "validation", "test"], datasets.Dataset.from_list(rows))

    monkeypatch.setattr(datasets, "load_dataset", load)
    write_task(tmp_path, "choose", material.questions(3), **CHOOSE)
    group = {
        "group": "both",
        "task": ["choose", "arc_challenge"],
        "aggregate_metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "both.yml").write_text(yaml.safe_dump(group))
    out = tmp_path / "out"
    flags = ("--tasks", f"arc_easy,{tmp_path}/both.yml", "--limit", 4, "--shots", 1)
    ran = cli("evaluate", tiny_model, "--out", out, *flags)
    assert manifest_of(out)["tasks"] == {
        "arc_easy": {"shots": 1, "limit": 4, "n": 4},
        "both": {"shots": 1, "limit": 4, "n": 7},
    }
    assert {row["task"] for row in rows_of(out, "tasks/both.parquet")} == {
        "choose",
        "arc_challenge",
    }
    found = rows_of(out, "tasks/arc_easy.parquet")
    assert [row["has_numbers"] for row in found if row["metric"] == "acc,none"] == [True, False] * 2
    assert re.search(r"both: acc +7 ", ran.out)
    ran = cli("evaluate", tiny_model, "--out", out, "--tasks", "arc_esy", code=2)
    assert "Did you mean arc_easy" in ran.err


def test_bad_tasks_are_refused_before_any_work(cli, tmp_path, tiny_model):
    def refused(message, *flags):
        ran = cli("evaluate", tiny_model, "--out", tmp_path / "out", "--tasks", *flags, code=2)
        assert message in ran.err
        assert not (tmp_path / "out").exists()

    docs = material.questions(3)
    (tmp_path / "broken.yaml").write_text("task: [")
    refused("is not an lm-eval task file", tmp_path / "broken.yaml")
    typo = write_task(tmp_path, "typo", docs, **CHOOSE | {"doc_to_text": "{{qestion}}"})
    refused("'qestion' is undefined", typo)
    refused("runs code", write_task(tmp_path, "unsafe", docs, **CHOOSE, unsafe_code=True))
    refused("max_gen_toks", ask(tmp_path, max_gen_toks=512))
    good = write_task(tmp_path, "good", docs, **CHOOSE)
    refused("--shots", good, "--shots", 5)
    refused("holds good twice", f"{good},{tmp_path}/./good.yaml")
    (tmp_path / "good.jsonl").unlink()
    refused("good.jsonl", good)


def test_a_task_whose_data_changed_is_not_taken_for_finished(cli, tmp_path, tiny_model):
    task = write_task(tmp_path, "choose", material.questions(3), **CHOOSE)
    command = ("evaluate", tiny_model, "--tasks", task, "--out", tmp_path / "out")
    cli(*command)
    assert "already finished" in cli(*command).err
    write_task(tmp_path, "choose", material.questions(4), **CHOOSE)
    assert "tasks.choose.sha256" in cli(*command, code=2).err


def test_a_number_that_plain_writes_as_one_token_fits_the_same_budget(cli, tmp_path):
    model = support.save_model(tmp_path / "model", split_digits=False)
    tokenizer = support.save_tokenizer(tmp_path / "model", split_digits=False)
    first = tokenizer.decode(tokenizer.encode(" 42.5")[:1])
    assert first.startswith(" 4")
    texts = ["How much? 42.5\n"]
    learned = material.save_export(tmp_path / "learned", model, "numerologic", learn=texts)
    options = {"doc_to_text": "{{q}}", "doc_to_target": first, "output_type": "generate_until"}
    options |= {"generation_kwargs": {"until": [], "max_gen_toks": 1}}
    options |= {"metric_list": [{"metric": "exact_match", "aggregation": "mean"}]}
    task = write_task(tmp_path, "ask", [{"q": "How much?"}], **options)
    cli("evaluate", learned, "--tasks", task, "--out", tmp_path / "out")
    assert answers(tmp_path / "out") == [first]


def test_invariant_12_a_metric_is_never_fetched_from_the_hub(gpu, tiny_model, tmp_path):
    metrics = [{"metric": "rouge", "aggregation": "mean", "higher_is_better": True}]
    task = write_task(tmp_path, "ask", [{"q": "a", "a": "b"}], **ASK, metric_list=metrics)
    command = ["evaluate", tiny_model, "--tasks", task, "--out", tmp_path / "out"]
    assert "'rouge', which lm-eval does not have" in gpu(partial(cli_offline, code=2), *command).err


@pytest.mark.parametrize("choices", ["choices", ["1", "2"]])
def test_digits_in_a_template_a_label_or_an_example_mark_no_question(
    cli, tmp_path, tiny_model, choices
):
    rows = [("in 1984?", "no"), ("the river?", "no"), ("7?", "no"), ("far?", "42"), ("why?", "no")]
    docs = [
        {"id": index, "question": question, "choices": ["yes", other], "answer": index % 2}
        for index, (question, other) in enumerate(rows)
    ]
    template = "Pick 1 of 2. {{question}}\n1. {{choices[0]}}\n2. {{choices[1]}}\nAnswer:"
    config = CHOOSE | {"doc_to_text": template, "doc_to_choice": choices, "num_fewshot": 3}
    task, out = write_task(tmp_path, "pick", docs, **config), tmp_path / "out"
    cli("evaluate", tiny_model, "--tasks", task, "--out", out)
    marks = {row["index"]: row["has_numbers"] for row in rows_of(out, "tasks/pick.parquet")}
    assert list(marks.values()) == [True, False, True, True, False]
    for sample in log_of(out, "pick"):  # The report reads lm-eval's own logs by the same rule.
        sample["arguments"] = {
            f"gen_args_{index}": {"arg_0": prompt, "arg_1": choice}
            for index, (prompt, choice) in enumerate(sample["arguments"])
        }
        assert has_number(sample) == marks[sample["doc_id"]]


def test_a_number_counts_only_in_a_field_that_is_shown_or_in_the_answer():
    def marked(doc, prompt, target):
        return has_number({"doc": doc, "arguments": [(prompt, {"until": ["2"]})], "target": target})

    assert marked({"a": 12, "b": 35}, "Is 12 + 35 even?", "no")
    assert marked({"text": "In 1984.\n\nWhy?"}, "In 1984.\n\nWhy?", "no")
    assert marked({"q": "How many?"}, "How many?", " 4")
    assert not marked({"q": "Why?", "year": 1984, "grade": 2}, "In 3 words: Why?", "no")


@pytest.mark.usefixtures("svg_only")
def test_a_named_model_and_its_later_task_make_one_arm(cli, tmp_path, mmlu, arms):
    task, first, later = ask(tmp_path, until=["\n"], max_gen_toks=2), tmp_path / "a", tmp_path / "b"
    scoring = ("evaluate", arms["braces"], "--mmlu", mmlu, "--limit", 1, "--out", first)
    cli(*scoring, "--name", "mine")
    assert (
        'name="mine", but you asked for name="other"' in cli(*scoring, "--name=other", code=2).err
    )
    cli("evaluate", arms["braces"], "--tasks", task, "--out", later)
    plan = json.loads((later / "plan.json").read_text())["settings"]
    assert "name" not in plan and "arm" not in manifest_of(later)
    assert list(plan["tasks"]) == ["ask"]
    names = task_names(EvaluateSettings(tasks=["mmlu", str(task), "gsm8k"]))
    assert names == {str(task): "ask", "gsm8k": "gsm8k"}
    cli("report", later, first, "--out", tmp_path / "report")
    data = json.loads((tmp_path / "report" / "report.json").read_text())
    for row in (data["slices"]["all"], *data["tasks"].values()):
        assert list(row["scores"]) == ["mine"]
    assert data["tasks"]
