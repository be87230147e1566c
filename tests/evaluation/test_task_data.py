"""`--task-data`: lm-eval's own tasks on local files."""

import csv
import json
import shutil
from pathlib import Path

import lm_eval
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from evaluation.scoring.tasks import load_tasks, task_names
from evaluation.settings import EvaluateSettings
from numerologic_core.errors import UsageError
from tests import support
from tests.evaluation import material
from tests.evaluation.material import rows_of
from tests.pretend_gpu import cli as cli_offline

TEST = [{"question": f'café, "{n}" + 1?', "answer": f"None\n#### {n + 1}"} for n in range(4)]
TRAIN = [{"question": f"{n} + 2?", "answer": f"#### {n + 2}"} for n in range(6)]
CHOOSE = {"output_type": "multiple_choice", "doc_to_text": "question", "doc_to_target": "answer"}


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(rows, str):
        path.write_text(rows)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="", encoding="utf-8-sig") as stream:
            writer = csv.DictWriter(stream, rows[0], delimiter=";\t"[path.suffix == ".tsv"])
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def folder_of(folder, files):
    for name, rows in files.items():
        write(folder / name, rows)
    return folder


def load(path, task="gsm8k", **settings):
    task = str(task)
    return load_tasks(EvaluateSettings(tasks=[task], task_data={task: str(path)}, **settings))[0]


@pytest.fixture
def data(tmp_path):
    return folder_of(tmp_path / "data", {"test.jsonl": TEST, "train.jsonl": TRAIN})


def test_scores_equal_those_of_a_task_file_and_the_files_may_move(cli, data, tmp_path):
    model = support.save_model(tmp_path / "model", context=512)
    files = {split: str(data / f"{split}.jsonl") for split in ("test", "train")}
    config = {
        "include": str(Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml"),
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": files, "cache_dir": str(tmp_path / "cache")},
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    common, local, own = ("evaluate", model, "--limit", 2), tmp_path / "local", tmp_path / "own"
    cli(*common, "--tasks", tmp_path / "own.yaml", "--out", own)
    command = (*common, "--tasks", "gsm8k", "--out", local, "--task-data")
    cli(*command, f"gsm8k={data}")
    assert rows_of(local, "tasks/gsm8k.parquet") == rows_of(own, "tasks/gsm8k.parquet")
    assert (local / "tasks/gsm8k.jsonl").read_text() == (own / "tasks/gsm8k.jsonl").read_text()
    assert str(data) not in (local / "plan.json").read_text()

    moved = Path(shutil.move(data, tmp_path / "moved"))
    assert "already finished" in cli(*command, f"gsm8k={moved}").err
    write(moved / "train.jsonl", TRAIN[::-1])
    assert "tasks.gsm8k.sha256" in cli(*command, f"gsm8k={moved}", code=2).err
    settings = EvaluateSettings(tasks="gsm8k", task_data="gsm8k=absent")
    assert task_names(settings) == {"gsm8k": "gsm8k"}


def test_invariant_12_local_data_open_no_connection(gpu, tiny_model, data, tmp_path):
    hub = {"dataset_path": "someone/sums", "doc_to_choice": ["yes", "no"], "doc_to_target": 0}
    task = material.write_task(tmp_path, "sums", [], **CHOOSE | hub)
    flags = ["--tasks", task, "--task-data", f"{task}={data}", "--out", tmp_path / "out"]
    gpu(cli_offline, "evaluate", tiny_model, "--device", "cpu", *flags)
    assert material.manifest_of(tmp_path / "out")["tasks"]["sums"]["n"] == len(TEST)


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"test.csv": TEST, "train.tsv": TRAIN}, ""),
        ({"gsm8k_test.json": TEST, "GSM8K-Train.jsonl": TRAIN}, "gsm8k_test.json"),
        ({"test.jsonl": TEST, "test_socratic.jsonl": TRAIN, "train.jsonl": TRAIN}, ""),
        ({"data/test/0.parquet": TEST, "data/train/0.parquet": TRAIN}, ""),
        (
            {
                "main/test-00000-of-00002.parquet": TEST[:1],
                "main/test-00001-of-00002.parquet": TEST[1:],
                "main/train-00000-of-00001.parquet": TRAIN,
                "socratic/test-00000-of-00001.parquet": TRAIN,
            },
            "",
        ),
    ],
)
def test_every_layout_gives_the_same_questions_and_examples(data, tmp_path, files, given):
    assert load(folder_of(tmp_path / "other", files) / given).sha256 == load(data).sha256


