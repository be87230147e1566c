"""Each kind of file is read exactly, or refused with the cause."""

import bz2
import gzip
import io
import json
import lzma
import random
import tracemalloc

import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from numerologic_core.errors import UsageError
from numerologic_core.text_files import SAMPLE_BYTES
from pipeline.source_settings import Reading
from pipeline.sources.files.listing import list_source
from pipeline.sources.reading import json_files, readers

TEXTS = ["A café paid 12 €.", "  It’s 3, or “4”.", "Plain 7"]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def items(path, **options):
    reading = Reading.parse(options)
    (file,) = list_source(str(path), reading=reading).files
    return readers.read(readers.Part(file=file), reading)


@pytest.fixture
def read(tmp_path):
    """Return each row's text, or for an unusable row `!` and why."""

    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = []
        for item in items(tmp_path / name, **options):
            if isinstance(item, readers.Unusable):
                rows.append(f"!{item.message}".replace(f"{tmp_path}/", ""))
            else:
                rows += [text and text.decode(errors="replace") for text in item.texts.to_pylist()]
        return rows

    return read


def saved(name, rows):
    stream = io.BytesIO()
    if name.endswith(".jsonl"):
        return "".join(json.dumps(row) + "\n" for row in rows)
    if name.endswith(".json"):
        return json.dumps(rows, indent=1)
    write = pq.write_table if name.endswith(".parquet") else feather.write_feather
    write(pa.Table.from_pylist(rows), stream)
    return stream.getvalue()


# CSV and TSV

UNQUOTED = ['"We met in 1911, she wrote.', "And so 2.", 'A 14" screen', '"Go," he said.']


def tsv(texts):
    return "id\ttext\n" + "".join(f"{number}\t{text}\n" for number, text in enumerate(texts))


@pytest.mark.parametrize("texts", [UNQUOTED, UNQUOTED[:3], UNQUOTED[:2], UNQUOTED[3:]])
def test_a_tsv_that_quotes_nothing_is_refused_with_the_option_that_reads_it(read, texts):
    for row in read("a.tsv", tsv(texts)):
        assert row.startswith("!a.tsv, lines") and "quoting='none'" in row
    assert read("a.tsv", tsv(texts), quoting="none") == texts


def test_quoted_cells_may_hold_line_breaks_and_tabs(read):
    texts = ["one\ntwo", "if x:\n\treturn 1", "a\tb\nc"]
    assert read("a.tsv", tsv(f'"{text}"' for text in texts)) == texts
    assert read("a.tsv", tsv(['"one\n1\ttwo"']), quoting="standard") == ["one\n1\ttwo"]
    assert read("a.csv", 'id,text\n1,"one\n2, or 3"\n') == ["one\n2, or 3"]


@pytest.mark.parametrize(
    "content",
    [
        '"Size, cm",text\n1,  a 1\n2, b\n',
        "text,Size; cm,x\n  a 1,1,1\n b,2,2\n",
        "text;Size, cm\n  a 1;1,5\n b;2,5\n",
        "text\tSize, cm, net\n  a 1\t1\n b\t2\n",
        "text|Ann's|Bo's\n  a 1|1|1\n b|2|2\n",
        'id, text\n1, "  a 1"\n2, " b"\n',
        "text\n  a 1\n b\n",
        "text,note\n  a 1,x,\n b,y,\n",
        "id,text\n1,  a 1,,\n2, b\n",
    ],
)
def test_a_header_decides_the_delimiter_and_cells_keep_their_spaces(read, content):
    assert read("a.csv", content) == ["  a 1", " b"]


@pytest.mark.parametrize("more", ["", "8,fine,\n"])
def test_a_row_that_an_unquoted_comma_has_shifted_is_damaged(read, more):
    first, *rest = read("a.csv", "id,text,note\n7,Some 2,500 came,\n" + more)
    assert first.startswith("!a.csv, line 2: 4 cells under 3 names")
    assert rest == (["fine"] if more else [])


# Encodings and compression


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text\n" + "".join(f'"{text}"\n' for text in TEXTS)),
        ("a.txt", "\n".join(TEXTS)),
        ("a.jsonl", LINES),
        ("a.json", f"\n[{','.join(LINES.splitlines())}]"),
    ],
    ids=["csv", "txt", "jsonl", "json"],
)
def test_a_file_is_read_in_its_own_encoding(read, name, content, encoding, capsys):
    assert read(name, content.encode(encoding)) == TEXTS
    assert ("read as Windows-1252" in capsys.readouterr().err) == (encoding == "cp1252")


def test_utf8_is_never_taken_for_windows_1252(read):
    assert read("a.txt", "Café 12\nIt cost 5 €\n") == ["Café 12", "It cost 5 €"]
    kept, stray = read("b.txt", "The café had 12 seats.\n".encode() + b"The caf\xe9 had 3.\n")
    assert kept == "The café had 12 seats." and "\ufffd" in stray


