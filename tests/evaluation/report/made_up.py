"""Scores folders of made-up models, in which any gain is one that a test planted."""

import csv
import hashlib
import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evaluation import scores as layout
from evaluation.numeracy import METRICS, SKILLS, SUBTASKS
from numerologic_core.artifacts.storage import Folder
from numerologic_core.formats import NUMBER
from tests.support import SHARED

SUBJECTS = ("anatomy", "college_physics", "moral_scenarios", "philosophy", "sociology", "virology")


def questions(each=60, subjects=SUBJECTS):
    """Every second question has a number, and every sixth has one in each choice."""
    return [
        {
            "subject": subject,
            "index": index,
            "question": f"What follows {7 ** (index % 7)}?" if index % 2 == 0 else "Which one?",
            "choices": ["1", "2", "3", "4 or 5"] if index % 6 == 0 else ["up", "down", "in", "out"],
            "answer": index // 2 % 4,
        }
        for subject in subjects
        for index in range(each)
    ]


def mmlu_questions():
    rows = []
    for file in sorted((SHARED / "mmlu" / "test").glob("*.csv")):
        with open(file, newline="", encoding="utf-8") as stream:
            rows += [
                {
                    "subject": file.name.removesuffix("_test.csv"),
                    "index": index,
                    "question": row[0],
                    "choices": row[1:5],
                    "answer": "ABCD".index(row[5]),
                }
                for index, row in enumerate(csv.reader(stream))
            ]
    return rows


def outcomes(n, seed, gain=0.0, redrawn=0.15):
    """A model near 50%, which differs from its siblings on some questions and gains `gain`."""
    rng = np.random.default_rng([1, seed])
    common = np.random.default_rng(0).random(n) < 0.5
    return np.where(rng.random(n) < redrawn, rng.random(n) < 0.5 + gain / redrawn, common)


def heldout(seed, number_cost=3.0, other_cost=1.1, documents=24, markers=False):
    sizes, rng = np.random.default_rng(0), np.random.default_rng([2, seed])
    numbers, others = sizes.integers(0, 12, documents) * 5, sizes.integers(300, 4000, documents)
    return {
        "document": range(documents),
        "number_bytes": numbers,
        "other_bytes": others,
        "number_bits": numbers * rng.normal(number_cost, 0.2, documents),
        "other_bits": others * rng.normal(other_cost, 0.005, documents),
        "tokens": others // 4,
        "marker_tokens": numbers * markers,
        "marker_bits": numbers * markers * 0.5,
    }


def under_grammar(documents, rewritten=True, malformed=0.01):
    """Add the columns that older folders lack. The grammar saves four fifths of the markers."""
    markers, numbers = documents["marker_bits"], documents["number_bytes"] // 5
    return documents | {
        "number_bits_normalized": documents["number_bits"] - 0.8 * markers,
        "other_bits_normalized": documents["other_bits"] * (1 - 0.001 * rewritten),
        "marker_bits_normalized": 0.2 * markers,
        "count_bits": documents["number_bytes"] * 0.6 * rewritten,
        "count_bits_normalized": documents["number_bytes"] * 0.5 * rewritten,
        "numbers": numbers,
        "malformed_numbers": numbers * malformed * rewritten,
    }


def likelihoods(rows, seed, skill=0.5, saved=None):
    """Log-likelihoods that favour the right choice. The grammar saves `saved` on each number."""
    right = np.arange(4) == np.array([row["answer"] for row in rows])[:, None]
    common = np.random.default_rng(0).normal(-8, 1, right.shape)
    columns = {"logprobs": common + np.random.default_rng([3, seed]).normal(skill * right, 0.3)}
    if saved is not None:
        numbers = [[len(NUMBER.findall(choice)) for choice in row["choices"]] for row in rows]
        columns["logprobs_normalized"] = columns["logprobs"] + saved * np.array(numbers)
    return columns


def with_likelihoods(rows, columns):
    correct = columns["logprobs"].argmax(axis=1) == [row["answer"] for row in rows]
    table = pa.Table.from_pylist(rows).append_column("correct", pa.array(correct))
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values.tolist()))
    return table


def real_numbers(seed, lead=1.0, documents=24, each=6):
    """Every third number is a year. A document's numbers share a good part of their margins."""
    rng, n = np.random.default_rng([4, seed]), documents * each
    shared = np.repeat(rng.normal(lead, 1, (2, documents)), each, axis=1)
    magnitude, digit = shared + rng.normal(size=(2, n))
    return {
        "document": np.repeat(range(documents), each),
        "offset": np.tile(range(each), documents),
        "number": ["12"] * n,
        "is_year": np.arange(n) % 3 == 0,
        "other_magnitude": ["120"] * n,
        "other_digit": ["13"] * n,
        "magnitude_margin": magnitude,
        "digit_margin": digit,
    }