def test_without_examples_any_one_file_will_do(tmp_path):
    write(tmp_path / "mine.csv", "question,answer\n007,1\nNone,-2\n")
    task = load(tmp_path / "mine.csv", shots=0).loaded["tasks"]["gsm8k"]
    assert list(task.eval_docs) == [
        {"question": "007", "answer": 1},
        {"question": "None", "answer": -2},
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.jsonl": TEST}, "split 'train', which holds its solved examples.*shots"),
        ({"train.jsonl": TRAIN}, "split 'test', which holds its questions"),
        ({"socratic/test.jsonl": TEST}, "main/test-00000-of-00001.parquet"),
        ({"test.jsonl": TEST, "test.csv": TEST}, "several files for the split 'test'"),
        ({"test-00000-of-00002.parquet": TEST}, "their names say that it has 2"),
        ({}, "no such file or folder"),
    ],
)
def test_a_split_that_is_missing_or_in_doubt_is_refused(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        load(folder_of(tmp_path / "data", files))


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("test.jsonl", [{"q": "a", "answer": "b"}], "reads: 'question'.*test.jsonl has 'q', 'an"),
        ("train.jsonl", [{"question": "a"}] * 5, "reads: 'answer'.*train.jsonl has 'question'"),
        ("train.jsonl", TRAIN[:2], "has 2 solved examples, and is to show 5"),
        ("test.jsonl", [*TEST, {"answer": "1"}], "test.jsonl, row 5: 'question' is empty"),
        ("train.csv", "question,answer\na,b\nc,\n", "train.csv, row 2: 'answer' is empty"),
        ("test.jsonl", '{"question": "a"}\n\n{"que', "line 3 is not valid JSON"),
        ("test.jsonl", "7\n", "must be a JSON object"),
        ("test.jsonl", [*TEST, {"question": "a", "answer": 1}], "each column has one type"),
        ("test.jsonl", "\n", "holds no rows"),
        ("test.parquet", "version https://git-lfs", "git lfs pull"),
        ("test.csv", "question,answer\na,b,c\n", "line 2 has 3 cells"),
        ("test.csv", 'question,answer\n"a,b\nc,d\n', "Check the quotes"),
        ("test.csv", "question,answer,answer\na,b,c\n", "two columns named 'answer'"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(data, name, rows, message):
    (data / name).with_suffix(".jsonl").unlink()
    write(data / name, rows)
    with pytest.raises(UsageError, match=message):
        load(data)


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("a.jsonl", {}, "lacks a column that the task reads: 'answer'"),
        ("a.jsonl", {"answer": 2}, "row 2: the answer 2 is neither"),
        ("a.csv", {"answer": 1}, "the choices are not a list"),
    ],
)
def test_choices_that_lm_eval_would_misread_are_refused(tmp_path, name, row, message):
    task = material.write_task(tmp_path, "choose", [], **CHOOSE, doc_to_choice="choices")
    last = {"question": "why?", "choices": ["a", "b"]} | row
    write(tmp_path / name, [last | dict.fromkeys(row, 0), last])
    with pytest.raises(UsageError, match=message):
        load(tmp_path / name, task)


@pytest.mark.parametrize(
    ("tasks", "name", "message"),
    [
        ("arc_easy", "gsm8k", "gsm8k is not among .*tasks"),
        ("gsm8k", "gsm8", "Did you mean 'gsm8k'"),
        ("gsm8", "gsm8", "lm-eval has no task 'gsm8'"),
        ("mmlu", "mmlu", "give MMLU's files as"),
        ("ai2_arc", "ai2_arc", "stands for several tasks"),
        ("squadv2", "squadv2", "has its own code for its data"),
    ],
)
def test_a_name_that_takes_no_files_is_refused(data, tasks, name, message):
    with pytest.raises(UsageError, match=message):
        load_tasks(EvaluateSettings(tasks=tasks, task_data={name: str(data)}))
