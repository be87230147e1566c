"""Several sources in one dataset, and a small budget as a fair sample of them."""

import json
import random
import re
from collections import Counter

import numpy as np
import pytest

import numerologic
from numerologic_core.artifacts.dataset import Dataset
from numerologic_core.errors import UsageError
from pipeline.job import partitions
from pipeline.verify import verify
from pretrain.schedule import make_schedule
from pretrain.settings import TrainSettings
from tests import support
from tests.pipeline.reading import checksums, entries, texts


def write_problems(path, count, seed=0):
    """Short documents in two columns. Only they hold the letter Q."""
    rng = random.Random(seed)
    rows = [
        {"question": f"Q{n} " + "Q " * rng.randint(10, 40), "answer": "Q " * rng.randint(10, 30)}
        for n in range(count)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources") / "web"
    for seed in range(3):
        support.write_parquet(folder / f"part-{seed}.parquet", support.documents(700, seed=seed))
    return folder


@pytest.fixture(scope="module")
def sums(web):
    return write_problems(web.parent / "sums" / "train.jsonl", 400)


@pytest.fixture
def mix(web, sums, tiny_model, tmp_path):
    def mix(name="out", weights=(0.8, 0.2), **changes):
        sources = [{"path": web}, {"path": sums, "text_column": ["question", "answer"]}]
        for source, weight in zip(sources, weights, strict=False):
            source["weight"] = weight
        options = {"tokens": 64_000, "seq_len": 64, "validation_docs": 20, "unit_bytes": 30_000}
        out = tmp_path / name
        numerologic.build(sources=sources, tokenizer=tiny_model, out=out, **options | changes)
        return out

    return mix


def share_of(found, belongs):
    return sum(len(e["ids"]) for e in found if belongs(e)) / sum(len(e["ids"]) for e in found)


@pytest.mark.parametrize("match", ["tokens", "documents"])
@pytest.mark.parametrize("seed", [0, 1])
def test_invariant_10_the_first_arm_holds_the_sources_by_their_weights(mix, seed, match):
    out = mix(weights=(4, 1), seed=seed, match=match)
    share = share_of(entries(out, "plain"), lambda entry: "Q" in entry["text"])
    assert share == pytest.approx(0.2, abs=0.01)
    manifest = Dataset(out).manifest
    assert [source.name for source in manifest.sources] == ["web", "sums/train.jsonl"]
    tokens = [source.counts.tokens for source in manifest.sources]
    assert sum(tokens) == manifest.arms["plain"].tokens
    assert tokens[1] / sum(tokens) == pytest.approx(share, abs=0.001)
    assert verify(out).startswith("OK")


def test_invariant_10_the_held_out_documents_come_from_every_source(mix):
    dataset = Dataset(mix(weights=(0.999, 0.001)))
    assert Counter(dataset.validation_sources()) == {"web": 19, "sums/train.jsonl": 1}
    dataset = Dataset(out := mix("even", (1, 1), validation_docs=60, tokens=6400))
    held_out = list(zip(dataset.validation_texts(), dataset.validation_sources(), strict=True))
    assert all(("Q" in text) == (source != "web") for text, source in held_out)
    assert 20 <= sum("Q" in text for text, _ in held_out) <= 45
    assert not set(texts(out)) & set(dataset.validation_texts())


@pytest.mark.parametrize("arm", ["plain", "numerologic"])
def test_invariant_10_every_stretch_of_training_holds_the_mixture(mix, arm):
    dataset = Dataset(out := mix(unit_bytes=2**22))
    letter = next(entry for entry in entries(out, arm) if "Q" in entry["text"])["ids"][0]
    schedule = make_schedule(dataset, arm, TrainSettings(batch_tokens=640))
    rows = np.concatenate([batch.input_ids for batch in schedule.batches()])
    stored = np.concatenate([chunk.input_ids for chunk in dataset.chunks(arm)])
    assert sorted(rows.tolist()) == sorted(stored.tolist()) and (rows != stored).any()
    # Half of a short document's tokens are its letter, and the rest are spaces.
    shares = 2 * (rows == letter).mean(axis=1)
    windows = np.convolve(shares, np.ones(50) / 50, "valid")
    assert np.abs(windows - shares.mean()).max() < 0.07
    resumed = np.concatenate([batch.input_ids for batch in schedule.batches(done=7)])
    assert (resumed == rows[70:]).all()


@pytest.mark.parametrize("seed", range(4))
def test_invariant_10_files_are_drawn_by_size_under_a_small_budget(make, tmp_path, seed):
    folder = tmp_path / "both"
    support.write_parquet(folder / "web.parquet", web := support.documents(3000))
    short = [f"Q{n} " + " ".join(text.split()[:20]) for n, text in enumerate(web[:400])]
    (folder / "sums.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in short))
    by_size = len("".join(short).encode()) / len("".join(short + web).encode())
    out = make(source=folder, tokens=25_600, unit_bytes=2**22, seed=seed)
    share = share_of(entries(out, "plain"), lambda entry: entry["file"] == "sums.jsonl")
    assert share == pytest.approx(by_size, abs=0.01)


def test_invariant_10_many_files_are_drawn_from_all_over_their_folder(make, tmp_path):
    for number in range(200):
        kind = "books" if number < 150 else "news"
        path = tmp_path / "many" / kind / f"{number}.parquet"
        support.write_parquet(path, support.documents(20, seed=number))
    found = entries(make(source=tmp_path / "many", tokens=32_000), "plain")
    assert share_of(found, lambda entry: "news" in entry["file"]) == pytest.approx(0.25, abs=0.05)


def test_a_second_source_joins_the_first_on_the_command_line(cli, web, sums, tiny_model, tmp_path):
    command = ["build", "--tokenizer", tiny_model, "--tokens=12800", "--seq-len=64"]
    command += ["--validation-docs=8", "--out", out := tmp_path / "out", "--source", web]
    second = ["--source", f"{{path: {sums}, text_column: [question, answer]}}"]
    assert "Give one --weight for each" in cli(*command, "--weight=1", *second, code=2).err
    command += ["--weight=0.75", *second, "--weight=0.25"]
    row = r"sums/train.jsonl.* 2[456]\.\d%\W+25\.0%"
    assert re.search(row, cli(*command, "--dry-run").out) and not out.exists()
    assert re.search(row, cli(*command).out)
    assert re.search(row, (out / "README.md").read_text())


def test_a_source_that_is_too_small_says_what_it_has_and_its_advice_works(mix):
    with pytest.raises(UsageError, match=r"train.jsonl gives only [\d,]+ tokens") as refused:
        mix(weights=(1, 9))
    lower, epochs = re.search(r"to ([\d,]+), or .*max_epochs=(\d+)", str(refused.value)).groups()
    fewer = entries(mix("fewer", (1, 9), tokens=int(lower.replace(",", ""))), "plain")
    assert max(Counter(entry["hash"] for entry in fewer).values()) == 1
    repeated = entries(mix(weights=(1, 9), max_epochs=int(epochs)), "plain")
    assert share_of(repeated, lambda entry: "Q" in entry["text"]) == pytest.approx(0.9, abs=0.01)
    assert 1 < max(Counter(entry["hash"] for entry in repeated).values()) <= int(epochs)


def test_all_of_a_mixture_ends_with_its_scarcest_source(mix):
    found = entries(mix(weights=(1, 1), tokens="all"), "plain")
    assert share_of(found, lambda entry: "Q" in entry["text"]) == pytest.approx(0.5, abs=0.01)
    assert sum("Q" in entry["text"] for entry in found) > 370


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": (1,)}, "has no weight"),
        ({"weights": (1, 0)}, "greater than 0"),
        ({"weights": (1, float("nan"))}, "weight"),
        ({"weights": (1, float("inf"))}, "weight"),
        ({"weights": (), "max_epochs": 2}, "no source has one"),
        ({"source": "elsewhere"}, "and not both"),
    ],
)
def test_a_mixture_that_makes_no_sense_is_refused(mix, changes, message):
    with pytest.raises(UsageError, match=message):
        mix(**changes)


