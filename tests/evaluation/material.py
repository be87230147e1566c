"""Made-up questions, task files and models in a format, for the tests of `evaluate`."""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

SUBJECTS = ("anatomy", "elementary_mathematics", "philosophy")
WORDS = ("the", "river", "town", "price", "rose", "fell", "café", "people", "miles", "None")


def questions(count, seed=0):
    """Rows of a question, four choices and the answer from 0. Every other one has no digit."""
    rng = random.Random(seed)

    def text(words, digits):
        parts = [rng.choice(WORDS) for _ in range(words)]
        if digits:
            parts.insert(rng.randrange(words + 1), rng.choice(["7", "42", "3.14", "1,999"]))
        return " ".join(parts)

    return [
        {
            "question": text(rng.randint(3, 12), place % 4 == 0) + "?",
            "choices": [text(rng.randint(1, 3), place % 4 == 2 and n < 2) for n in range(4)],
            "answer": rng.randrange(4),
        }
        for place in range(count)
    ]


def splits(count=4):
    return {
        (subject, split): questions(size, seed=f"{subject}{split}")
        for subject in SUBJECTS
        for split, size in (("test", count), ("dev", 3))
    }


def write_csvs(folder, count=4, only=("test", "dev")):
    for (subject, split), rows in splits(count).items():
        if split in only:
            (folder / split).mkdir(parents=True, exist_ok=True)
            with open(folder / split / f"{subject}_{split}.csv", "w", encoding="utf-8") as stream:
                csv.writer(stream, lineterminator="\n").writerows(
                    [row["question"], *row["choices"], "ABCD"[row["answer"]]] for row in rows
                )
    return folder


def write_parquets(folder, count=4):
    """The Hub's layout, with the card that gives each subject its config."""
    for (subject, split), rows in splits(count).items():
        (folder / subject).mkdir(parents=True, exist_ok=True)
        table = pa.Table.from_pylist([row | {"subject": subject} for row in rows])
        pq.write_table(table, folder / subject / f"{split}-00000-of-00001.parquet")
    configs = [
        {
            "config_name": subject,
            "data_files": [{"split": s, "path": f"{subject}/{s}-*"} for s in ("test", "dev")],
        }
        for subject in SUBJECTS
    ]
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': configs})}---\n")
    return folder


def write_task(folder, name, docs, **config):
    """An lm-eval task file whose data lie beside it."""
    data = folder / f"{name}.jsonl"
    data.write_text("".join(json.dumps(doc) + "\n" for doc in docs))
    source = {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")}
    common = {"task": name, "dataset_path": "json", "dataset_kwargs": source, "test_split": "test"}
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(common | config))
    return path


def save_export(folder, base, format, *, context=None, learn=()):
    """`base` as an export in `format`, having learnt the texts `learn` by heart."""
    import torch

    from numerologic_core.artifacts.run import CONFIG_KEY, RunManifest
    from numerologic_core.formats import get_format
    from numerologic_core.modeling.loading import load_model
    from numerologic_core.modeling.vocabulary import grow_vocabulary
    from numerologic_core.tokenization.tokenizer import add_markers, make_codec

    model, tokenizer, _, info = load_model(base)
    add_markers(tokenizer, get_format(format))
    torch.manual_seed(0)
    grow_vocabulary(model, len(tokenizer))
    if learn:
        rows = [make_codec(tokenizer, get_format(format)).encode_document(text) for text in learn]
        width = max(map(len, rows))
        labels = torch.tensor([row + [-100] * (width - len(row)) for row in rows])
        optimizer = torch.optim.Adam(model.requires_grad_().parameters(), lr=1e-2)
        for _ in range(120):
            model(input_ids=labels.clamp(min=0), labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    model.config.max_position_embeddings = context or info.context
    manifest = RunManifest(
        versions={},
        base_model=str(base),
        base_identity=info.identity,
        context=context or info.context,
        format=format,
        dataset="none",
        seed=0,
        training={},
        steps=0,
        tokens=0,
        final=True,
        weights_sha256="",
        metrics={},
    )
    setattr(model.config, CONFIG_KEY, manifest.model_dump())
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def rows_of(scores, name="questions.parquet"):
    return pq.read_table(scores / name).to_pylist()


def manifest_of(scores):
    return json.loads((scores / "manifest.json").read_text())


def stock_lm(model, batch_size=4):
    from lm_eval.models.huggingface import HFLM

    return HFLM(str(model), dtype="float32", device="cpu", batch_size=batch_size)


def stock_results(lm, tasks, manager=None, **options):
    """Unmodified lm-eval, without the seconds that it spends on describing the machine."""
    from unittest import mock

    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    manager = manager or TaskManager(include_defaults=False)
    with mock.patch("lm_eval.evaluator.add_env_info"):
        return simple_evaluate(lm, tasks=tasks, task_manager=manager, bootstrap_iters=0, **options)
