import itertools
import random
import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError
from pipeline.settings import REFINEDWEB, BuildSettings
from pipeline.sources.files import hub_files
from pipeline.sources.files.listing import SourceFile
from pipeline.sources.strata import FEWEST_STRATA, MOST_STRATA
from pipeline.verify import verify
from tests.fake_hub import fake_hub
from tests.pipeline.planning import schedule_of
from tests.pipeline.reading import checksums, entries, texts
from tests.support import documents

FILES = 5534


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    """A file with RefinedWeb's six columns, of which the text is the smaller part."""
    rng, count = random.Random(0), 1000
    columns = {
        "content": documents(count),
        "url": [rng.randbytes(600).hex() for _ in range(count)],
        "timestamp": pa.array(range(count), pa.timestamp("ms")),
        "dump": ["CC-MAIN-2013-20"] * count,
        "segment": ["1368696381249"] * count,
        "image_urls": [[["a.png", "alt"]]] * count,
    }
    path = tmp_path_factory.mktemp("hub") / "shard.parquet"
    pq.write_table(pa.table(columns), path, row_group_size=50)
    return path


@pytest.fixture
def hub(shard, monkeypatch):
    monkeypatch.setattr(hub_files, "FIRST_WAIT", 0.001)
    with fake_hub("tiiuae/falcon-refinedweb", shard.parent, page=1000, licence="odc-by") as hub:
        hub.files = {f"data/train-{n:05d}-of-05534-{n:016x}.parquet": shard for n in range(FILES)}
        hub.files["README.md"] = shard
        yield hub


def test_a_budget_lists_once_and_fetches_little_from_few_files(make, hub, shard):
    out = make(source=REFINEDWEB, tokens=60_000, validation_docs=0)  # The files are all alike.
    manifest = Dataset(out).manifest
    assert (manifest.source.revision, manifest.source.files) == ("a" * 40, FILES)
    assert "odc-by" in (out / "README.md").read_text()
    assert sum("/tree/" in path for path in hub.requests) == 6
    assert all("a" * 40 in path for path in hub.requests[1:])
    drawn = {entry["file"] for entry in entries(out, "plain")}
    assert sum("/resolve/" in path for path in hub.requests) == len(hub.served)
    # Besides the job's, the launcher samples a few strata and measures one file.
    assert 4 < len(drawn) <= len(hub.served) <= MOST_STRATA + FEWEST_STRATA + 1
    assert max(hub.served.values()) < shard.stat().st_size / 4
    # The job and the trimming of its last shard each fetch a footer and one of 20 row groups.
    footer, text = min(hub.served.values()), pq.read_table(shard)["content"].nbytes
    assert max(hub.served.values()) < 2 * (footer + text / 20)


def test_rate_limits_and_dropped_connections_change_nothing(make, hub):
    expected = checksums(make("calm", source=REFINEDWEB, tokens=9000))
    faults = itertools.cycle([429, "drop", None, 503, None, None])
    hub.fault = hub.cdn.fault = lambda path: None if "/tree/" in path else next(faults)
    assert checksums(make("stormy", source=REFINEDWEB, tokens=9000)) == expected


def test_an_outage_is_never_skipped_as_damage_and_the_revision_stays_pinned(make, hub, tmp_path):
    calls, plan = itertools.count(), tmp_path / "out" / "plan.json"
    hub.cdn.fault = lambda path: 500 if plan.exists() and next(calls) > 12 else None
    with pytest.raises(RunError, match="Cannot read"):
        make("out", {"skip_bad": True}, source=REFINEDWEB, tokens=30_000)
    hub.cdn.fault, hub.requests = lambda path: None, []
    assert not Dataset(make(source=REFINEDWEB, tokens=30_000)).manifest.corpus.damaged
    assert all("a" * 40 in path for path in hub.requests)


def test_a_server_that_ignores_ranges_is_refused(make, hub):
    hub.ranges = False
    with pytest.raises(RunError, match="ignores Range"):
        make(source=REFINEDWEB, tokens=9000)


def test_a_gated_or_unknown_repository_and_no_network_are_named(make, hub):
    with pytest.raises(UsageError, match="does not have it"):
        make(source="hf://datasets/nobody/nothing")
    hub.fault = lambda path: 403 if "/resolve/" in path else None
    with pytest.raises(UsageError, match="is gated"):
        make(source=REFINEDWEB)
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setattr(
            "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}"
        )
        with pytest.raises(UsageError, match="Cannot reach the Hugging Face Hub"):
            make(source=REFINEDWEB)


def test_a_pattern_chooses_files_in_a_repository(make, hub):
    out = make(source=f"{REFINEDWEB}@main/data/train-0000[12]-*", tokens=5000)
    assert Dataset(out).manifest.source.files == 2


@pytest.mark.parametrize(
    ("tokens", "most_opened", "most_shards"), [("22M", 32, 30), ("all", FILES, 12_000)]
)
def test_the_plan_for_the_real_refinedweb_stays_small(tokens, most_opened, most_shards):
    files = [
        SourceFile(name=f"{n}.parquet", url="", size=305_000_000, version="") for n in range(FILES)
    ]
    survey = schedule_of(files, BuildSettings(tokenizer="any", tokens=tokens)).survey()
    opened = sum(len(task.strata) for task in survey.tasks)  # Each begins by opening one file.
    assert 16 <= opened <= most_opened and survey.missing_shards <= most_shards


@pytest.mark.parametrize("store", ["gcs", "s3"])
def test_a_bucket_as_source_and_as_output(make, tiny_source, request, store):
    bucket = request.getfixturevalue(store)
    for file in tiny_source.iterdir():
        Folder.at(f"{bucket}/corpus").write(file.name, file.read_bytes())
    Folder.at(f"{bucket}/corpus").write("more.txt", "one more line, with 1 number")
    out = make(f"{bucket}/built", source=f"{bucket}/corpus/*.parquet", tokens=5000)
    assert texts(out) == texts(make(tokens=5000))
    assert verify(out).startswith("OK") and not Folder.at(out).sizes("work")
    assert Dataset(make("mixed", source=f"{bucket}/corpus")).manifest.source.files == 4
    with pytest.raises(UsageError, match="does not exist"):
        make(f"{bucket}-missing/built")
