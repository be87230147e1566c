"""Data sets on the Hub: the real client against a fake Hub and its CDN on loopback."""

import itertools
import json
import logging
import random
import re
import shutil
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, hf_hub_download

from numerologic.experiments.loader import load_recipe
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import RunError, UsageError
from numerologic_core.hub import loading
from pipeline.source_settings import Reading
from pipeline.sources.files import hub_files
from pipeline.sources.files.listing import list_source
from pipeline.sources.reading import readers
from tests.fake_hub import SIGNATURE, RateLimit, fake_hub, once, write_c4_layout
from tests.pipeline.reading import checksums, entries
from tests.support import documents

SOURCE = "hf://datasets/some/corpus"
TEXTS = documents(1200)


@pytest.fixture
def hub(tmp_path, monkeypatch, tiny_model):
    """A repository like allenai/c4, and a model."""
    monkeypatch.setattr(hub_files, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    configs = write_c4_layout(tmp_path / "repository", documents=40)
    models = {"some/model": tiny_model}
    with fake_hub("some/corpus", tmp_path / "repository", configs=configs, models=models) as hub:
        yield hub


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    """A file of 60 row groups, in which the text is the smaller column."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("hub") / "shard.parquet"
    table = pa.table({"content": TEXTS, "url": [rng.randbytes(1000) for _ in TEXTS]})
    pq.write_table(table, path, row_group_size=20, write_statistics=False)
    return path


@pytest.fixture
def file(hub, shard):
    """`shard` as the only file of the repository."""
    hub.files, hub.configs = {"shard.parquet": shard}, None
    return list_source(SOURCE).files[0]


def lay_out(hub, names, configs=None):
    hub.files, hub.configs = dict.fromkeys(names.split(), next(iter(hub.files.values()))), configs


def listed(source=SOURCE, **choice):
    return " ".join(file.name for file in list_source(source, **choice).files)


def read_whole(file):
    batches = readers.read(readers.Part(file=file), Reading())
    return [text.decode() for batch in batches for text in batch.texts.to_pylist()]


def rate_limited(hub):
    return sum("/resolve/" in path for path in hub.requests)


def command(tiny_model, out, *options, tokens="all"):
    usual = ["--source", SOURCE, "--tokenizer", tiny_model, "--tokens", tokens, "--seq-len", 64]
    return ["build", *usual, "--validation-docs", 8, "--out", out, *options]


# Configs and splits


def test_configs_with_no_default_are_refused_by_name(cli, hub, tiny_model, tmp_path):
    build = command(tiny_model, tmp_path / "out")
    assert re.search("Give --config one of: en, multilingual", cli(*build, code=2).err)
    assert "Did you mean 'en'" in cli(*build, "--config=EN", code=2).err
    assert "one of: train, validation" in cli(*build, "--config=en", "--split=test", code=2).err
    assert not (tmp_path / "out").exists() and not hub.served


@pytest.mark.parametrize(("split", "files"), [("train", 4), ("validation", 1)])
def test_a_config_and_a_split_choose_the_text(cli, hub, tiny_model, tmp_path, split, files):
    options = ["--config=en"] if split == "train" else ["--config=en", f"--split={split}"]
    ran = cli(*command(tiny_model, tmp_path / "out", *options))
    assert f"the split '{split}' of the config 'en'" in ran.err
    drawn = {entry["file"] for entry in entries(tmp_path / "out", "plain")}
    assert drawn == set(hub.served) == {name for name in hub.files if f"en/c4-{split}" in name}
    assert len(drawn) == files
    assert f"- split: `{split}`" in (tmp_path / "out" / "README.md").read_text()


def test_a_recipe_chooses_them_too(make, hub, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("model: any\nbuild: {tokens: all, config: multilingual, split: validation}")
    settings = load_recipe(str(recipe)).build
    make(source=SOURCE, config=settings.config, split=settings.split)
    assert set(hub.served) == {"multilingual/c4-validation.00000-of-00001.parquet"}


FINEWEB = [
    {"config_name": "default", "data_files": [{"split": "train", "path": "data/*/*"}]},
    {"config_name": "sample", "data_files": [{"split": "train", "path": "sample/*"}]},
]
MARKED = [
    {"config_name": 2022, "data_files": "old.csv"},
    {"config_name": 2023, "data_files": ["./new/*", "extra.csv"], "default": True},
]
FOLDER = [{"config_name": "only", "data_dir": "en/"}]
SHARD = "data/train-00000-of-05534-b8fc5348cbe605a5.parquet"


@pytest.mark.parametrize(
    ("configs", "wanted", "others"),
    [
        (FINEWEB, "data/CC/0.parquet", "eval_results.csv sample/0.parquet"),
        (MARKED, "extra.csv new/a.csv", "old.csv"),
        (FOLDER, "en/train.csv", "en/test.csv fr/train.csv"),
        (None, SHARD, "data/test-00000-of-00001.parquet dataset_infos.json train_log.txt"),
        (None, "train/a.jsonl", "test/a.jsonl stats.csv"),
        (None, "a_train.csv training-2.csv", "dev.csv"),
        (None, "a.parquet more/contest.txt", "README.md"),
        (None, "data/0.parquet", "eval_results.csv"),
    ],
)
def test_a_repository_gives_its_default_train_files(hub, configs, wanted, others):
    lay_out(hub, f"{others} {wanted}", configs)
    assert listed() == wanted
    assert len(hub.requests) == 2  # The card and one page of files.


def test_splits_are_found_by_name_where_the_card_has_none(hub):
    lay_out(hub, f"{SHARD} data/extra-00000-of-00001.parquet")
    assert listed(split="extra") == "data/extra-00000-of-00001.parquet"
    lay_out(hub, "test.csv dev.csv")
    assert listed(split="validation") == "dev.csv"
    with pytest.raises(UsageError, match=r"no split 'train'.*validation, test"):
        listed()


def test_a_path_chooses_its_own_files(hub, tiny_source):
    assert len(listed(f"{SOURCE}/en").split()) == 5
    for source in (f"{SOURCE}/en", str(tiny_source)):
        with pytest.raises(UsageError, match="names its files itself"):
            listed(source, split="train")


@pytest.mark.parametrize(
    ("configs", "problem"),
    [
        (["en", "fr"], "Cannot use the configs"),
        ([{"config_name": "a", "data_files": ["a.csv", "gone.csv"]}], "lists gone.csv"),
    ],
)
def test_a_faulty_card_is_refused_with_advice_that_works(hub, configs, problem):
    lay_out(hub, "a.csv", configs)
    with pytest.raises(UsageError, match=f"{problem}.*{SOURCE}/PATH"):
        listed()
    assert listed(f"{SOURCE}/a.csv") == "a.csv"


def test_files_of_the_split_that_cannot_be_read_are_named(hub):
    lay_out(hub, "train-0.jsonl train-1.jsonl.lz4 test.jsonl.lz4")
    assert list_source(SOURCE).notes == ("Files that are not read: 1, such as train-1.jsonl.lz4.",)


def test_a_pattern_takes_a_folders_name_as_it_is_and_the_folders_that_it_matches(hub):
    lay_out(hub, "v[1]/a.csv v1/b.csv part0.csv part1/c.csv")
    assert listed(f"{SOURCE}/v[1]/*.csv") == listed(f"{SOURCE}/v[1]") == "v[1]/a.csv"
    assert listed(f"{SOURCE}/part*") == "part0.csv part1/c.csv"


# Requests


def test_a_whole_file_costs_one_rate_limited_request_and_only_its_text(hub, file, shard):
    assert read_whole(file) == TEXTS
    assert rate_limited(hub) == 1
    metadata = pq.read_metadata(shard)
    text = sum(metadata.row_group(n).column(0).total_compressed_size for n in range(60))
    assert hub.served[file.name] <= text + 2**16 < file.size / 4  # Arrow reads 64 KiB of footer.


@pytest.mark.parametrize("tokens", ["all", "5k"])
def test_a_dry_run_counts_the_rate_limited_requests(cli, hub, tiny_model, tmp_path, tokens):
    build = command(tiny_model, tmp_path / "out", "--config=en", tokens=tokens)
    counted = int(re.search(r"Requests +about (\d+)", cli(*build, "--dry-run").out)[1])
    hub.requests.clear()
    cli(*build)
    assert rate_limited(hub) == counted


def test_a_hub_that_serves_a_file_itself_gets_the_token_and_a_cdn_never(hub, file, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    for hub.redirects in (True, False):
        hub_files.shared_file.cache_clear()
        hub.tokens.clear()
        assert read_whole(file) == TEXTS
        assert (hub.tokens, hub.cdn.tokens) == ({"Bearer hf_made_up"}, {None})


def test_a_renamed_repository_is_followed_to_the_cdn(hub, file):
    hub.repository = "new/name"
    moved = (307, {"Location": f"/datasets/new/name/resolve/{hub.commit}/{file.name}"})
    hub.fault = lambda path: moved if "some/corpus" in path else None
    assert read_whole(file) == TEXTS
    assert rate_limited(hub) == 2


def test_a_worker_reads_the_hub_without_datasets():
    script = (
        "import sys, pipeline.job.worker, pipeline.sources.files.hub_files; "
        "sys.exit('datasets' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


# Failures


def test_a_408_is_retried_without_asking_the_hub_again(hub, file):
    hub.fault, hub.cdn.fault = once(408), once(408)
    assert read_whole(file) == TEXTS
    assert rate_limited(hub) == 2


def test_an_expired_url_is_renewed(hub, file):
    hub.cdn.uses_per_url = 25
    assert read_whole(file) == TEXTS
    assert rate_limited(hub) == 3


@pytest.mark.parametrize("header", [{"RateLimit": '"resolvers";r=0;t=0'}, {"Retry-After": 0}])
def test_waiting_for_the_rate_limit_spends_no_try(hub, file, header):
    faults = itertools.cycle([(429, header)] * 20 + [None])
    hub.fault = lambda path: next(faults)
    assert listed() == file.name
    assert read_whole(file) == TEXTS


def test_64_readers_outlast_a_rate_limit_and_say_so(hub, capsys, monkeypatch):
    file = list_source(SOURCE, config="en").files[0]
    expected = pq.read_table(hub.files[file.name])["text"].to_pylist()
    monkeypatch.setattr(hub_files, "shared_file", hub_files.HubFile)  # As in 64 processes.
    hub.rate_limit = RateLimit(16)
    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(read_whole, [file] * 64)) == [expected] * 64
    # A reader that waits as it is told is refused at most once in each window.
    assert 0 < hub.rate_limit.refused <= 48 + 32 + 16
    assert 0 < capsys.readouterr().err.count("rate limit is reached, so the build waits 1 s") < 10


@pytest.mark.parametrize("by_cdn", [False, True])
def test_a_402_is_explained_and_not_retried(hub, file, by_cdn):
    server = hub.cdn if by_cdn else hub
    server.fault, server.requests = lambda path: 402, []
    with pytest.raises(UsageError, match="download allowance is spent"):
        read_whole(file)
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", [402, 403, 408, 500, "drop"])
def test_no_traceback_or_log_shows_a_signed_url(hub, file, fault, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "huggingface_hub")
    hub.cdn.fault = lambda path: fault
    with pytest.raises((RunError, UsageError)) as failure:
        read_whole(file)
    assert f":{hub.cdn.port}/{file.name}?..." in caplog.text
    assert SIGNATURE not in caplog.text + "".join(traceback.format_exception(failure.value))
    assert "gated" not in str(failure.value)


def test_a_failed_model_download_shows_no_signed_url(hub):
    hub.cdn.fault = lambda path: (403, {})
    with pytest.raises(UsageError) as failure, loading("model", "some/model"):
        hf_hub_download("some/model", "config.json")
    shown = "".join(traceback.format_exception(failure.value))
    assert f":{hub.cdn.port}/config.json?..." in shown and SIGNATURE not in shown


# Finished and unfinished folders


def test_a_finished_dataset_needs_no_hub(cli, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMEROLOGIC_CACHE", str(tmp_path / "cache"))
    build = command("some/model", tmp_path / "out")
    table = cli(*build, "--config=en").out
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "hub-cache")
    hub.requests.clear()
    assert (
        cli(*build, "--config=en").out == cli(*build, "--config=en", "--split=train").out == table
    )
    assert "already finished" in cli(*build, "--config=en", "--dry-run").out
    for other in (["--config=multilingual"], ["--config=en", "--split=validation"], []):
        assert "other settings" in cli(*build, *other, code=2).err
    assert not hub.requests


def test_a_folder_begun_without_a_split_keeps_every_file_and_its_shards(
    make, hub, tmp_path, capsys
):
    plan = json.loads((make("new", source=f"{SOURCE}/**") / "plan.json").read_text())
    assert not {"config", "split"} & plan["settings"].keys()
    del plan["record_sha256"], plan["settings"]["sampling"]  # As version 0.1.0 wrote it.
    whole, out = tmp_path / "whole", tmp_path / "out"
    for folder, plan["settings"]["source"] in ((whole, f"{SOURCE}/**"), (out, SOURCE)):
        folder.mkdir()
        (folder / "plan.json").write_text(json.dumps(plan))
    make("whole", source=f"{SOURCE}/**")
    calls = itertools.count()
    hub.fault = lambda path: 500 if "/resolve/" in path and next(calls) > 5 else None
    with pytest.raises(RunError):
        make(source=SOURCE, execution={"workers": 1})
    hub.fault, hub.requests = lambda path: None, []
    make(source=SOURCE)
    assert "begun on every data file" in capsys.readouterr().err
    assert rate_limited(hub) < len(hub.files)
    assert Dataset(out).manifest.identity == Dataset(whole).manifest.identity
    finished, hub.requests = checksums(out), []
    assert checksums(make(source=SOURCE)) == finished and not hub.requests

    # A further arm reads the same files of the same commit, in the same order.
    more = make("more", extends=out, source=SOURCE, formats=["plain", "numerologic", "braces"])
    assert entries(more, "plain")[-1]["ids"] == entries(out, "plain")[-1]["ids"]
    assert Dataset(more).manifest.source == Dataset(out).manifest.source
