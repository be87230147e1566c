import csv
import io
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evaluation.scoring.questions import load_questions
from evaluation.settings import EvaluateSettings
from numerologic_core.errors import UsageError
from numerologic_core.mmlu.files import all_subjects
from numerologic_core.mmlu.question_csv import Question, read_csv
from tests import support
from tests.evaluation import material

ROWS = [
    ["Which is it; a, b or c?", "None", "N/A", "007", "1,5", "A"],
    [' She said "café".\nWhy?', "a", " b", "c;d", "1.50", "C"],
    ["Question", "A", "B", "C", "D", "D"],
]
CLEAN = [Question(row[0], tuple(row[1:5]), "ABCD".index(row[5])) for row in ROWS]
HEADER = ["question", "A", "B", "C", "D", "answer"]


def saved(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n", **dialect).writerows(rows)
    return stream.getvalue()


def load(path, **settings):
    return load_questions(EvaluateSettings(mmlu=str(path), **settings))


VARIANTS = {
    "clean": saved(ROWS),
    "bom": "\ufeff" + saved(ROWS),
    "bom before a quote": "\ufeff" + saved(ROWS, quoting=csv.QUOTE_ALL),
    "crlf": saved(ROWS).replace("\n", "\r\n"),
    "cr": saved(ROWS).replace("\n", "\r"),
    "no last line end": saved(ROWS).rstrip(),
    "header": saved([HEADER, *ROWS]),
    "other header": saved([["Question", "1", "2", "3", "4", "Solution"], *ROWS]),
    "pandas": saved([["", *"012345"], *([place, *row] for place, row in enumerate(ROWS))]),
    "title": saved([["My questions"], [], HEADER, *ROWS]),
    "reordered": saved([["id", *HEADER[::-1]], *([7, *row[::-1]] for row in ROWS)]),
    "semicolons": saved(ROWS, delimiter=";"),
    "excel's hint": "sep=;\n" + saved(ROWS, delimiter=";"),
    "title and semicolons": saved([["Mine, all mine"], HEADER, *ROWS], delimiter=";"),
    "header with spaces": ", ".join(HEADER) + "\n" + saved(ROWS),
    "tabs": saved(ROWS, delimiter="\t"),
    "lower case": saved([[*row[:5], row[5].lower()] for row in ROWS]),
    "empty rows and columns": saved(
        [[], *(["", row[0], "", *row[1:], ""] for row in ROWS), [""] * 9, []]
    ),
    "spaces after commas": saved(ROWS, delimiter="~", quoting=csv.QUOTE_ALL).replace("~", ", "),
    "utf-16": saved(ROWS, delimiter="\t").encode("utf-16"),
    "windows-1252": saved(ROWS).encode("cp1252"),
    "all at once": "\ufeff"
    + saved([HEADER, *([*row[:5], row[5].lower()] for row in ROWS)], delimiter=";").replace(
        "\n", "\r\n"
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, variant):
    content = VARIANTS[variant]
    path = tmp_path / "anatomy_test.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert read_csv(path) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved([*ROWS, ["q", "a", "b", "c", "A"]]), "line 5 has 5 of 6 cells"),
        (saved([["q", "a", "b"], *ROWS]), "line 1 has 3 of 6 cells"),
        (saved([HEADER, ROWS[0], ["q", "a", "B"]], delimiter=";"), "line 3 has 3 of 6 cells"),
        ("q, or not,a,b,c,d,A\n", "line 1 has 7 cells"),
        ("q,a,b,c,d,E\n" + saved(ROWS), "line 1: the answer is 'E'"),
        ("q,a,b,c,d,1\n", "line 1: the answer is '1'"),
        ("q,a,,c,d,A\n", "line 1: choice B is empty"),
        ('q,a,b,c,d,A\n"q,a,b,c,d,A\n"q",a,b,c,d,A\n', "line 2: .*quotes"),
        ("q,a,b,c,d,A\n" + "q" * 200_000, "line 2: field larger"),
        ("PK\3\4\0\0", "not UTF-8 text"),
        (saved([HEADER]), "holds no questions"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, content, message):
    (tmp_path / "anatomy_test.csv").write_text(content, encoding="utf-8")
    with pytest.raises(UsageError, match=rf"anatomy_test\.csv.*{message}"):
        load(tmp_path)


def test_every_layout_gives_the_same_questions(tmp_path, mmlu):
    expected = load(mmlu, shots=2)
    assert expected.test["anatomy"] == [
        Question(row["question"], tuple(row["choices"]), row["answer"])
        for row in material.splits()["anatomy", "test"]
    ]
    archive = shutil.copytree(mmlu, tmp_path / "archive" / "data")
    (archive / "test" / "._anatomy_test.csv").write_bytes(b"\0\5")
    (archive / "auxiliary_train").mkdir()
    (archive / "auxiliary_train" / "mc_test.csv").write_text("q,a,b,c,d,A\n")
    (archive / "test" / "anatomy_test.csv").rename(archive / "test" / "Anatomy.CSV")
    hub = material.write_parquets(tmp_path / "hub")
    (hub / "all").mkdir()
    for split in ("test", "dev"):
        tables = [pq.read_table(file) for file in sorted(hub.glob(f"*/{split}-*"))]
        pq.write_table(pa.concat_tables(tables), hub / "all" / f"{split}-00000-of-00001.parquet")
    for path in (mmlu / "test", tmp_path / "archive", hub, hub / "all"):
        assert load(path, shots=2) == expected
    for file in (mmlu / "test" / "anatomy_test.csv", next(hub.glob("anatomy/test-*"))):
        one = load(file, shots=2)
        assert one.test == {"anatomy": expected.test["anatomy"]}
        assert one.dev == {"anatomy": expected.dev["anatomy"]}


def test_a_long_windows_file_is_read_and_a_stray_byte_in_utf8_is_refused(tmp_path, capsys):
    rows = [[f"It’s {n}° in the café – why?", "½", "“b”", "c", "d", "A"] for n in range(300)]
    rows[7][1] = "CAFÉ’s"  # By chance, two of these bytes are also a letter of UTF-8.
    path = tmp_path / "anatomy_test.csv"
    path.write_bytes(saved(rows).encode("cp1252"))
    assert [[row.question, *row.choices, "A"] for row in read_csv(path)] == rows
    assert "read as Windows-1252" in capsys.readouterr().err
    path.write_bytes(saved(ROWS).encode() + b"caf\xe9,a,b,c,d,A\n")
    with pytest.raises(UsageError, match="not UTF-8 text at line 5"):
        read_csv(path)


def test_the_checksum_follows_what_is_asked(mmlu):
    sums = [load(mmlu, **each).record.sha256 for each in ({}, {"limit": 2}, {"shots": 1})]
    assert len(set(sums)) == 3
    assert load(mmlu, limit=99).record.sha256 == sums[0]


def test_bad_folders_are_refused(tmp_path, mmlu, monkeypatch):
    def refused(path, message, **settings):
        with pytest.raises(UsageError, match=message):
            load(path, **settings)

    refused(tmp_path / "nowhere", "does not exist")
    refused(tmp_path, "holds no questions")
    refused(mmlu, "shots=4 .* has 3 for anatomy", shots=4)
    copy = shutil.copytree(mmlu, tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    refused("copy/nowhere", "does not exist")
    shutil.copy(copy / "test" / "anatomy_test.csv", copy / "anatomy_test.csv")
    refused(copy, "both hold anatomy")
    (copy / "anatomy_test.csv").rename(copy / "anatomie_test.csv")
    refused(copy, "anatomie_test.csv: Unknown subject 'anatomie'. Did you mean 'anatomy'")

    file = tmp_path / "virology" / "test-00000-of-00001.parquet"
    support.write_parquet(file, ["q"], column="question")
    refused(file.parent, "has no column 'choices'")
    pq.write_table(pa.table({"question": ["q"], "choices": [list("abcd")], "answer": [4]}), file)
    refused(file.parent, "row 0: the answer is 4")
    pq.write_table(pa.table({"question": ["q"], "choices": [list("abc")], "answer": [0]}), file)
    refused(file.parent, "row 0: `choices` must be a list of four")
    file.write_text("version of a large file")
    refused(file.parent, "not a whole Parquet file")
    monkeypatch.setattr("numerologic_core.mmlu.files.LARGEST_FILE", 10)
    refused(mmlu, "a file of questions may hold")


@support.needs_shared
def test_the_real_mmlu_is_read_cell_for_cell():
    found = load(support.SHARED / "mmlu", shots=5)
    assert list(found.test) == all_subjects()
    assert (len(found.test), found.record.n) == (57, 14_042)
    for subject, rows in found.test.items():
        path = support.SHARED / "mmlu" / "test" / f"{subject}_test.csv"
        with open(path, newline="", encoding="utf-8") as stream:
            original = list(csv.reader(stream))
        assert [[row.question, *row.choices, "ABCD"[row.answer]] for row in rows] == original