@pytest.mark.parametrize(("encoding", "before"), [("utf-8", 1), ("utf-16", 4)])
def test_a_character_across_the_end_of_the_sample_changes_nothing(read, encoding, before):
    text = "a" * ((SAMPLE_BYTES - before) // (2 if encoding == "utf-16" else 1)) + "😀 é"
    assert read("a.txt", text.encode(encoding)) == [text]


def long_window(content):
    """Return a zstd frame of one raw block that declares a window of 2 GiB."""
    return b"\x28\xb5\x2f\xfd\x00\xa8" + (len(content) * 8 + 1).to_bytes(3, "little") + content


COMPRESS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": long_window}


@pytest.mark.parametrize("ending", COMPRESS)
def test_a_compressed_file_is_read_to_its_end_or_is_damaged(read, ending):
    name, content = f"a.jsonl.{ending}", COMPRESS[ending](LINES.encode())
    assert read(name, content * 2) == TEXTS * 2
    assert read("unmarked.jsonl", content) == TEXTS
    assert read(name, content + content[:-9])[-1].startswith(f"!{name}, from line")
    assert read(name, content + random.Random(0).randbytes(10**6))[-1].startswith(f"!{name}")


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json", "a.jsonl.gz", "a.parquet", "a.arrow"])
def test_a_git_lfs_pointer_is_named_whatever_its_ending(read, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 99\n"
    (row,) = read(name, pointer)
    assert row.startswith(f"!{name} is a Git LFS pointer")


def test_a_whole_file_is_one_document_with_its_line_breaks(read):
    assert read("a.md", "# One\r\n\r\nof\r\n2\r\n", whole_files=True) == ["# One\n\nof\n2\n"]
    assert read("a.jsonl", LINES, whole_files=True) == TEXTS
    large = lzma.compress(b"a\n" * readers.MAX_DOCUMENT_BYTES, preset=0)
    assert read("a.txt.xz", large, whole_files=True) == ["!None"]


# JSON arrays


@pytest.mark.parametrize("step", [1, 7, 2**20])
def test_an_array_reads_the_same_wherever_its_blocks_end(read, monkeypatch, step):
    monkeypatch.setattr(json_files, "BATCH_BYTES", step)
    texts = ['a "], {" b', "😀\\", None]
    rows = [{"n": float("nan"), "text": text, "big": 10**30} for text in texts]
    assert read("a.json", json.dumps(rows, indent=2)) == read("b.json", json.dumps(rows)) == texts
    assert read("c.json", " [ ] ") == []


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        (', {"text": "cut', "from item 2: not JSON"),
        ("", "from item 2: the array stops"),
        (' {"text": "b"}]', "from item 2: the array stops"),
        ('] [{"text": "b"}]', "from item 2: more text follows"),
        (", 5]", "item 2: not a JSON object"),
        (", " + "[" * 10**5, "from item 2: not JSON"),
    ],
    ids=lambda value: value[:16],
)
def test_damage_in_an_array_is_named_by_its_item(read, rest, problem):
    first, second = read("a.json", '[{"text": "a"}' + rest)
    assert first == "a" and second.startswith(f"!a.json, {problem}")


def test_an_array_is_not_held_in_memory(tmp_path):
    item = json.dumps({"text": "word " * 20_000})
    (tmp_path / "a.json").write_text(f"[{','.join([item] * 1000)}]")
    tracemalloc.start()
    try:
        assert sum(len(batch.texts) for batch in items(tmp_path / "a.json")) == 1000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * len(item) / 3


# Columns

STRUCTURED = ["a.parquet", "a.arrow", "a.jsonl", "a.json"]


@pytest.mark.parametrize("name", STRUCTURED)
def test_a_text_column_may_be_a_nested_field(read, name):
    rows = [{"doc": {"id": 1, "body": {"Text": "a 1"}}}, {"doc": None}, {"doc": {"body": None}}]
    assert read(name, saved(name, rows), text_column="doc.body.text") == ["a 1", None, None]
    both = [{"doc.text": "flat", "doc": {"text": "nested"}}]
    assert read(name, saved(name, both), text_column="doc.text") == ["flat"]
    with pytest.raises(UsageError, match=r"no column 'doc.txt'. Its header has: .*doc\.body"):
        read(name, saved(name, rows), text_column="doc.txt")


@pytest.mark.parametrize("name", STRUCTURED)
def test_several_columns_are_joined_in_the_order_given(read, name):
    cells = [("2+2?", "4"), ("", "5"), ("6?", None), (None, None)]
    content = saved(name, [{"more": {"a": a}, "q": q} for q, a in cells])
    assert read(name, content, text_column=["q", "more.a"]) == ["2+2?\n4", "5", "6?", None]
    with pytest.raises(UsageError, match="no column 'b'"):
        read(name, content, text_column=["q", "b"])


def test_several_columns_of_a_csv_are_joined(read):
    assert read("a.csv", "a,id,q\n4,1,2+2?\n", text_column=["q", "a"]) == ["2+2?\n4"]


@pytest.mark.parametrize("names", [[], ["a", "a"], ["a", ""], [["a"]], 5])
def test_a_bad_list_of_columns_is_refused(names):
    with pytest.raises(UsageError, match=r"text_column.*column"):
        Reading.parse({"text_column": names})
