import json
import re
import shutil

import pytest

from evaluation.scores import QUESTIONS_SCHEMA
from evaluation.scoring import lm
from evaluation.scoring.summary import figures
from numerologic_core.mmlu.files import task_folder
from numerologic_core.modeling import loading
from numerologic_core.modeling.loading import load_model
from tests import support
from tests.evaluation import material
from tests.evaluation.material import manifest_of, rows_of


@pytest.mark.parametrize(
    ("style", "shots", "context"), [("letters", 0, 512), ("cloze", 2, 512), ("letters", 3, 150)]
)
def test_plain_scores_are_those_of_stock_lm_eval(cli, tmp_path, mmlu, style, shots, context):
    from lm_eval.tasks import TaskManager

    model = support.save_model(tmp_path / "model", context=context)
    out = tmp_path / "scores"
    cli("evaluate", model, "--mmlu", mmlu, "--out", out, "--style", style, "--shots", shots)

    manager = TaskManager(include_path=task_folder(style), include_defaults=False)
    suffix = "_continuation" * (style == "cloze")
    names = {subject: f"mmlu_{subject}{suffix}" for subject in material.SUBJECTS}
    local = {
        "dataset_path": str(material.write_parquets(tmp_path / "hub")),
        "dataset_kwargs": {"cache_dir": str(tmp_path / "cache")},
    }
    tasks = [manager.task_index[name].cfg | local for name in names.values()]
    stock = material.stock_results(material.stock_lm(model), tasks, num_fewshot=shots)

    rows = rows_of(out)
    assert len(rows) == 12
    assert list(rows[0])[:7] == QUESTIONS_SCHEMA.names
    for row in rows:
        sample = stock["samples"][names[row["subject"]]][row["index"]]
        assert {key: row[key] for key in sample["doc"]} == sample["doc"]
        expected = [logprob for logprob, _ in sample["filtered_resps"]]
        assert row["logprobs"] == pytest.approx(expected, abs=1e-4)
        assert row["correct"] == sample["acc"]
    ours = json.loads((out / "lm-eval-results.json").read_text())
    assert ours["results"]["mmlu" + suffix]["acc,none"] == pytest.approx(
        sum(row["correct"] for row in rows) / 12
    )
    for name in names.values():
        for key in ("description", "doc_to_text", "doc_to_choice", "num_fewshot"):
            assert ours["configs"][name][key] == stock["configs"][name][key]
    assert (manifest_of(out)["truncated_prompts"] > 0) == (context < 512)


def test_invariant_8_lm_eval_scores_the_codecs_ids_in_the_runs_format(
    cli, tmp_path, mmlu, arms, monkeypatch
):
    requests, spans = [], []
    loglikelihood, score_spans = lm.CodecLM.loglikelihood, lm.score_spans

    def see_requests(self, asked):
        requests.extend(request.args for request in asked)
        return loglikelihood(self, asked)

    def see_spans(model, given, *others):
        spans.extend(given)
        return score_spans(model, given, *others)

    monkeypatch.setattr(lm.CodecLM, "loglikelihood", see_requests)
    monkeypatch.setattr(lm, "score_spans", see_spans)
    ids = {}
    for format, model in arms.items():
        requests.clear(), spans.clear()
        cli("evaluate", model, "--mmlu", mmlu, "--out", tmp_path / format)
        assert manifest_of(tmp_path / format)["model"]["format"] == format
        codec = load_model(model).codec
        ids[format] = [codec.encode(context + choice) for context, choice in requests]
        assert sorted(span.ids.tolist() for span in spans) == sorted(ids[format])

    has_digit = [bool(re.search("[0-9]", context)) for context, _ in requests]
    assert sum(has_digit) == len(has_digit) / 2 == 24
    for format in ("numerologic", "braces"):
        assert [a != b for a, b in zip(ids["plain"], ids[format], strict=True)] == has_digit
    # `braces` has the very same weights as `plain`, so only the format can move a score.
    for plain, braces in zip(
        *(rows_of(tmp_path / arm) for arm in ("plain", "braces")), strict=True
    ):
        assert plain["question"] == braces["question"]
        digit = re.search("[0-9]", plain["question"] + "".join(plain["choices"]))
        assert (plain["logprobs"] != pytest.approx(braces["logprobs"], abs=5e-6)) == bool(digit)


def test_cloze_flags_the_questions_whose_choices_pay_for_different_markers(
    cli, tmp_path, mmlu, arms
):
    ran = cli(
        "evaluate", arms["numerologic"], "--mmlu", mmlu, "--out", tmp_path, "--style", "cloze"
    )
    assert [row["uneven_numbers"] for row in rows_of(tmp_path)] == [False, False, True, False] * 3
    assert re.search(r"where some choices hold more numbers +3 ", ran.out)


