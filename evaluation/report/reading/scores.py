"""One model's scores as a report holds them, and how a scores folder is read."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaluation import numeracy
from evaluation import scores as layout
from numerologic_core.artifacts.folders import planned_settings
from numerologic_core.artifacts.provenance import Provenance
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import printable
from numerologic_core.errors import UsageError, first_line


@dataclass(frozen=True)
class Asked:
    """How a set of questions was put. Scores can be compared only where this is the same."""

    label: str
    style: str
    shots: int | None
    limit: int | None = None
    prompts: str | None = None  # A checksum, for lm-eval logs, whose templates can be edited.


@dataclass(frozen=True)
class Task:
    """A further lm-eval task."""

    shots: int | None
    rows: pa.Table


@dataclass(frozen=True)
class Logged:
    """What a results file of lm-eval tells of the model and the software."""

    revision: str | None = None
    dtype: str | None = None
    versions: dict[str, str] = field(default_factory=dict)


@dataclass
class Scores:
    """What one input holds. Tables are sorted, so equal questions have equal indices."""

    source: str
    name: str
    manifest: layout.ScoresManifest | None = None  # None for lm-eval logs.
    logged: Logged = Logged()  # Only for those.
    asked: Asked | None = None
    questions: pa.Table | None = None
    totals: dict[str, tuple[int, int]] = field(default_factory=dict)  # Subject: right, asked.
    cloze: "Scores | None" = None  # The questions in cloze, where `questions` has their letters.
    heldout: pa.Table | None = None
    numbers: pa.Table | None = None  # The tested numbers of the held-out documents.
    tasks: dict[str, Task] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)  # Tasks with no score for each question.
    notes: list[str] = field(default_factory=list)  # What a reader must know about this input.
    missed_format: str | None = None  # The model's number format, if lm-eval did not use it.
    identity: str | None = None  # Of the model's weights, from the folder's plan.
    parts: "list[Scores]" = field(default_factory=list)  # The inputs that this was made from.

    @property
    def folders(self) -> "list[Scores]":
        """The inputs behind these scores, as they were read."""
        return self.parts or [self]

    @property
    def in_cloze(self) -> "Scores | None":
        """The scores of the questions in cloze, whether or not letters were scored too."""
        return self if self.asked and self.asked.style.startswith("cloze") else self.cloze

    @property
    def is_plain(self) -> bool:
        """Whether the model is known to read numbers as they are, and so to have no grammar."""
        return bool(self.manifest and self.manifest.model.format == "plain")

    @property
    def given_name(self) -> str | None:
        """The name of the model's arm, if `evaluate` was given one."""
        return one_line(self.manifest.arm) if self.manifest and self.manifest.arm else None

    @property
    def trained(self) -> bool:
        """Whether the model is a run, a milestone or an export."""
        return bool(self.manifest and self.manifest.model.trained)

    @property
    def is_base_model(self) -> bool:
        """Whether the model is known to be neither trained here nor somebody's adapter."""
        return bool(self.manifest and not self.trained and not self.manifest.model.adapter)

    @property
    def base(self) -> str | None:
        """What tells the model's base model from any other."""
        if self.manifest is None:
            return None
        model = self.manifest.model
        return model.base_identity or model.base_revision or model.base_model

    @property
    def training(self) -> dict[str, Any]:
        """The model's training settings, without its seed."""
        settings = self.manifest.model.training if self.manifest else {}
        return {key: value for key, value in settings.items() if key != "seed"}

    @property
    def provenance(self) -> Provenance:
        """How the model and its scores were made, as far as their folder records it."""
        return (self.manifest and self.manifest.provenance) or Provenance()

    @property
    def seed(self) -> int | None:
        return self.manifest.model.seed if self.manifest else None

    @property
    def tokens(self) -> int:
        return self.manifest.model.tokens if self.manifest else 0

    @property
    def nominal_tokens(self) -> int:
        """Where in the training this is. Arms matched on documents get there in unequal tokens."""
        return (self.manifest and self.manifest.model.nominal_tokens) or self.tokens

    @property
    def final(self) -> bool:
        return self.manifest.model.final if self.manifest else True

    @property
    def source_names(self) -> list[str]:
        """The sources of the held-out documents, where there are several."""
        return self.manifest.heldout.sources if self.manifest and self.manifest.heldout else []

    def set_questions(self, table: pa.Table) -> None:
        """Keep the questions in order, and count each subject's right answers."""
        self.questions = in_order(table, self.source, "subject", "index")
        counts = table.group_by("subject").aggregate([("correct", "sum"), ("correct", "count")])
        self.totals = {
            row["subject"]: (row["correct_sum"], row["correct_count"]) for row in counts.to_pylist()
        }

    def add_task(self, name: str, shots: int | None, table: pa.Table) -> None:
        """Keep a task's rows in order. Numeracy's are kept by form, whatever their group."""
        subtasks = {task: numeracy.parse(task) for task in table["task"].unique().to_pylist()}
        groups = defaultdict(list)
        for task, parsed in subtasks.items():
            groups[f"numeracy_{parsed[3]}" if parsed else name].append(task)
        for group, members in groups.items():
            rows = table.filter(pc.is_in(table["task"], pa.array(members)))
            if group in self.tasks:
                rows = pa.concat_tables([self.tasks[group].rows, rows])
            self.tasks[group] = Task(shots, in_order(rows, self.source, "metric", "task", "index"))

    def checksum(self) -> str:
        """Return a checksum that changes with the scores, but not when their folder moves."""
        manifest = self.manifest and self.manifest.model_dump(exclude={"versions", "provenance"})
        about = [manifest, self.asked and asdict(self.asked), self.totals]
        digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
        columns = [task.rows["value"] for _, task in sorted(self.tasks.items())]
        if self.questions is not None:
            columns += [self.questions["correct"], logprobs(self.questions)]
        if self.heldout is not None:
            columns += self.heldout.columns
        if self.manifest and self.cloze and self.cloze.questions is not None:
            columns.append(logprobs(self.cloze.questions))
        if self.numbers is not None:
            columns += [self.numbers["magnitude_margin"], self.numbers["digit_margin"]]
        for column in columns:
            digest.update(np.asarray(column, np.float64).tobytes())
        return digest.hexdigest()[:16]