@pytest.mark.parametrize("partition_chunks", [64, 3])
def test_invariant_6_a_curated_mixture_resumes_to_the_same_bytes_on_any_runner(
    mix, web, monkeypatch, tmp_path, partition_chunks
):
    monkeypatch.setattr(partitions, "_PARTITION_CHUNKS", partition_chunks)
    questions = tmp_path / "questions.jsonl"
    questions.write_text(json.dumps({"question": support.documents(1, seed=1)[0]}))
    options = {"min_numbers_per_kb": 8, "decontaminate": questions, "unit_bytes": 6000}
    options |= {"tokens": 32_000, "validation_docs": 2}
    expected = checksums(one := mix("one", workers=1, **options))
    assert Dataset(one).manifest.benchmarks[0].hits == 1
    assert checksums(mix("three", workers=3, **options)) == expected
    if partition_chunks == 3:
        assert checksums(mix("dask", runner="dask", workers=2, **options)) == expected

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pipeline.build.finalize", lambda *_, **__: 1 / 0)
        mix(**options)
    sorted((tmp_path / "out").glob("work/receipts/*"))[2].unlink()
    assert checksums(mix(**options)) == expected


@pytest.mark.usefixtures("svg_only")
def test_a_recipe_mixes_and_its_report_gives_bits_per_byte_for_each_source(
    cli, web, sums, tiny_model, tmp_path
):
    sources = [
        {"path": "web", "weight": 0.8, "min_numbers_per_kb": 15},
        {"path": "sums/train.jsonl", "weight": 0.2, "text_column": ["question", "answer"]},
    ]
    recipe = {
        "model": str(tiny_model),
        "build": {"tokens": 1024, "seq_len": 64, "validation_docs": 10, "sources": sources},
        "train": {"batch_tokens": 512},
        "evaluate": {"tasks": ["none"]},
    }
    (path := web.parent / "recipe.yaml").write_text(json.dumps(recipe))
    assert "Bits per byte by source" in cli("run", path, "--out", tmp_path, "--show-all").out
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    held_out = Dataset(tmp_path / "dataset").validation_texts()
    sizes = [
        len("".join(t for t in held_out if ("Q" in t) == is_sum).encode()) for is_sum in (0, 1)
    ]
    rows = [report["heldout_by_source"][name] for name in ("web", "sums/train.jsonl")]
    assert [row["n"] for row in rows][1] == sum("Q" in text for text in held_out)
    whole = np.average([row["scores"]["plain"] for row in rows], weights=sizes)
    assert whole == pytest.approx(report["heldout"]["all"]["scores"]["plain"])
    cli("run", tmp_path / "recipe.yaml", "--out", tmp_path)


@support.needs_shared
@pytest.mark.parametrize(("tokens", "tolerance"), [("500K", 0.02), ("1M", 0.01)])
@pytest.mark.parametrize("seed", range(3))
def test_invariant_10_on_real_refinedweb_and_gsm8k(tmp_path, tokens, tolerance, seed):
    gsm8k = {"path": support.SHARED / "gsm8k/train.jsonl", "text_column": ["question", "answer"]}
    numerologic.build(
        source=[support.SHARED / "refinedweb", gsm8k],
        weight=[0.8, 0.2],
        tokenizer=support.SHARED / "llama2-tokenizer",
        tokens=tokens,
        seed=seed,
        out=tmp_path,
    )
    share = share_of(entries(tmp_path, "plain"), lambda entry: entry["file"] == "train.jsonl")
    assert share == pytest.approx(0.2, abs=tolerance)
