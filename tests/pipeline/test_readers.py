import csv
import gzip
import io
import json
import lzma

import pyarrow as pa
import pytest

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError
from pipeline.sources.reading.readers import MAX_DOCUMENT_BYTES
from tests.pipeline.reading import entries, texts
from tests.support import ROOT, documents, write_parquet

TEXTS = [*documents(30), 'She said "12; or 13", twice', "None"]
LINES = [text.replace("\n", " ") for text in TEXTS]


def jsonl(key="text"):
    return "".join(json.dumps({"id": 1, key: text}, ensure_ascii=False) + "\n" for text in TEXTS)


def table(header=("id", "text"), delimiter=",", end="\n"):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator=end).writerows(
        [header, *enumerate(TEXTS)]
    )
    return stream.getvalue()


def arrow(new, array):
    sink = io.BytesIO()
    with new(sink, pa.schema({"text": array.type})) as writer:
        writer.write_table(pa.table({"text": array}), max_chunksize=7)
    return sink.getvalue()


def zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


SAVED = {
    "clean.jsonl": jsonl(),
    "bom-crlf.jsonl": "\ufeff" + jsonl().replace("\n", "\r\n\r\n"),
    "CASE.JSONL": jsonl("Content").rstrip(),
    "utf16.jsonl": jsonl().encode("utf-16"),
    "c4.json.gz": gzip.compress(jsonl().encode()),
    "two-frames.jsonl.zst": zstd(jsonl()[:999]) + zstd(jsonl()[999:]),
    "array.json.xz": lzma.compress(json.dumps([{"text": text} for text in TEXTS]).encode()),
    "clean.csv": table(),
    "excel.csv": "\ufeff" + table(("ID", "Text "), ";").replace("\n", "\r\n") + ";\r\n",
    "sep.csv": "sep=;\n\n" + table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t").encode("utf-16"),
    "stream.arrow": arrow(pa.ipc.new_stream, pa.array(TEXTS, pa.string_view())),
    "file.arrow": arrow(pa.ipc.new_file, pa.array(TEXTS).dictionary_encode()),
    "lines.txt": "\ufeff" + "\r\n\r\n".join(LINES),
}


@pytest.fixture
def read(make, tmp_path):
    def read(name, content, execution=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return make("out", execution, source=tmp_path / name, match="documents", validation_docs=0)

    return read


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, name):
    assert texts(read(name, SAVED[name])) == (LINES if name.endswith(".txt") else TEXTS)


def with_line(text, number, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[: number - 1], line + "\n", *lines[number - 1 :]])


