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
from evaluation.scoring.work import UNITS, Journal, Unit, digest
from numerologic_core.artifacts import folders
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import note
from numerologic_core.errors import UsageError, first_line
from numerologic_core.modeling.devices import Placement, choose_placement
from numerologic_core.modeling.generation import left_padded, written_text
from numerologic_core.modeling.loading import Loaded, load_model
from numerologic_core.modeling.models import describe
from numerologic_core.options import option
from numerologic_core.problems.problem import Problem
from numerologic_core.processes import ProcessGroup
from numerologic_core.tokenization.codec import Codec

KIND = "answers"
ANSWERS = "answers.parquet"
_BATCH_TOKENS = 4096
_SPARE_TOKENS = 8  # Past the longest right answer, so that a wrong one can end as well.
# From a test, the ordinary text written for it and whether that ended, to `correct` and the like.
Grade = Callable[[Problem, str, bool], dict[str, Any]]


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


def exact(test: Problem, text: str, ended: bool) -> dict[str, Any]:
    return {"correct": ended and text == test.target}


def _first(tests: Sequence[Problem], limit: int) -> list[Problem]:
    """The first tests that count for each task's score."""
    taken: Counter[str] = Counter()
    kept = []
    for test in tests:
        if not test.extra and taken[test.task] < limit:
            taken[test.task] += 1
            kept.append(test)
    return kept


def answer(
    model: str | Path,
    tests: Sequence[Problem],
    out: Path,
    grade: Grade = exact,
    *,
    limit: int | None = None,
    device: str = "auto",
) -> Answers:
    """Have a model answer some tests in its own format, unless `out` holds the answers."""
    folder, info = Folder.at(out), describe(model)
    tests = tests if limit is None else _first(tests, limit)
    plan = {"model": info.identity, "tests": digest(json.dumps(tests).encode()), "limit": limit}
    output = Output(folder, KIND, plan)
    if not output.is_finished():
        placement = choose_placement(device)
        note(f"Answering on {placement}.")
        with placement.scoring(f"Try again with {option('device', 'cpu')}, or on a larger GPU."):
            _answer(_load_greedy(model, placement), tests, grade, output, placement.precision)
    return Answers.read(out)


def _answer(
    loaded: Loaded, tests: Sequence[Problem], grade: Grade, output: Output, precision: str
) -> None:
    folder, info = output.folder, loaded.info
    places, units = _units(loaded, tests)
    with output.claim():
        label = f"Answering {len(tests):,} problems" + f" after step {info.steps:,}" * info.trained
        found = Journal(folder, ProcessGroup(), precision).run(label, units)
        written = dict(zip(places, (ids for batch in found for ids in batch), strict=True))
        rows = [judge(loaded.codec, test, written[at], grade) for at, test in enumerate(tests)]
        with folder.create(ANSWERS) as stream:
            pq.write_table(pa.Table.from_pylist(rows), stream)
        AnswersManifest(
            versions=folders.versions("torch", "transformers", "tokenizers", "peft"),
            model=Scored.model_validate(asdict(info)),
            dtype=precision,
            n=len(rows),
        ).write(folder)
        folder.remove(UNITS)


def _load_greedy(model: str | Path, placement: Placement) -> Loaded:
    from transformers import GenerationConfig

    from evaluation.scoring.kernels import prepack

    loaded = load_model(model, placement)
    prepack(loaded.model)
    # A model's own settings, such as a penalty for repeats, would not be greedy.
    end = loaded.codec.eos_id
    loaded.model.generation_config = GenerationConfig(eos_token_id=end, pad_token_id=end)
    return loaded


def _units(loaded: Loaded, tests: Sequence[Problem]) -> tuple[list[int], list[Unit]]:
    """Batches to generate, and the places of the tests in the order that these have them."""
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
    places, units = [], []
    for batch in _batches([*map(len, prompts)], needs, context):
        rows = [prompts[place] for place in batch]
        limit = min(max(needs[place] for place in batch) + _SPARE_TOKENS, context - len(rows[0]))
        key = digest(json.dumps([rows, limit]).encode())
        units.append(Unit(key, len(rows), partial(_write, loaded, rows, limit)))
        places += batch
    return places, units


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
    model: Any = loaded.model
    found = model.generate(input_ids=ids, attention_mask=mask, max_new_tokens=limit)
    return list(found[:, ids.shape[1] :].tolist())


def judge(codec: Codec, test: Problem, ids: Sequence[int], grade: Grade = exact) -> dict[str, Any]:
    """An answer is graded without its counts and markers, which are audited apart."""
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
