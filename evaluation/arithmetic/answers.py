"""Model and test problems in, answers folder out. The model writes each answer freely."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from evaluation.scores import Scored
from evaluation.work import UNITS, Journal, Team, Unit, digest
from numerologic import folders
from numerologic.arithmetic.problem import TESTS, Problem
from numerologic.codec import Codec
from numerologic.dataset import Dataset
from numerologic.errors import UsageError, first_line
from numerologic.generation import left_padded, written_text
from numerologic.models import Loaded, describe, load_model
from numerologic.storage import Folder

KIND = "answers"
ANSWERS = "answers.parquet"
_BATCH_TOKENS = 4096
_SPARE_TOKENS = 8  # Past the longest right answer, so that a wrong one can end as well.


class AnswersManifest(folders.Manifest):
    kind: str = KIND
    model: Scored
    dtype: str
    n: int


@dataclass(frozen=True)
class Answers:
    """A finished answers folder."""

    model: Scored
    table: pa.Table
    sha256: str

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = Folder.at(path)
        manifest = AnswersManifest.read(folder)
        try:
            content = folder.read(ANSWERS)
            return cls(manifest.model, pq.read_table(pa.BufferReader(content)), digest(content))
        except (OSError, pa.ArrowException) as error:
            raise UsageError(
                f"{folder}/{ANSWERS} cannot be read ({first_line(error)}). Remove {folder}, and "
                "repeat the command."
            ) from error


def _tests(dataset: Dataset, limit: int | None) -> list[Problem]:
    """All tests, or the first `limit` that count for each task's score."""
    tests = [Problem(**row) for row in dataset.read_table(TESTS).to_pylist()]
    if limit is None:
        return tests
    taken: Counter[str] = Counter()
    kept = []
    for test in tests:
        if not test.extra and taken[test.task] < limit:
            taken[test.task] += 1
            kept.append(test)
    return kept


def answer(model: Path, dataset: Path, out: Path, *, limit: int | None = None) -> Answers:
    """Have a model answer a dataset's tests in its own format, unless `out` holds the answers."""
    folder, tests, info = Folder.at(out), _tests(Dataset(dataset), limit), describe(model)
    plan = {"model": info.identity, "tests": digest(json.dumps(tests).encode()), "limit": limit}
    if not folders.check(folder, KIND, plan):
        loaded = load_model(model)
        dtype = str(loaded.model.dtype).removeprefix("torch.")
        with folders.claim(folder, KIND, plan):
            label = f"Answering {len(tests):,} problems after step {info.steps:,}"
            rows = _answer_all(loaded, tests, partial(Journal(folder, Team(), dtype).run, label))
            with folder.create(ANSWERS) as stream:
                pq.write_table(pa.Table.from_pylist(rows), stream)
            AnswersManifest(
                versions=folders.versions("torch", "transformers", "tokenizers", "peft"),
                model=Scored.model_validate(asdict(info)),
                dtype=dtype,
                n=len(rows),
            ).write(folder)
            folder.remove(UNITS)
    return Answers.read(out)


def _answer_all(
    loaded: Loaded, tests: Sequence[Problem], run: Callable[[list[Unit]], list[Any]]
) -> list[dict[str, Any]]:
    from transformers import GenerationConfig

    from evaluation.kernels import prepack

    codec = loaded.codec
    prepack(loaded.model)
    # A model's own settings, such as a penalty for repeats, would not be greedy.
    loaded.model.generation_config = GenerationConfig(
        do_sample=False, eos_token_id=codec.eos_id, pad_token_id=codec.eos_id
    )
    prompts = [codec.prefix + ids for ids in codec.encode_batch([test.prompt for test in tests])]
    wholes = codec.encode_batch([test.prompt + test.target for test in tests])
    needs = [len(codec.prefix + w) - len(p) + 1 for w, p in zip(wholes, prompts, strict=True)]
    batches = list(_batches([*map(len, prompts)], needs, loaded.info.context))
    units = []
    for batch in batches:
        rows = [prompts[place] for place in batch]
        room = loaded.info.context - len(rows[0])
        limit = min(max(needs[place] for place in batch) + _SPARE_TOKENS, room)
        key = digest(json.dumps([rows, limit]).encode())
        units.append(Unit(key, len(rows), partial(_write, loaded, rows, limit)))
    written = {
        place: ids
        for batch, found in zip(batches, run(units), strict=True)
        for place, ids in zip(batch, found, strict=True)
    }
    return [judge(codec, test, written[place]) for place, test in enumerate(tests)]


def _batches(lengths: Sequence[int], needs: Sequence[int], context: int) -> Iterator[list[int]]:
    """Prompts of like length, the longest first, whose right answers all fit behind that one."""
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
        width = lengths[batch[0] if batch else place] + needs[place]
        if batch and (width > context or width * len(batch) >= _BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(place)
    yield batch


def _write(loaded: Loaded, rows: list[list[int]], limit: int, _: Any) -> list[list[int]]:
    ids, mask = left_padded(rows, loaded.codec.eos_id, loaded.model.device)
    found = loaded.model.generate(input_ids=ids, attention_mask=mask, max_new_tokens=limit)
    return list(found[:, ids.shape[1] :].tolist())


def judge(codec: Codec, test: Problem, ids: Sequence[int]) -> dict[str, Any]:
    """An answer is right if it has ended and, without counts and markers, is the target."""
    ended, written = codec.eos_id in ids, written_text(codec, ids)
    read = codec.format.readable(written)
    counts = codec.format.audit(written + "\n" * ended)
    return test._asdict() | {
        "written": written,
        "answer": read,
        "ended": ended,
        "correct": ended and read == test.target,
        "counted": counts.total(),
        "wrong_counts": counts.total() - counts["right"],
    }
