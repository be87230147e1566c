"""The stage that has a model answer test problems freely, and writes an answers folder."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from evaluation.scores import ModelManifest, Scored
from evaluation.scoring.work import Journal, Unit, Written, digest, parquet_bytes, run_stage
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.errors import UsageError
from numerologic_core.modeling.capacity import unit_scale
from numerologic_core.modeling.decoding import Decoding, generate_in_batches
from numerologic_core.modeling.devices import Placement
from numerologic_core.modeling.loading import Loaded
from numerologic_core.modeling.models import describe
from numerologic_core.modeling.reading import written_text
from numerologic_core.options import option
from numerologic_core.problems.problem import Problem
from numerologic_core.tokenization.codec import Codec

KIND = "answers"
ANSWERS = "answers.parquet"
_BATCH_TOKENS = 4096
_SPARE_TOKENS = 8  # Past the longest right answer, so that a wrong one can end as well.
# From a test, the ordinary text written for it and whether that ended, to `correct` and the like.
Grade = Callable[[Problem, str, bool], dict[str, Any]]


class AnswersManifest(ModelManifest):
    """Describes a finished answers folder."""

    kind: str = KIND
    n: int


@dataclass(frozen=True)
class Answers:
    """A finished answers folder."""

    model: Scored
    table: pa.Table
    sha256: str

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the answers of a folder, refusing one that is unfinished or damaged."""
        folder = Folder.at(path)
        manifest = AnswersManifest.read(folder)
        sha256 = digest(manifest.read_file(folder, ANSWERS).to_pybytes())
        return cls(manifest.model, manifest.read_table(folder, ANSWERS), sha256)


def exact(test: Problem, text: str, ended: bool) -> dict[str, Any]:
    """Grade an answer as correct if it ended and is exactly the target."""
    return {"correct": ended and text == test.target}


def _first(tests: Sequence[Problem], limit: int) -> list[Problem]:
    """Return the first tests that count for each task's score."""
    taken: Counter[str] = Counter()
    kept = []
    for test in tests:
        if not test.extra and taken[test.task] < limit:
            taken[test.task] += 1
            kept.append(test)
    return kept


def answer(
    model: AnyPath,
    tests: Sequence[Problem],
    out: Path,
    grade: Grade = exact,
    *,
    limit: int | None = None,
    device: str = "auto",
) -> Answers:
    """Have a model answer some tests in its own format, unless `out` holds the answers."""
    tests = tests if limit is None else _first(tests, limit)
    checksum = digest(json.dumps(tests).encode())
    plan = {"model": describe(model).identity, "tests": checksum, "limit": limit}
    run_stage(
        Output(Folder.at(out), KIND, plan),
        model,
        partial(_answer, tests, grade),
        doing="Answering",
        device=device,
        remedy=lambda _: f"Try again with {option('device', 'cpu')}, or on a larger GPU.",
        check=lambda loaded: _units(loaded, tests),
    )
    return Answers.read(out)


def _answer(
    tests: Sequence[Problem], grade: Grade, loaded: Loaded, placement: Placement, journal: Journal
) -> Written:
    label = f"Answering {len(tests):,} problems"
    if loaded.info.trained:
        label += f" after step {loaded.info.steps:,}"
    written = journal.run_batches(label, _units(loaded, tests))
    rows = [judge(loaded.codec, test, ids, grade) for test, ids in zip(tests, written, strict=True)]
    files = {ANSWERS: parquet_bytes(pa.Table.from_pylist(rows))}
    return partial(AnswersManifest, n=len(rows)), files


def _units(loaded: Loaded, tests: Sequence[Problem]) -> list[tuple[list[int], Unit]]:
    """Return batches of the tests' indices, each with the unit that answers it."""
    codec, context = loaded.codec, loaded.info.context
    prompts = [codec.prefix + ids for ids in codec.encode_batch([test.prompt for test in tests])]
    wholes = codec.encode_batch([test.prompt + test.target for test in tests])
    totals = [len(codec.prefix) + len(ids) + 1 for ids in wholes]
    if max(totals) > context:
        raise UsageError(
            f"A problem of {tests[totals.index(max(totals))].task} takes {max(totals):,} tokens "
            f"with its answer, and the model reads {context:,}. Use fewer digits or fewer shots."
        )
    needs = [total - len(prompt) for total, prompt in zip(totals, prompts, strict=True)]

    def limit_of(batch: list[int]) -> int:
        room = context - len(prompts[batch[0]])
        return min(max(needs[index] for index in batch) + _SPARE_TOKENS, room)

    # A GPU's unit joins only batches with one limit, so that no answer depends on the device.
    units, scale = [], unit_scale(loaded.model)
    for limit, alike in groupby(_batches([*map(len, prompts)], needs, context), limit_of):
        batches = list(alike)
        for start in range(0, len(batches), scale):
            batch = list(chain(*batches[start : start + scale]))
            rows = [prompts[index] for index in batch]
            key = digest(json.dumps([rows, limit]).encode())
            units.append((batch, Unit(key, len(rows), partial(_write, loaded, rows, limit))))
    return units


def _batches(lengths: Sequence[int], needs: Sequence[int], context: int) -> Iterator[list[int]]:
    """Group prompts of like length, so that each right answer fits behind the longest one."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        width = lengths[batch[0] if batch else index] + needs[index]
        if batch and (width > context or width * len(batch) >= _BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _write(loaded: Loaded, rows: list[list[int]], limit: int, _: Any) -> list[list[int]]:
    return generate_in_batches(
        loaded.model, rows, Decoding(loaded.codec, limit), loaded.info.context
    )


def judge(codec: Codec, test: Problem, ids: Sequence[int], grade: Grade = exact) -> dict[str, Any]:
    """Return an answer's row. It is graded without counts and markers, which are audited apart."""
    ended, written = codec.eos_id in ids, written_text(codec, ids)
    read = codec.format.readable(written)
    counts = codec.format.audit(written + "\n" * ended)
    return test._asdict() | {
        "written": written,
        "answer": read,
        "ended": ended,
        **grade(test, read, ended),
        "counted": counts.total(),
        "wrong_counts": counts.total() - counts["right"],
    }
