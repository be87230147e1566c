"""Work in units that are saved as they finish, and dealt out among the launcher's processes."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import no_progress, note, progress
from numerologic_core.processes import ProcessGroup

UNITS = "units"


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


@dataclass(frozen=True)
class Unit:
    """A few seconds of work, whose result is JSON."""

    key: str  # A `digest` of all that decides the result, the model aside.
    cost: int
    compute: Callable[[Callable[[int], None]], Any]  # Its argument takes the cost done so far.


class Journal:
    """Runs units, or takes their results from an earlier attempt.

    Units do not depend on the number of processes or on what is already done, so neither do the
    scores. Only the first process touches the folder, so the others need not share its disk.
    """

    def __init__(self, folder: Folder, group: ProcessGroup, precision: str):
        self._folder, self._group, self._precision = folder, group, precision

    def run(self, label: str, units: Sequence[Unit]) -> list[Any]:
        group, first = self._group, self._group.is_main_process
        names = [self._name(unit) for unit in units]
        results = group.gather(self._saved(names) if first else {})[0]
        missing = [place for place in range(len(units)) if place not in results]
        done = sum(units[place].cost for place in results)
        total = sum(unit.cost for unit in units)
        if results and first:
            note(f"{label}: {len(results)} of {len(units)} parts were done before.")
        quiet = nullcontext(no_progress)
        with progress(label, total, done=done) if first and missing else quiet as show:
            for start in range(0, len(missing), group.size):
                dealt = missing[start : start + group.size]
                cost = sum(units[place].cost for place in dealt)
                result = None
                if group.rank < len(dealt):
                    unit = units[dealt[group.rank]]
                    result = unit.compute(_scaled(show, done, cost / max(1, unit.cost)))
                for place, each in zip(dealt, group.gather(json.dumps(result)), strict=False):
                    results[place] = json.loads(each)
                    if first:
                        self._folder.write(names[place], each)
                done += cost
                show(done)
        return [results[place] for place in range(len(units))]

    def _name(self, unit: Unit) -> str:
        # Work in another precision is done again, never mixed in.
        return f"{UNITS}/{self._precision}-{unit.key}.json"

    def _saved(self, names: list[str]) -> dict[int, Any]:
        present = set((self._folder / UNITS).names())
        found = {}
        for place, name in enumerate(names):
            if name.removeprefix(f"{UNITS}/") in present:
                try:
                    found[place] = json.loads(self._folder.read(name))
                except ValueError:
                    continue  # A power cut can leave a renamed file empty.
        return found


def _scaled(show: Callable[[float], None], before: int, scale: float) -> Callable[[int], None]:
    return lambda done: show(before + done * scale)
