"""`verify`: recheck the checksums of any folder, and the invariants of a dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from numerologic_core import console
from numerologic_core.artifacts.audit import audit
from numerologic_core.artifacts.checksums import DamageError
from numerologic_core.artifacts.damage import check_files
from numerologic_core.artifacts.dataset import (
    VALIDATION_TEXT,
    Dataset,
    Shard,
    index_path,
    shard_path,
)
from numerologic_core.artifacts.folders import planned_settings
from numerologic_core.artifacts.storage import Folder
from numerologic_core.tokenization.codec import Codec
from pipeline.tokenization.encoder import tokenizer_file

_DECODED = 4  # Documents a shard that are decoded and compared across the arms.


def codecs_of(dataset: Dataset) -> dict[str, Codec]:
    """Return each arm's codec. A format that has been edited since the build is refused."""
    manifest = dataset.manifest
    return {
        arm: Codec(
            dataset.read_checked(tokenizer_file(arm)).to_pybytes().decode(),
            dataset.format(arm),
            bos_id=manifest.bos_id,
            eos_id=manifest.eos_id,
        )
        for arm in manifest.arms
    }


def verify(location: str | Path) -> str:
    """Return a line that says what was checked, or raise a `RunError` naming each damaged file."""
    return audit(Folder.at(location), _dataset_problems)


def _dataset_problems(dataset: Dataset) -> list[str]:
    """Return a line for each damaged file and broken invariant. A sound file is read once."""
    manifest = dataset.manifest
    in_shards = {index_path(shard.name) for shard in manifest.shards}
    in_shards |= {shard_path(arm, shard.name) for shard in manifest.shards for arm in manifest.arms}
    problems = _checksums(dataset, sorted(manifest.files.keys() - in_shards))
    if problems:
        problems += _checksums(dataset, sorted(manifest.files.keys() & in_shards))
    else:
        problems += _totals(dataset)
        codecs = codecs_of(dataset)
        held_out = dataset.read_table(VALIDATION_TEXT)["hash"].to_numpy()
        with console.progress("Verifying shards", len(manifest.shards)) as update:
            for done, shard in enumerate(manifest.shards, 1):
                try:
                    problems += _shard(dataset, shard, codecs, held_out)
                except DamageError:
                    names = [shard_path(arm, shard.name) for arm in manifest.arms]
                    problems += _checksums(dataset, [*names, index_path(shard.name)])
                update(done)
    return problems


def _checksums(dataset: Dataset, names: list[str]) -> list[str]:
    damage = check_files(dataset.folder, {name: dataset.manifest.files[name] for name in names})
    return [error.problem for error in damage.values()]


def _totals(dataset: Dataset) -> Iterator[str]:
    manifest = dataset.manifest
    budget = planned_settings(dataset.folder).get("tokens")
    by_tokens = manifest.match == "tokens"
    for name, arm in manifest.arms.items():
        if sum(dataset.chunk_rows(name)) != arm.rows:
            yield f"manifest.json: the shards of {name} do not add up to {arm.rows:,} rows"
        if by_tokens and isinstance(budget, int) and arm.rows != budget // manifest.seq_len:
            yield f"manifest.json: {name} has {arm.rows:,} rows, which is not the budget's"


def _shard(
    dataset: Dataset, shard: Shard, codecs: dict[str, Codec], held_out: np.ndarray
) -> list[str]:
    index = dataset.read_table(index_path(shard.name))
    problems, texts, shapes = [], [], []
    if np.isin(index["hash"].to_numpy(), held_out).any():
        problems.append(f"{shard.name} holds a held-out document")
    for arm, codec in codecs.items():
        name = shard_path(arm, shard.name)
        chunks = dataset.read_shard(name)
        rows = [len(chunk.input_ids) for chunk in chunks]
        if rows != shard.unit_rows[arm]:
            problems.append(f"{name} does not have the rows that the manifest lists")
            continue
        ids = np.concatenate([chunk.input_ids.ravel() for chunk in chunks])
        indices = np.arange(dataset.manifest.seq_len)
        real = np.concatenate([(indices < chunk.lengths[:, None]).ravel() for chunk in chunks])
        starts, lengths = index[f"{arm}_start"].to_numpy(), index[f"{arm}_tokens"].to_numpy()
        problems += [f"{name} {problem}" for problem in _framing(ids, real, starts, lengths, codec)]
        shapes.append(rows if dataset.manifest.match == "tokens" else (lengths > 0).tolist())
        texts.append(_decoded(ids, index, arm, codec))
    if any(shape != shapes[0] for shape in shapes):
        problems.append(f"{shard.name} is not matched across the arms")
    if any(text[row] != texts[0][row] for text in texts for row in text.keys() & texts[0].keys()):
        problems.append(f"{shard.name} does not decode to the same text in every arm")
    return problems


def _framing(
    ids: np.ndarray, real: np.ndarray, starts: np.ndarray, lengths: np.ndarray, codec: Codec
) -> Iterator[str]:
    starts, ends = starts[lengths > 0], (starts + lengths)[lengths > 0]
    if lengths.sum() != real.sum() or ends.max() > len(ids) or (starts[1:] < ends[:-1]).any():
        yield "does not hold the documents that its index lists"
        return
    if ids.max() >= codec.vocabulary_size:
        yield "has an id outside the vocabulary"
    special = np.isin(ids, list(codec.reserved_ids.difference(codec.marker_ids.values()))) & real
    special[ends - 1] &= ids[ends - 1] != codec.eos_id
    if codec.bos_id is not None:
        special[starts] = ids[starts] != codec.bos_id
    if special.any():
        yield "has a special token inside a document, or lacks one before it"


def _decoded(ids: np.ndarray, index: pa.Table, arm: str, codec: Codec) -> dict[int, str]:
    """Return the text of a few whole documents, by their row in the index."""
    texts = {}
    for row in np.linspace(0, len(index) - 1, _DECODED, dtype=int).tolist():
        start, length = index[f"{arm}_start"][row].as_py(), index[f"{arm}_tokens"][row].as_py()
        if length > 1 and ids[start : start + length][-1] == codec.eos_id:
            texts[row] = codec.decode(ids[start : start + length].tolist())
    return texts