def numeracy(seed, lead=0.0, given_away=0.0, each=5, forms=tuple(METRICS)):
    """The suite's rows, of a model that is `lead` above chance, and less on long numbers."""
    rng, rows = np.random.default_rng([5, seed]), []
    for subtask in (subtask for subtask in SUBTASKS if subtask.form in forms):
        skill = SKILLS[subtask.skill]
        gain = given_away if skill.given_away_by_count else lead * 2 / subtask.length
        level = gain + (skill.chance if subtask.form == "likelihood" else 0.02)
        binary, share = METRICS[subtask.form]
        for index in range(each):
            value = rng.beta(4 * level, 4 * (1 - level))
            rows += [
                (subtask.name, index, f"{binary},none", rng.random() < value),
                (subtask.name, index, f"{share},none", value),
            ]
    names, indices, metrics, values = zip(*rows, strict=True)
    return task(values) | {"task": names, "index": indices, "metric": metrics}


def task(values, metric="exact_match,strict-match"):
    n = len(values)
    return {
        "task": ["sums"] * n,
        "index": range(n),
        "doc_hash": [str(index) for index in range(n)],
        "prompt_hash": ["p"] * n,
        "has_numbers": [index % 2 == 0 for index in range(n)],
        "metric": [metric] * n,
        "value": np.asarray(values, float),
    }


def write(folder, rows=None, correct=None, *, format=None, seed=0, model=None, **more):
    """A scores folder: of the arm `format`, or of the untouched model.

    `more` takes `picks`, `asked`, `heldout` and `tasks`, the `identity` of the weights, and
    any other field of the manifest. `likelihoods` and `cloze` are columns of log-likelihoods for
    the two tables of questions, and `numbers` those of numbers.parquet.
    """
    folder.mkdir(parents=True)
    scored = {"name": folder.name, "base_model": "tiny"}
    if format:
        scored |= {"format": format, "trained": True, "seed": seed, "tokens": 4_000_000}
        scored |= {"dataset": "d", "training": {"learning_rate": 1e-4}}
    picks, asked = more.pop("picks", None), more.pop("asked", {})
    identity, likelihoods = more.pop("identity", None), more.pop("likelihoods", None)
    if rows:
        answers = np.array([row["answer"] for row in rows])
        if likelihoods:
            picks = likelihoods["logprobs"].argmax(axis=1)
        picks = np.where(correct, answers, (answers + 1) % 4) if picks is None else picks
        full = [
            {
                **row,
                "logprobs": [-1.0 if choice == pick else -2.0 for choice in range(4)],
                "correct": bool(pick == row["answer"]),
            }
            for row, pick in zip(rows, picks, strict=True)
        ]
        table = pa.Table.from_pylist(full, layout.QUESTIONS_SCHEMA)
        if likelihoods:
            table = with_likelihoods(rows, likelihoods)
        pq.write_table(table, folder / layout.QUESTIONS)
        checksum = hashlib.sha256(json.dumps(rows).encode()).hexdigest()
        more["questions"] = layout.QuestionSet(n=len(rows), sha256=checksum, **asked)
    if cloze := more.pop("cloze", None):
        pq.write_table(with_likelihoods(rows, cloze), folder / layout.CLOZE)
        more["cloze"] = more["questions"].model_copy(update={"style": "cloze"})
    if documents := more.pop("heldout", None):
        schema, grammar = layout.HELDOUT_SCHEMA, None
        if "count_bits" in documents:
            schema = pa.schema([*schema, *layout.HELDOUT_GRAMMAR_SCHEMA])
            grammar = format not in (None, "plain", "reversed")
        pq.write_table(pa.table(documents, schema), folder / layout.HELDOUT)
        more["heldout"] = layout.HeldOut(
            documents=len(documents["document"]), window_bytes=2048, sha256="h", has_grammar=grammar
        )
    if tested := more.pop("numbers", None):
        pq.write_table(pa.table(tested, layout.NUMBERS_SCHEMA), folder / layout.NUMBERS)
        more["numbers"] = layout.NumberSet(n=len(tested["offset"]), per_document=8, sha256="n")
    tasks = {}
    for name, (shots, columns) in more.pop("tasks", {}).items():
        (folder / layout.TASKS).mkdir(exist_ok=True)
        table = pa.table(columns, layout.TASK_SCHEMA)
        pq.write_table(table, folder / layout.TASKS / f"{name}.parquet")
        tasks[name] = layout.Task(shots=shots, n=table.num_rows)
    scored = layout.Scored(**scored | (model or {}))
    fields = {"versions": {}, "model": scored, "dtype": "float32", "tasks": tasks, **more}
    layout.ScoresManifest(**fields).write(Folder.at(folder), identity and {"model": identity})
    return folder


