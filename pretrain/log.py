"""The training log: a JSON Lines file, and TensorBoard or Weights & Biases on request."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from numerologic_core.artifacts.folders import PLAN
from numerologic_core.artifacts.run import CHECKPOINTS, METRICS
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import UsageError, first_line

Record = dict[str, float]


def _rewind(run: Path, done: int) -> None:
    """Make the log what it was after step `done`, from the copy in that step's checkpoint."""
    log, kept = run / CHECKPOINTS / str(done) / METRICS, []
    if not log.exists():
        # Version 0.1.0 saved no copy. The run's own log may go further, or be cut short.
        log = run / METRICS
    if done and log.exists():
        for line in log.read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):
                if json.loads(line)["step"] <= done:
                    kept.append(line + b"\n")
    Folder.at(run).write(METRICS, b"".join(kept))


def _tensorboard(run: Path, done: int, stack: ExitStack) -> Callable[[Record], None]:
    from torch.utils.tensorboard import SummaryWriter

    writer = stack.enter_context(SummaryWriter(str(run / "tensorboard"), purge_step=done + 1))

    def write(record: Record) -> None:
        for name in record.keys() - {"step"}:
            writer.add_scalar(name, record[name], record["step"])

    return write


def _wandb(run: Path, done: int, stack: ExitStack) -> Callable[[Record], None]:
    import wandb

    plan = (run / PLAN).read_bytes()
    try:
        session = wandb.init(
            id=hashlib.sha256(plan + bytes(run)).hexdigest()[:16],  # The same after a restart.
            resume="allow",
            name=run.name,
            dir=run,
            config=json.loads(plan)["settings"],
        )
    except wandb.Error as error:
        raise UsageError(
            f"Weights & Biases did not start ({first_line(error)}). "
            "Run `wandb login`, or set WANDB_MODE=offline."
        ) from error
    stack.callback(session.finish)
    return lambda record: session.log(record, step=int(record["step"]))


@contextmanager
def open_log(run: Path, done: int, report_to: Sequence[str]) -> Iterator[Callable[[Record], None]]:
    """Continue a run's log after step `done`, and yield the function that adds a record."""
    _rewind(run, done)
    services = {"tensorboard": _tensorboard, "wandb": _wandb}
    with ExitStack() as stack:
        stream = stack.enter_context((run / METRICS).open("a", encoding="utf-8"))
        writers = [services[name](run, done, stack) for name in dict.fromkeys(report_to)]

        def write(record: Record) -> None:
            print(json.dumps(record), file=stream, flush=True)
            for writer in writers:
                writer(record)

        yield write