def test_prompts_that_rewriting_pushes_past_the_window_are_counted(cli, tmp_path, tiny_model):
    rows = ["the,a,b,c,d,A", "1 " * 30 + ",a,b,c,d,A", "the " * 300 + ",a,b,c,d,A"]
    (tmp_path / "anatomy_test.csv").write_text("\n".join(rows))
    for format, counts in (("plain", (1, 0)), ("numerologic", (2, 1))):
        model = material.save_export(tmp_path / format, tiny_model, format, context=200)
        out = tmp_path / f"{format}-scores"
        ran = cli("evaluate", model, "--mmlu", tmp_path / "anatomy_test.csv", "--out", out)
        manifest = manifest_of(out)
        assert (manifest["truncated_prompts"], manifest["truncated_by_rewriting"]) == counts
        assert "200 tokens: {}, of which {} only".format(*counts) in ran.err


def test_a_labelled_sample_needs_no_dev_split_and_is_never_called_mmlu(cli, tmp_path, tiny_model):
    sample = material.write_csvs(tmp_path / "sample", only=["test"])
    command = ("evaluate", tiny_model, "--mmlu", sample, "--label", "Sample [red]questions")
    for _ in ("new", "finished"):
        ran = cli(*command, "--out", tmp_path / "scores", "--limit", 3)
        assert re.search(r"Sample \[red\]questions \(letters, 0-shot\): accuracy +9 ", ran.out)
        assert "mmlu" not in (ran.out + ran.err).replace(str(tmp_path), "").lower()
    assert "Lower --shots" in cli(*command, "--out", tmp_path / "x", "--shots", 1, code=2).err


def test_a_finished_folder_loads_no_model_even_after_everything_moved(
    cli, tmp_path, mmlu, tiny_model, monkeypatch
):
    first = cli("evaluate", tiny_model, "--mmlu", mmlu, "--out", tmp_path / "a")
    assert "Only 3 of MMLU's 57 subjects" in first.err
    (tmp_path / "a").rename(tmp_path / "b")
    model = shutil.copytree(tiny_model, tmp_path / "model")
    parquet = material.write_parquets(tmp_path / "hub")
    monkeypatch.setattr("numerologic_core.modeling.loading.load_model", None)
    again = cli("evaluate", model, "--mmlu", parquet, "--out", tmp_path / "b")
    assert again.out == first.out
    assert "already finished" in again.err


