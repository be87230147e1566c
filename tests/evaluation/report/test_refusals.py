import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.evaluation.report.made_up import heldout, outcomes, questions, task, write

ROWS = questions(6)
RIGHT = outcomes(len(ROWS), 0)


@pytest.fixture
def refused(cli, tmp_path):
    def run(*args):
        result = cli("report", *args, "--out", tmp_path / "out", code=2)
        assert not (tmp_path / "out").exists() and not result.out
        assert result.err.count("\n") == 1
        return result.err

    return run


def changed(**fields):
    return [*ROWS[:7], ROWS[7] | fields, *ROWS[8:]]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"asked": {"style": "cloze"}}, "prompt style (letters against cloze)"),
        ({"asked": {"shots": 5}}, "shots (0 against 5)"),
        ({"asked": {"label": "a sample"}}, "questions (MMLU against a sample)"),
        ({"rows": questions(4)}, "questions (36 against 24 in all; 6 against 4 in anatomy)"),
        ({"rows": changed(question="Why?")}, "`question` of college_physics, row 1"),
        ({"rows": changed(choices=list("wxyz"))}, "`choices` of college_physics, row 1"),
        ({"rows": changed(answer=3)}, "`answer` of college_physics, row 1"),
        ({"rows": changed(index=0)}, "more than one score for college_physics 0"),
        ({"rows": []}, "the second has none"),
        ({"heldout": heldout(0, documents=9)}, "held-out documents"),
        ({"tasks": {"sums": (5, task([1, 0]))}}, "shots of sums (0 against 5)"),
        ({"tasks": {"sums": (0, task([1]))}}, "questions of sums (2 scores against 1)"),
        ({"tasks": {"sums": (0, task([1, 0]) | {"doc_hash": ["0", "x"]})}}, "`doc_hash` of row 1"),
        ({"tasks": {"sums": (0, task([1, 0]) | {"prompt_hash": ["p", "q"]})}}, "prompts of sums"),
    ],
)
def test_scores_that_differ_are_refused_naming_the_difference(refused, tmp_path, second, message):
    usual = {"rows": ROWS, "heldout": heldout(0), "tasks": {"sums": (0, task([1, 0]))}}
    first, other = usual, usual | second
    paths = [
        write(tmp_path / name, correct=RIGHT[: len(fields["rows"])], **fields)
        for name, fields in (("a", first), ("b", other))
    ]
    assert message in refused(*paths)


def test_paths_that_hold_no_finished_scores(refused, tmp_path):
    good = write(tmp_path / "all" / "a", ROWS, RIGHT)
    assert "does not exist" in refused(good, tmp_path / "nowhere")
    assert "given twice" in refused(good, good)
    assert f"Did you mean {tmp_path}/all/*?" in refused(tmp_path / "all")
    assert "neither a results file" in refused(good / "questions.parquet")
    assert "Did you mean 'hendrycks'?" in refused(good, "--categories", "hendricks")
    assert "nothing to compare" in refused(write(tmp_path / "empty"))
    begun = shutil.copytree(good, tmp_path / "begun")
    (begun / "manifest.json").rename(begun / "plan.json")
    assert "unfinished" in refused(good, begun)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda table: table.slice(1), "35 rows, and the manifest counts 36"),
        (lambda table: table.drop_columns("correct"), "correct"),
        (lambda table: table.set_column(6, "correct", pa.nulls(36)), "`correct` has values"),
        (lambda table: table.set_column(5, "logprobs", [[[float("nan")] * 4] * 36]), "NaN"),
        (lambda table: table.set_column(3, "choices", [[["a"]] * 36]), "four choices"),
    ],
)
def test_damaged_scores(refused, tmp_path, damage, message):
    file = write(tmp_path / "a", ROWS, RIGHT) / "questions.parquet"
    pq.write_table(damage(pq.read_table(file)), file)
    assert message in refused(file.parent)
    file.write_bytes(b"PAR1")
    assert f"Cannot read {file}" in refused(file.parent)
    file.unlink()
    assert f"{file} is missing" in refused(file.parent)


def test_a_folder_of_other_things_is_never_written_to(cli, tmp_path):
    scores = write(tmp_path / "a", ROWS, RIGHT)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "report.md").write_text("mine")
    for out, message in ((tmp_path / "mine", "something else"), (scores, "something else")):
        assert message in cli("report", scores, "--out", out, "--replace", code=2).err
    assert (tmp_path / "mine" / "report.md").read_text() == "mine"
