"""`--dry-run`, `verify`, `inspect` and the card."""

import json
import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from numerologic_core.artifacts.checksums import record_file
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.folders import write_record
from numerologic_core.artifacts.storage import Folder
from pipeline.tokenization.prepared import prepare
from tests.support import write_parquet


def test_a_dry_run_estimates_and_writes_nothing(cli, tiny_source, tiny_model, tmp_path):
    command = ["build", "--source", tiny_source, "--tokenizer", tiny_model, "--tokens", "20k"]
    command += ["--seq-len", 64, "--validation-docs", 8, "--out", tmp_path / "out"]
    plan = cli(*command, "--dry-run").out
    assert not (tmp_path / "out").exists()
    assert re.search(r"To read +about [\d.]+ kB", plan) and re.search(r"Time +about 0:00:", plan)
    assert re.search(r"Disk +about 79\.\d kB", plan)  # Two arms of 19,968 two-byte ids.
    assert re.search(r"numerologic +312 +19,968", cli(*command).out)


def test_a_dry_run_is_quiet_without_the_gcp_extra(tiny_source, tiny_model, tmp_path):
    clients = ["apitools", "google.api_core", "google.auth", "google.cloud", "pymongo"]
    script = f"import sys; sys.modules.update(dict.fromkeys({clients}))\n"
    script += "from numerologic.cli.main import main; main()"
    command = ["build", "--source", tiny_source, "--tokenizer", tiny_model, "--tokens=20k"]
    command += ["--validation-docs=8", "--out", tmp_path, "--dry-run"]
    prepare(str(tiny_model), ("plain", "numerologic"))
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def copy(tiny_dataset, tmp_path):
    return shutil.copytree(tiny_dataset, tmp_path / "copy")


@pytest.mark.parametrize(
    "pattern", ["numerologic/train/*.arrow", "index/*", "tokenizers/plain/tokenizer.json"]
)
def test_verify_names_a_damaged_or_missing_file(cli, copy, pattern):
    assert cli("verify", copy).out.startswith("OK")
    file = max(copy.glob(pattern))
    content = bytearray(file.read_bytes())
    content[-20] ^= 1
    file.write_bytes(content)
    assert f"{file} is damaged" in cli("verify", copy, code=1).err
    file.unlink()
    assert f"{file} is missing" in cli("verify", copy, code=1).err


def vouch_for(folder, name):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"][name] = record_file(Folder.at(folder), name).model_dump()
    write_record(Folder.at(folder), "manifest.json", manifest)


def test_verify_rechecks_the_invariants_behind_good_checksums(cli, copy):
    first, second = (shard.name for shard in Dataset(copy).manifest.shards[:2])
    index = pq.read_table(copy / f"index/{first}.parquet")
    leak = pa.repeat(pq.read_table(copy / "validation.parquet")["hash"][0], len(index))
    pq.write_table(
        index.drop_columns("hash").append_column("hash", leak), copy / f"index/{first}.parquet"
    )
    vouch_for(copy, f"index/{first}.parquet")
    shard = copy / f"plain/train/{second}.arrow"
    content = bytearray(shard.read_bytes())
    start = content.index(
        pa.ipc.open_stream(bytes(content)).read_next_batch()[0].values.buffers()[1].to_pybytes()
    )
    content[start + 4 : start + 6] = b"\0\0"  # EOS, inside a document.
    shard.write_bytes(content)
    vouch_for(copy, f"plain/train/{second}.arrow")
    problems = cli("verify", copy, code=1).err
    assert f"{first} holds a held-out document" in problems
    assert f"{second}.arrow has a special token inside" in problems
    assert f"{second} does not decode to the same text" in problems


def test_inspect_shows_the_arms_side_by_side_as_text(cli, make, tmp_path):
    texts = ["no number", "[bold]Pay[/bold] 42 \x1b[31m:smile:", "3.14"]
    source = write_parquet(tmp_path / "`odd` <b>.parquet", texts)
    out = make(source=source, match="documents", validation_docs=0)
    shown = cli("inspect", out).out
    assert "Document 1: `odd` <b>.parquet, row 1" in shown
    assert re.search(r"\[bold]Pay\[/bold] 42 \\x1b\[31m:smile:.*<sn>2<mn>42<en>", shown)
    assert re.search(r"\n *2 +2 +66.7%", shown)
    assert "<sn>1.2<mn>3.14<en>" in cli("inspect", out, "--document", 2).out
    assert "Give 0 to 2" in cli("inspect", out, "--document", 3, code=2).err
    card = (out / "README.md").read_text()
    assert (
        f"Source: `` {source} ``" in card
        and "- seq_len: `64`" in card
        and "Licence: not stated" in card
    )