def test_other_settings_are_refused_by_name_and_change_nothing(cli, tmp_path, mmlu, arms):
    cli("evaluate", arms["plain"], "--mmlu", mmlu, "--out", tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for model, flags, named in (
        ("plain", ["--limit", 2], "questions.limit=null, but you asked for questions.limit=2"),
        (
            "plain",
            ["--style", "cloze"],
            'questions.style="letters", but you asked for questions.style="cloze"',
        ),
        ("braces", [], 'format="plain", but you asked for format="braces"'),
    ):
        ran = cli("evaluate", arms[model], "--mmlu", mmlu, "--out", tmp_path, *flags, code=2)
        assert named in ran.err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--limit", "0"], "--limit: "),
        (["--limit", "0.5"], "--limit: '0.5' is not a count"),
        (["--shots", "-1"], "--shots: "),
        (["--style", "close"], "--style: Input should be 'letters', 'cloze' or 'both'"),
        (["--task-data", "gsm8k"], "--task-data: 'gsm8k' is not TASK=PATH"),
        (["--task-data", "gsm8k="], "gsm8k needs the path of its files"),
        (["--task-data", "=data"], "is given to no task"),
        (["--task-data", "a=b", "--task-data", "a=c"], "a is given two paths"),
        (["--dtype", "int8"], "--dtype: "),
        (["--mmlu", "./nowhere"], "--mmlu ./nowhere does not exist"),
        (["--dataset", "./nowhere"], "does not exist"),
        (["--tasks", "nowhere.yaml"], "no task file at nowhere.yaml"),
        (["--tasks", "mmlu_continuation"], "style cloze"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(cli, tmp_path, mmlu, tiny_model, flags, message):
    ran = cli("evaluate", tiny_model, "--mmlu", mmlu, "--out", tmp_path / "out", *flags, code=2)
    assert message in ran.err
    assert ran.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_bad_model_or_a_folder_of_other_things_is_left_alone(cli, tmp_path, mmlu, tiny_model):
    out = tmp_path / "out"
    ran = cli("evaluate", tmp_path / "nowhere", "--mmlu", mmlu, "--out", out, code=2)
    assert "no model folder" in ran.err
    broken = shutil.copytree(tiny_model, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut short")
    assert "usable model" in cli("evaluate", broken, "--mmlu", mmlu, "--out", out, code=2).err
    assert not out.exists()
    ran = cli("evaluate", tiny_model, "--mmlu", mmlu, "--out", tmp_path, code=2)
    assert "holds something else" in ran.err
    assert [file.name for file in tmp_path.iterdir()] == ["broken"]


def test_a_diverged_model_fails_instead_of_scoring_at_chance(cli, tmp_path, mmlu, tiny_model):
    model, tokenizer, *_ = load_model(tiny_model)
    model.model.norm.weight[0] = float("nan")
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    ran = cli("evaluate", tmp_path / "model", "--mmlu", mmlu, "--out", tmp_path / "out", code=1)
    assert "not numbers" in ran.err
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_bfloat16_is_recorded_and_close(cli, tmp_path, mmlu, tiny_model):
    found = {}
    for dtype in ("float32", "bfloat16"):
        cli("evaluate", tiny_model, "--mmlu", mmlu, "--out", tmp_path / dtype, "--dtype", dtype)
        assert manifest_of(tmp_path / dtype)["dtype"] == dtype
        found[dtype] = [value for row in rows_of(tmp_path / dtype) for value in row["logprobs"]]
    assert found["bfloat16"] != found["float32"]
    assert found["bfloat16"] == pytest.approx(found["float32"], abs=0.05)


@support.needs_shared
def test_smollm2_matches_the_reference(cli, tmp_path):
    """Five subjects of the 57, which take two minutes in all."""
    subjects = ("abstract_algebra", "anatomy", "global_facts", "marketing", "world_religions")
    (tmp_path / "test").mkdir()
    for subject in subjects:
        shutil.copy(support.SHARED / "mmlu" / "test" / f"{subject}_test.csv", tmp_path / "test")
    out = tmp_path / "out"
    cli("evaluate", "HuggingFaceTB/SmolLM2-135M", "--mmlu", tmp_path / "test", "--limit", 4,
        "--out", out, "--dtype", "float32")  # fmt: skip
    lines = (support.SHARED / "reference" / "smollm2-135m-mmlu-limit4.jsonl").read_text()
    reference = [row for row in map(json.loads, lines.splitlines()) if row["subject"] in subjects]
    assert len(reference) == 20
    for row, expected in zip(rows_of(out), reference, strict=True):
        logprobs = pytest.approx(expected["logprobs"], abs=1e-3)
        assert {key: row[key] for key in expected} == expected | {"logprobs": logprobs}


def test_held_out_text_can_be_scored_alone(cli, tmp_path, tiny_model, tiny_dataset):
    command = ["evaluate", tiny_model, "--tasks", "none", "--out", tmp_path / "out"]
    assert "Add --dataset" in cli(*command, code=2).err
    cli(*command, "--dataset", tiny_dataset)
    tables = {file.name for file in (tmp_path / "out").glob("*.parquet")}
    assert tables == {"heldout.parquet", "numbers.parquet"}


def test_both_styles_load_the_model_once_and_equal_each_style_alone(
    cli, tmp_path, mmlu, arms, monkeypatch
):
    command = ["evaluate", arms["numerologic"], "--mmlu", mmlu, "--shots", 1]
    letters, cloze, both = (tmp_path / style for style in ("letters", "cloze", "both"))
    for out in (letters, cloze):
        cli(*command, "--style", out.name, "--out", out)
    loads = []
    monkeypatch.setattr(loading, "load_model", lambda *args: loads.append(1) or load_model(*args))
    ran = cli(*command, "--style", "both", "--out", both)
    assert len(loads) == 1
    assert rows_of(both) == rows_of(letters)
    assert rows_of(both, "cloze.parquet") == rows_of(cloze)
    assert manifest_of(both)["questions"] == manifest_of(letters)["questions"]
    assert manifest_of(both)["cloze"] == manifest_of(cloze)["questions"]
    assert "cloze" not in manifest_of(cloze)
    assert figures(both) == figures(cloze) | figures(letters) | {
        "mmlu_cloze": figures(cloze)["mmlu"]
    }
    assert "(letters, 1-shot)" in ran.out and "(cloze, 1-shot)" in ran.out
    assert 'style="both", but you asked for' in cli(*command, "--out", both, code=2).err