def experiment(root, rows, *, seeds=(0,), gain=0.0, milestones=(), **more):
    """The untouched model and two arms. `gain` is planted on the questions with numbers."""
    n = len(rows)
    numbers = np.array([any(map(str.isdigit, r["question"] + "".join(r["choices"]))) for r in rows])
    found = [write(root / "untouched", rows, outcomes(n, 0), heldout=heldout(0), **more)]
    for place, format in enumerate(("plain", "numerologic"), 1):
        for seed in seeds:
            for step, tokens in enumerate((*milestones, 4_000_000)):
                draw, share = 1000 * place + 100 * seed + step, tokens / 4e6
                rewritten = format != "plain"
                found.append(
                    write(
                        root / f"{format}-{seed}-{tokens}",
                        rows,
                        outcomes(n, draw, gain * share * numbers * rewritten),
                        format=format,
                        seed=seed,
                        model={"tokens": tokens, "final": share == 1},
                        heldout=heldout(
                            draw, 3 + rewritten / share / 2, 1.1 - share / 50, markers=rewritten
                        ),
                        **more,
                    )
                )
    return found


# Each arm's format, its own training settings, and the name that `evaluate` is given for it.
ARMS = {
    "plain": ("plain", {}, None),
    "numerologic": ("numerologic", {}, None),
    "ntl": ("plain", {"loss": "ntl", "loss_fingerprint": "f" * 16}, None),
    "mine": ("scientific", {}, "mine"),
    "padded": ("control-for-scientific", {}, "padded"),
}


def run(root, rows, arm, seed=0, *, model=None, tag="", **settings):
    """The scores of a run of one of `ARMS`. `settings` go to `write`, but for `lr` and `rank`."""
    format, own, name = ARMS[arm]
    training = {key: settings.pop(key, usual) for key, usual in (("lr", 2e-4), ("rank", 8))}
    folder = root / f"{arm}-{training['lr']}-{training['rank']}-{seed}{tag}"
    draw = zlib.crc32(folder.name.encode())
    usual = {"arm": name, "heldout": heldout(draw, markers=format != "plain")}
    correct = settings.pop("correct", outcomes(len(rows), draw))
    model = {"training": training | own} | (model or {})
    return write(folder, rows, correct, format=format, seed=seed, model=model, **usual | settings)


def sweep(root, rows, arms=tuple(ARMS), rates=(2e-4, 1e-3), seeds=(0, 1)):
    """The scores of every arm at every rate and seed."""
    return [run(root, rows, arm, seed, lr=lr) for arm in arms for lr in rates for seed in seeds]


def with_everything(root, rows, formats=("plain", "numerologic"), seeds=(0,)):
    """Arms scored on every measure, with a milestone. Each format is better than the last."""
    paths = []
    for place, format in enumerate(formats):
        for seed in seeds:
            draw, rewritten = 10 * place + seed, format != "plain"
            early, last = (
                under_grammar(heldout(draw, cost + rewritten, markers=rewritten), rewritten)
                for cost in (3 + rewritten, 3)
            )
            common = {"format": format, "seed": seed}
            milestone = {"tokens": 2_000_000, "final": False}
            sums = task(outcomes(80, draw, 0.03 * place))
            paths += [
                write(root / f"{format}-{seed}-early", model=milestone, heldout=early, **common),
                write(
                    root / f"{format}-{seed}",
                    rows,
                    likelihoods=likelihoods(rows, draw, 0.5 + 0.1 * place),
                    cloze=likelihoods(rows, draw + 5, 1 + 0.2 * place, saved=0.5 * rewritten),
                    heldout=last,
                    numbers=real_numbers(draw, 1 + place),
                    tasks={
                        "numeracy": (0, numeracy(draw, 0.2 + 0.1 * min(place, 2), 0.2)),
                        "sums": (0, sums),
                    },
                    **common,
                ),
            ]
    return paths
