"""Running the job in waves until the budget is met, since a shard's yield is not known before."""

import re
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait

from pydantic import ValidationError

from numerologic import console
from numerologic.errors import RunError, UsageError, first_line
from numerologic.storage import Folder
from pipeline.runners import Runner
from pipeline.schedule import Schedule, Survey
from pipeline.shards import Receipt
from pipeline.worker import RECEIPTS, STOP, Job, shard_name


def fill_budget(job: Job, schedule: Schedule, runner: Runner) -> Survey:
    """Build whatever is missing, and give the survey that has no tasks left."""
    folder = Folder(job.folder)
    folder.remove(STOP)
    _collect_receipts(folder, schedule)
    while (survey := schedule.survey()).tasks:
        try:
            _run_wave(job, survey, runner)
        except (UsageError, RunError):
            raise
        except Exception as error:  # Whatever a worker raised, as the runner wraps it.
            raise RunError(
                f"The build failed: {_cause(error)}. Finished shards are kept, and the same "
                "command goes on from them."
            ) from error
        if folder.exists(STOP):
            raise UsageError(folder.read(STOP).decode())
        if not _collect_receipts(folder, schedule):
            raise RunError(
                f"The job ended without building a shard in {folder}. See the workers' logs."
            )
    return survey


def _cause(error: BaseException) -> str:
    """The last line of a worker's traceback, without Beam's additions."""
    lines = [line for line in str(error).splitlines() if line.strip()] or [first_line(error)]
    return re.sub(r"\s*\[while running.*", "", lines[-1]).rstrip(".")[:500]


def _run_wave(job: Job, survey: Survey, runner: Runner) -> None:
    folder = Folder(job.folder) / RECEIPTS
    before = len(folder.names())
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            runner.run(job, survey.tasks)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    total = survey.missing_shards
    try:
        with console.progress(
            f"Building about {total:,} shard{'s' * (total > 1)}", total
        ) as update:
            while not wait([outcome], timeout=1 if folder.is_local else 20).done:
                update(min(len(folder.names()) - before, total - 0.5))
            outcome.result()
            update(total)
    except BaseException:
        if not outcome.done():
            runner.cancel()
            wait([outcome], timeout=30)
        raise


def _collect_receipts(folder: Folder, schedule: Schedule) -> int:
    """Give each stream its new receipts, as far as they are current and their files are there."""
    sizes = folder.sizes()

    def collect(number: int) -> int:
        stream = schedule.streams[number]
        known = len(stream.receipts)
        while not stream.finished:
            name = f"{RECEIPTS}/{shard_name(number, len(stream.receipts))}.json"
            if name not in sizes:
                break
            try:
                receipt = Receipt.model_validate_json(folder.read(name))
            except ValidationError:
                receipt = None
            if (
                not receipt
                or receipt.key != stream.key
                or any(sizes.get(file) != record.bytes for file, record in receipt.files.items())
            ):
                # Those after it go too, or a worker would take them for finished.
                folder.remove(
                    *(o for o in sizes if o.startswith(name[: -len("00000.json")]) and o >= name)
                )
                break
            stream.receipts.append(receipt)
        return len(stream.receipts) - known

    with ThreadPoolExecutor(1 if folder.is_local else 32) as pool:
        return sum(pool.map(collect, range(len(schedule.streams))))
