"""Work in units that are saved as they finish, and dealt out among the launcher's processes."""

import atexit
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from numerologic.console import note, progress
from numerologic.launcher import process_count
from numerologic.storage import Folder

UNITS = "units"
T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """This process among those that `accelerate launch` or `torchrun` started."""

    rank: int = 0
    size: int = 1
    device: str | None = None  # None leaves the choice to `load_model`.

    def gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        if self.size == 1:
            return [value]
        from accelerate.utils import gather_object

        return list(gather_object([value]))


@contextmanager
def join_team() -> Iterator[Team]:
    if process_count() == 1:
        yield Team()
        return
    import torch
    from accelerate import PartialState

    ours = not torch.distributed.is_initialized()
    state = PartialState(cpu=not torch.cuda.is_available())
    yield Team(state.process_index, state.num_processes, str(state.device))
    state.wait_for_everyone()
    if ours:
        # Not now: a later stage in this process may need the group.
        atexit.register(state.destroy_process_group)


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

    def __init__(self, folder: Folder, team: Team, dtype: str):
        self._folder, self._team, self._dtype = folder, team, dtype

    def run(self, label: str, units: Sequence[Unit]) -> list[Any]:
        team, first = self._team, self._team.rank == 0
        names = [self._name(unit) for unit in units]
        results = team.gather(self._saved(names) if first else {})[0]
        missing = [place for place in range(len(units)) if place not in results]
        done = sum(units[place].cost for place in results)
        total = sum(unit.cost for unit in units)
        if results and first:
            note(f"{label}: {len(results)} of {len(units)} parts were done before.")
        quiet = nullcontext(lambda done: None)
        with progress(label, total, done=done) if first and missing else quiet as show:
            for start in range(0, len(missing), team.size):
                dealt = missing[start : start + team.size]
                cost = sum(units[place].cost for place in dealt)
                result = None
                if team.rank < len(dealt):
                    unit = units[dealt[team.rank]]
                    result = unit.compute(_scaled(show, done, cost / max(1, unit.cost)))
                for place, each in zip(dealt, team.gather(json.dumps(result)), strict=False):
                    results[place] = json.loads(each)
                    if first:
                        self._folder.write(names[place], each)
                done += cost
                show(done)
        return [results[place] for place in range(len(units))]

    def _name(self, unit: Unit) -> str:
        # The default dtype differs between machines; work in another is done again, never mixed.
        return f"{UNITS}/{self._dtype}-{unit.key}.json"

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
