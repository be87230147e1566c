import json
import shutil
from itertools import groupby

import datasets
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError
from numerologic_core.formats import NUMBER
from pipeline.job import partitions
from pipeline.verify import codecs_of, verify
from tests.pipeline.reading import checksums, entries, texts
from tests.support import SHARED, documents, needs_shared, write_parquet

ARMS = ["plain", "numerologic", "braces"]


@pytest.mark.parametrize("shards", [8192, 2], ids=["a chunk a shard", "several chunks a shard"])
@pytest.mark.parametrize("tokens", [64, 5000, 20_000])
def test_invariant_4_matched_on_tokens(make, tiny_source, monkeypatch, tokens, shards):
    monkeypatch.setattr(partitions, "_SHARDS", shards)
    out = make(tokens=tokens, formats=ARMS)
    dataset = Dataset(out)
    source = {f.name: pq.read_table(f)["content"].to_pylist() for f in tiny_source.iterdir()}
    for arm in ARMS:
        rows = datasets.load_from_disk(out / arm)["train"]
        assert rows.column_names == ["input_ids"]
        assert [len(row) for row in rows["input_ids"]] == [64] * (tokens // 64)
        assert dataset.chunk_rows(arm) == dataset.chunk_rows("plain")
        found = entries(out, arm)
        assert [id for row in rows["input_ids"] for id in row] == [
            id for e in found for id in e["ids"]
        ]
        assert len(found) == dataset.manifest.arms[arm].documents
        whole = [entry for entry in found if entry["ids"][-1] == dataset.manifest.eos_id]
        assert all(entry["text"] == source[entry["file"]][entry["row"]] for entry in whole)
        assert len(found) - len(whole) <= len(dataset.chunk_rows(arm))
    if shards > 2:
        plain, rewritten = (
            [
                [entry["row"] for entry in chunk]
                for _, chunk in groupby(entries(out, arm), lambda e: e["shard"])
            ]
            for arm in ARMS[:2]
        )
        assert all(a[: len(b)] == b for a, b in zip(plain, rewritten, strict=True))
    assert verify(out).startswith("OK")


@pytest.mark.parametrize("tokens", [5000, "all"])
def test_invariant_4_matched_on_documents(make, tokens):
    out = make(tokens=tokens, match="documents")
    arms = Dataset(out).manifest.arms
    assert (found := texts(out)) == texts(out, "numerologic")
    assert (
        arms["plain"].source_bytes
        == arms["numerologic"].source_bytes
        == len("".join(found).encode())
    )
    assert arms["plain"].numbers == len(NUMBER.findall(" ".join(found)))
    assert len(found) == 450 - 8 if tokens == "all" else 4500 < arms["plain"].tokens <= 5000
    for name, arm in arms.items():
        rows = datasets.load_from_disk(out / name)["train"]
        assert sum(map(sum, rows["loss_mask"])) == arm.tokens < len(rows) * 64
    assert verify(out).startswith("OK")


def test_invariant_5_held_out_even_from_a_copied_shard(make, tiny_source, tmp_path):
    source = shutil.copytree(tiny_source, tmp_path / "source")
    for file in list(source.iterdir()):
        shutil.copy(file, source / f"copy-of-{file.name}")
    out = make(source=source, match="documents")
    held_out = Dataset(out).validation_texts()
    assert len(set(held_out)) == 8
    for arm in ARMS[:2]:
        trained = texts(out, arm)
        assert len(trained) == 2 * (450 - 8) and not set(trained) & set(held_out)
        rows = datasets.load_from_disk(out / arm)["validation"]
        ids = [
            id
            for row in rows
            for id, real in zip(row["input_ids"], row["loss_mask"], strict=True)
            if real
        ]
        tokenizer = AutoTokenizer.from_pretrained(out / "tokenizers" / arm)
        written = [NUMBER.sub("", text) for text in held_out]
        decoded = tokenizer.decode(ids).replace("<sn>", "").replace("<mn>", "").replace("<en>", "")
        assert NUMBER.sub("", decoded).replace(".", "") == "".join(
            f"{t}<|endoftext|>" for t in written
        ).replace(".", "")
        assert ("<sn>" in tokenizer.get_vocab()) == (arm == "numerologic")


def test_invariant_6_deterministic_whatever_the_workers_and_rounds(make, monkeypatch):
    expected = checksums(make("one", {"workers": 1}, tokens=30_000))
    assert checksums(make("five", {"workers": 5}, tokens=30_000)) == expected
    monkeypatch.setattr("pipeline.job.plan._OVERSHOOT", 0.1)  # Every round falls short.
    assert checksums(make("rounds", tokens=30_000)) == expected
    assert texts(make("seed", tokens=30_000, seed=1)) != texts(make("one", tokens=30_000))


def test_a_very_large_parquet_file_is_shared_out(make, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.sources.strata.PART_BYTES", 10_000)
    monkeypatch.setattr(partitions, "_PARTITION_CHUNKS", 4)
    source = write_parquet(tmp_path / "large.parquet", documents(400), row_group_size=30)
    out = make(source=source, match="documents", validation_docs=0)
    assert sorted(texts(out)) == sorted(documents(400))
    assert len({shard.name[:11] for shard in Dataset(out).manifest.shards}) > 2
    assert len(datasets.load_from_disk(out / "plain")["validation"]) == 0


def test_the_same_command_again_changes_nothing_and_the_folder_can_move(make, tmp_path):
    out = make(tokens=5000)
    stamps = {file: file.stat().st_mtime_ns for file in out.rglob("*")}
    make(tokens="5k")
    assert {file: file.stat().st_mtime_ns for file in out.rglob("*")} == stamps
    out.rename(tmp_path / "moved")
    assert verify(make("moved", tokens=5000)).startswith("OK")


def test_other_settings_or_a_changed_source_are_refused(make, tmp_path):
    source = write_parquet(tmp_path / "a.parquet", documents(100))
    before = checksums(out := make(source=source))
    with pytest.raises(UsageError, match=r"seq_len=64, but you asked for seq_len=32"):
        make(source=source, seq_len=32)
    write_parquet(source, documents(100, seed=9))
    with pytest.raises(UsageError, match="have changed"):
        make(source=source)
    assert checksums(out) == before


def test_a_budget_larger_than_the_source_says_how_many_tokens_there_are(make, tmp_path):
    tokens = Dataset(make("all")).manifest.arms["plain"].tokens
    with pytest.raises(UsageError, match=f"only {tokens:,} tokens"):
        make(tokens=tokens + 64)
    shard = min((tmp_path / "out/plain/train").iterdir())
    stamp = shard.stat().st_mtime_ns
    with pytest.raises(UsageError, match="seed"):
        make(tokens=tokens, seed=1)
    assert Dataset(make(tokens=tokens)).manifest.arms["plain"].tokens == tokens
    assert shard.stat().st_mtime_ns == stamp  # The lower budget took over what was built.


def test_a_tokenizer_with_another_end_token_is_another_tokenizer(make, tiny_model, tmp_path):
    for name, eos in (("base", "<|endoftext|>"), ("chat", "<end>")):
        tokenizer = AutoTokenizer.from_pretrained(tiny_model)
        tokenizer.add_tokens(["<end>"], special_tokens=True)
        tokenizer.eos_token = eos
        tokenizer.save_pretrained(tmp_path / name)
    make(tokenizer=str(tmp_path / "base"), tokens=64)
    with pytest.raises(UsageError, match="tokenizer_sha256"):
        make(tokenizer=str(tmp_path / "chat"), tokens=64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--source", "no-such-folder"], "Nothing matches the source"),
        (["--source", "ftp://host/data"], "give a local path"),
        (["--text-column", "body"], "has no column 'body'. Its header has: content"),
        (["--formats", "plain,numerology"], "Did you mean 'numerologic'"),
        (["--formats", "plain,plain"], "each only once"),
        (["--tokens", "63"], "less than one row of 64"),
        (["--tokens", "lots"], "--tokens: 'lots' is not a count"),
        (["--tokenizer", "./no-such-tokenizer"], "no tokenizer folder"),
        (["--validation-docs", "450"], "Lower --validation-docs"),
        (["--match", "rows"], "--match"),
        (["--runner", "dask", "--", "--dask_scheduler_file=x"], "by its address"),
        (["second.parquet"], "Put a glob in quotes"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(
    cli, tiny_source, tiny_model, tmp_path, options, message
):
    usual = ["--source", tiny_source, "--tokenizer", tiny_model, "--tokens", "1k", "--seq-len", 64]
    result = cli("build", *usual, "--out", tmp_path / "out", *options, code=2)
    assert message in result.err and len(result.err.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_a_folder_that_holds_something_else_is_left_alone(make, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.partial").write_text("years of work")
    with pytest.raises(UsageError, match=r"holds something else \(thesis.partial\)"):
        make()
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["thesis.partial"]


def test_a_sentencepiece_tokenizer_builds_what_its_codec_gives(
    make, sentencepiece_tokenizer, tiny_source, capsys
):
    out = make(tokenizer=sentencepiece_tokenizer, formats=ARMS, match="documents")
    source = {f.name: pq.read_table(f)["content"].to_pylist() for f in tiny_source.iterdir()}
    for arm, codec in codecs_of(Dataset(out)).items():
        built = entries(out, arm)
        assert len(built) == 450 - 8 and codec.bos_id is not None
        for entry in built:
            assert entry["ids"] == codec.encode_document(source[entry["file"]][entry["row"]])
    assert verify(out).startswith("OK")
    assert "`tokenizers`" not in capsys.readouterr().err  # The fast back end did all of it.


@needs_shared
def test_the_papers_dataset_from_real_refinedweb(cli, tmp_path):
    usual = ["--source", SHARED / "refinedweb", "--tokenizer", SHARED / "llama2-tokenizer"]
    assert "10,742" in cli("build", *usual, "--tokens", "22M", "--out", tmp_path / "paper").out
    for arm in ARMS[:2]:
        rows = datasets.load_from_disk(tmp_path / "paper" / arm)["train"]
        assert (len(rows), len(rows[-1]["input_ids"])) == (10_742, 2048)
    cli("build", *usual, "--tokens", "all", "--validation-docs", 0, "--out", tmp_path / "all")
    manifest = json.loads((tmp_path / "all/manifest.json").read_text())
    framing = 2 * manifest["corpus"]["documents"]  # The known totals leave out BOS and EOS.
    totals = [round((arm["read_tokens"] - framing) / 1e6, 2) for arm in manifest["arms"].values()]
    assert totals == [23.76, 25.98]
    assert sum(manifest["corpus"]["numbers_by_digits"].values()) == 538_586
    assert manifest["corpus"]["left_out"] == {"blank": 1}