def one_line(text: Any) -> str:
    """Return a user's name for something, fit to stand in a table."""
    return printable(" ".join(str(text).split()))


def in_order(table: pa.Table, source: str, *keys: str) -> pa.Table:
    """Sort the table by `keys`, which must tell its rows apart."""
    counts = table.group_by(keys).aggregate([([], "count_all")])
    if counts.num_rows < table.num_rows:
        twice = next(row for row in counts.to_pylist() if row["count_all"] > 1)
        where = " ".join(str(twice[key]) for key in keys)
        raise UsageError(f"{source} holds more than one score for {where}. Evaluate it again.")
    return table.sort_by([(key, "ascending") for key in keys])


def _read(
    manifest: layout.ScoresManifest,
    folder: Folder,
    name: str,
    schema: pa.Schema,
    rows: int | None = None,
    optional: Sequence[pa.Field] = (),
) -> pa.Table:
    """Read and check a table. It has either all of the `optional` columns, or none."""
    table = manifest.read_table(folder, name)
    if any(column.name in table.column_names for column in optional):
        schema = pa.schema([*schema, *optional])
    try:
        table = table.select(schema.names).cast(schema)
        _check_values(table, rows)
    except (KeyError, ValueError, pa.ArrowException) as error:
        raise UsageError(
            f"Cannot read {folder}/{name}: {first_line(error).rstrip('.')}. "
            "Copy the folder again, or evaluate into a new one."
        ) from error
    return table


def _check_values(table: pa.Table, rows: int | None) -> None:
    if rows is not None and table.num_rows != rows:
        raise ValueError(f"it has {table.num_rows:,} rows, and the manifest counts {rows:,}")
    for name, column in zip(table.column_names, table.columns, strict=True):
        floating = pa.types.is_floating(column.type)
        if column.null_count or (floating and not np.isfinite(column.to_numpy()).all()):
            raise ValueError(f"`{name}` has values that are empty or not finite")
    if "logprobs" in table.column_names:
        check_choices(table)


def check_choices(table: pa.Table) -> None:
    """Raise ValueError unless each question has four choices, a score for each, and an answer."""
    likelihoods = [name for name in table.column_names if name.startswith("logprobs")]
    for name in ("choices", *likelihoods):
        lists = table[name].combine_chunks()
        if (lists.value_lengths().to_numpy() != 4).any() or lists.flatten().null_count:
            raise ValueError(f"a question does not have four {name}")
    if any(np.isnan(logprobs(table, name)).any() for name in likelihoods):
        raise ValueError("a log-likelihood is NaN, so the model's answer is unknown")
    if not np.isin(table["answer"].to_numpy(), range(4)).all():
        raise ValueError("an answer is not 0, 1, 2 or 3")


def logprobs(questions: pa.Table, column: str = "logprobs") -> np.ndarray:
    """Return the log-likelihoods of the choices, as a row of four for each question."""
    return np.asarray(questions[column].combine_chunks().flatten()).reshape(-1, 4)


def read_folder(folder: Folder) -> Scores:
    """Read a folder that `evaluate` finished."""
    manifest = layout.ScoresManifest.read(folder)
    scores = Scores(str(folder), one_line(manifest.model.name), manifest)
    scores.identity = planned_settings(folder).get("model")
    read = partial(_read, manifest, folder)

    def read_questions(into: Scores, name: str, asked: layout.QuestionSet) -> None:
        into.asked = Asked(one_line(asked.label), asked.style, asked.shots, asked.limit)
        optional = [layout.LOGPROBS_NORMALIZED]
        into.set_questions(read(name, layout.QUESTIONS_SCHEMA, asked.n, optional))

    if manifest.questions and manifest.questions.n:
        read_questions(scores, layout.QUESTIONS, manifest.questions)
    if manifest.cloze and manifest.cloze.n:
        scores.cloze = Scores(scores.source, scores.name)
        read_questions(scores.cloze, layout.CLOZE, manifest.cloze)
    if manifest.heldout and manifest.heldout.documents:
        schema = layout.HELDOUT_SCHEMA
        if manifest.heldout.sources:
            schema = schema.append(layout.SOURCE)
        optional = list(layout.HELDOUT_GRAMMAR_SCHEMA)
        table = read(layout.HELDOUT, schema, manifest.heldout.documents, optional)
        scores.heldout = in_order(table, scores.source, "document")
    if manifest.numbers and manifest.numbers.n:
        table = read(layout.NUMBERS, layout.NUMBERS_SCHEMA, manifest.numbers.n)
        scores.numbers = in_order(table, scores.source, "document", "offset")
    for name, task in manifest.tasks.items():
        table = read(f"{layout.TASKS}/{name}.parquet", layout.TASK_SCHEMA)
        if table.num_rows:
            scores.add_task(name, task.shots, table)
        else:
            scores.unread.append(name)
    return scores
