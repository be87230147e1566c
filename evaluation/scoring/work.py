"""The life of a stage that runs a model: its folder, its processes, and work saved in units."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from numerologic_core.artifacts.checksums import SEAL, DamageError, read_sealed, sealed
from numerologic_core.artifacts.folders import Manifest, versions
from numerologic_core.artifacts.output import Output
from numerologic_core.artifacts.storage import AnyPath, Folder
from numerologic_core.console import no_progress, progress
from numerologic_core.processes import ProcessGroup

if TYPE_CHECKING:
    from numerologic_core.modeling.devices import Placement
    from numerologic_core.modeling.loading import Loaded

UNITS = "units"
# A manifest that still lacks its `versions`, `model` and `dtype`, and the folder's files by name.
Written = tuple[Callable[..., Manifest], Mapping[str, bytes | str]]
_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "lm-eval", "matplotlib")


def digest(*parts: bytes) -> str:
    """Return the SHA-256 of some bytes, joined."""
    return hashlib.sha256(b"".join(parts)).hexdigest()


def parquet_bytes(table: pa.Table) -> bytes:
    """Return a table as the content of a Parquet file."""
    pq.write_table(table, stream := pa.BufferOutputStream())
    return bytes(stream.getvalue())


@dataclass(frozen=True)
class Unit:
    """A few seconds of work, whose result is JSON."""

    key: str  # A `digest` of all that decides the result, the model aside.
    cost: int
    compute: Callable[[Callable[[float], None]], Any]  # Its argument takes the cost done so far.


class Journal:
    """Runs units, or takes their results from an earlier attempt.

    Units do not depend on the number of processes or on what is already done, so neither do the
    scores. Only the main process touches the folder, so the others need not share its disk.
    """

    def __init__(self, folder: Folder, group: ProcessGroup, precision: str):
        self._folder, self.group, self._precision = folder, group, precision

    def run(self, label: str, units: Sequence[Unit]) -> list[Any]:
        """Return the result of each unit, on every process."""
        group, is_main_process = self.group, self.group.is_main_process
        names = [self._name(unit) for unit in units]
        results = group.gather(self._saved(names) if is_main_process else {})[0]
        missing = [index for index in range(len(units)) if index not in results]
        done = sum(units[index].cost for index in results)
        total = sum(unit.cost for unit in units)
        if results:
            group.note(f"{label}: {len(results)} of {len(units)} parts were done before.")
        shown = is_main_process and missing
        with progress(label, total, done=done) if shown else nullcontext(no_progress) as show:
            for start in range(0, len(missing), group.size):
                dealt = missing[start : start + group.size]
                cost = sum(units[index].cost for index in dealt)
                result = None
                if group.rank < len(dealt):
                    unit = units[dealt[group.rank]]
                    result = unit.compute(_scaled(show, done, cost / max(1, unit.cost)))
                for index, each in zip(dealt, group.gather(json.dumps(result)), strict=False):
                    results[index] = json.loads(each)
                    if is_main_process:
                        self._folder.write(names[index], sealed({"result": results[index]}))
                done += cost
                show(done)
        return [results[index] for index in range(len(units))]

    def run_batches(self, label: str, batches: Sequence[tuple[Sequence[int], Unit]]) -> list[Any]:
        """Run units that each give a result for some indices, and return these by index."""
        indices = [index for batch, _ in batches for index in batch]
        results = chain.from_iterable(self.run(label, [unit for _, unit in batches]))
        return [result for _, result in sorted(zip(indices, results, strict=True))]

    def _name(self, unit: Unit) -> str:
        # Work in another precision is done again, never mixed in.
        return f"{UNITS}/{self._precision}-{unit.key}.json"

    def _saved(self, names: list[str]) -> dict[int, Any]:
        present = set((self._folder / UNITS).names())
        saved = {}
        for index, name in enumerate(names):
            if name.removeprefix(f"{UNITS}/") in present:
                with suppress(DamageError):  # Such a unit is done again, as is one without a seal.
                    record = read_sealed(self._folder, name)
                    if isinstance(record, dict) and SEAL in record:
                        saved[index] = record["result"]
        return saved


def _scaled(show: Callable[[float], None], before: int, scale: float) -> Callable[[float], None]:
    return lambda done: show(before + done * scale)


def run_stage(
    output: Output,
    model: AnyPath,
    work: "Callable[[Loaded, Placement, Journal], Written]",
    *,
    doing: str,
    device: str,
    dtype: str | None = None,
    four_bit: bool = False,
    remedy: "Callable[[Placement], str] | None" = None,
    check: "Callable[[Loaded], object] | None" = None,
) -> None:
    """Load a model and fill a folder with what `work` returns, unless it is finished and sound.

    Every process of a launcher does `work`, and the main one writes. `check` may refuse the loaded
    model before the folder is made. `remedy` words the advice after running out of memory.
    """
    group = ProcessGroup.launched()
    if group.is_main_process:
        output = output.or_repair()
    folder = output.folder
    if group.size == 1 and output.is_finished():  # Known without waiting for torch.
        return group.note(f"{folder} is already finished.")

    from numerologic_core.modeling import devices, kernels, loading

    placement = devices.choose_placement(device, dtype, four_bit=four_bit)
    advice = (remedy or devices.scoring_remedy)(placement)
    with placement.in_use(advice), devices.without_cudnn_attention():
        group.connect(placement.device)
        if group.any_rank(group.is_main_process and output.is_finished()):
            return group.note(f"{folder} is already finished.")
        group.note(f"{doing} on {placement}.")
        loaded = loading.load_model(model, placement)
        kernels.prepack(loaded.model)
        if check:
            check(loaded)
        with output.claim() if group.is_main_process else nullcontext():
            manifest, files = work(loaded, placement, Journal(folder, group, placement.precision))
            if group.is_main_process:
                common = {"model": loaded.info, "dtype": placement.precision}
                output.finish(manifest(versions=versions(*_LIBRARIES), **common), files)
                folder.remove(UNITS)
        del loaded  # So that leaving the block frees the model.
        group.wait()