DAMAGED = {
    "cut.jsonl": (with_line(jsonl(), 20, '{"text": "cut of'), "cut.jsonl, line 20: not JSON"),
    "number.jsonl": (with_line(jsonl(), 3, '{"text": 5}'), "line 3: no text under 'text'"),
    "list.jsonl": (with_line(jsonl(), 3, "[1]"), "line 3: not a JSON object"),
    "short.csv": (with_line(table(), 2, "7"), "short.csv, line 2: 1 cells"),
    "long.csv": (with_line(table(), 2, "7,one,two"), "long.csv, line 2: 3 cells"),
    "quote.csv": (table() + '7,"never closed\n', "bad quoting"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_line_stops_the_job_or_is_listed(read, name):
    content, place = DAMAGED[name]
    with pytest.raises(UsageError, match=f"{place}.*skip_bad=True"):
        read(name, content)
    out = read(name, content, {"skip_bad": True})
    assert texts(out) == TEXTS
    (listed,) = Dataset(out).manifest.corpus.damaged
    assert place in listed


@pytest.mark.parametrize("name", ["x.parquet", "x.jsonl.gz", "x.jsonl.zst", "x.arrow"])
def test_a_cut_off_file_stops_the_job_or_is_listed(make, tmp_path, name):
    good = write_parquet(tmp_path / "source/good.parquet", documents(50, seed=1))
    whole = {"parquet": good.read_bytes(), "gz": SAVED["c4.json.gz"], "zst": zstd(jsonl())}
    content = whole.get(name.split(".")[-1], SAVED["stream.arrow"])
    (good.parent / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(UsageError, match=f"Damaged input: .*{name}"):
        make(source=good.parent, match="documents")
    manifest = Dataset(
        make("out", {"skip_bad": True}, source=good.parent, match="documents")
    ).manifest
    assert len(manifest.corpus.damaged) == 1 and manifest.corpus.documents >= 50 - 8


def test_a_damaged_row_group_costs_only_its_own_rows(make, tmp_path):
    source = write_parquet(
        tmp_path / "a.parquet", documents(90), row_group_size=30, write_page_checksum=True
    )
    content = bytearray(source.read_bytes())
    content[len(content) // 2] ^= 0xFF
    source.write_bytes(content)
    out = make("out", {"skip_bad": True}, source=source, match="documents", validation_docs=0)
    assert texts(out) == documents(90)[:30] + documents(90)[60:]
    assert "rows 30 to 59" in Dataset(out).manifest.corpus.damaged[0]


def test_a_mended_file_lets_the_same_command_finish(make, tmp_path):
    lines = [json.dumps({"text": text}) for text in documents(300)]
    (source := tmp_path / "a.jsonl").write_text("\n".join([*lines, "{oops"]))
    with pytest.raises(UsageError, match="line 301"):
        make(source=source, match="documents")
    source.write_text("\n".join(lines[1:]))
    assert texts(make(source=source, match="documents")) == texts(
        make("new", source=source, match="documents")
    )


def test_unusable_documents_are_left_out_of_every_arm_and_counted(make, tmp_path):
    bad = [None, b"", " \n\u3000".encode(), b"caf\xe9 12", b"a" * (MAX_DOCUMENT_BYTES + 1)]
    cells = pa.array([*bad, *(text.encode() for text in TEXTS)], pa.binary()).view(pa.string())
    out = make(
        source=write_parquet(tmp_path / "a.parquet", cells), match="documents", validation_docs=0
    )
    assert texts(out) == texts(out, "numerologic") == TEXTS
    assert entries(out, "plain")[0]["row"] == len(bad)
    assert Dataset(out).manifest.corpus.left_out == {
        "null": 1,
        "blank": 2,
        "not UTF-8": 1,
        "over 10 MiB": 1,
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("object.json", '{\n"text": "a"\n}', "spreads a JSON object over several lines"),
        ("title.csv", "My corpus\n" + table(), "Its header has: My corpus"),
        ("numbers.arrow", arrow(pa.ipc.new_stream, pa.array([1])), "holds int64, not text"),
        ("empty.txt", "", "no usable document"),
        ("russian.txt", "Привет, это пять рублей".encode("cp1251"), "all are not UTF-8"),
        ("sheet.xlsx", "PK", "no data file"),
    ],
    ids=lambda value: str(value)[:14],
)
def test_what_cannot_be_read_is_named(read, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(name, content)


def test_folders_and_globs_take_the_data_and_not_what_lies_beside_it(make, tmp_path):
    source = tmp_path / "my [2024] corpus"
    write_parquet(source / "deep/a.parquet", TEXTS[:10])
    (source / "b.parquet").symlink_to(write_parquet(tmp_path / "blob", TEXTS[10:]))
    for name in ("README.txt", "state.json", "._b.parquet", "notes.md"):
        (source / name).write_text("not data")
    options = {"match": "documents", "validation_docs": 0}
    assert sorted(texts(make("folder", source=source, **options))) == sorted(TEXTS)
    assert texts(make("glob", source=f"{tmp_path}/my*/**/a.*", **options)) == TEXTS[:10]


def test_our_outputs_inside_the_source_are_not_read_and_other_data_is_named(make, tmp_path, capsys):
    write_parquet(tmp_path / "a.parquet", TEXTS)
    (tmp_path / "b.jsonl.lz4").touch()
    options = {"source": tmp_path, "match": "documents", "validation_docs": 0}
    assert texts(make("first", **options)) == texts(make("second", **options)) == TEXTS
    assert "are not read: 1, such as b.jsonl.lz4" in capsys.readouterr().err


def test_the_options_for_reading_reach_the_build_and_its_plan(cli, tiny_model, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "a.tsv").write_text('q\ta\n"Two and 2?\tIt is 4.\n')
    (source / "b.md").write_text("It was\nin 1884.\n")
    command = ["build", "--source", source, "--tokenizer", tiny_model, "--out", tmp_path / "out"]
    command += ["--tokens=all", "--match=documents", "--validation-docs=0", "--seq-len=8"]
    command += ["--text-column=q", "--text-column=a", "--quoting=none"]
    cli(*command, "--whole-files")
    assert sorted(texts(tmp_path / "out")) == ['"Two and 2?\nIt is 4.', "It was\nin 1884.\n"]
    cli(*command, "--whole-files")
    assert "was built with whole_files=true" in cli(*command, code=2).err


def test_a_plan_without_the_newer_options_is_spelt_as_version_1_spelt_it(make):
    stored = json.loads((ROOT / "tests/stored/v1/dataset/plan.json").read_text())["settings"]
    plan = json.loads((make(text_column=["content"]) / "plan.json").read_text())["settings"]
    assert plan["text_column"] == "content" and not {"whole_files", "quoting"} & plan.keys()
    assert plan.keys() >= stored.keys()


def test_many_damaged_lines_are_all_counted(make, tmp_path):
    (source := tmp_path / "a.jsonl").write_text(jsonl() + "oops\n" * 1010)
    corpus = Dataset(
        make("out", {"skip_bad": True}, source=source, unit_bytes=10**6)
    ).manifest.corpus
    assert (corpus.damaged_count, len(corpus.damaged)) == (1010, 1000)
