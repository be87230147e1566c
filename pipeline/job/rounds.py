"""Running the job in waves until the budget is met, since a shard's yield is not known before."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing

from pydantic import ValidationError

from numerologic_core import console
from numerologic_core.artifacts.folders import MANIFEST
from numerologic_core.artifacts.storage import Folder
from numerologic_core.errors import RunError, UsageError
from pipeline.job.beam import Runner, failure_cause
from pipeline.job.plan import Schedule, Stream, Survey
from pipeline.job.worker import RECEIPTS, STOP, Job, read_stop, shard_name, stage_tasks
from pipeline.writing.shards import Receipt

LOCAL_PROGRESS_SECONDS, BUCKET_PROGRESS_SECONDS = 1.0, 20.0
_log = logging.getLogger(__name__)


def fill_budget(job: Job, schedule: Schedule, runner: Runner) -> Survey:
    """Build whatever is missing, and return the survey that has no tasks left."""
    folder = Folder(job.folder)
    with closing(runner):
        # Until an earlier job has ended, its receipts can be neither judged nor deleted.
        if wait_for_job := runner.attach():
            total = schedule.survey().missing_shards
            _watch(wait_for_job, runner, folder, total, earlier_shards=0)
        folder.remove(STOP)
        _collect_receipts(folder, schedule)
        while (survey := schedule.survey()).tasks:
            _run_wave(job, survey, runner)
            if folder.exists(STOP):
                raise read_stop(folder)
            if not _collect_receipts(folder, schedule):
                raise RunError(
                    f"The job ended without building a shard in {folder}. See the workers' logs."
                )
    return survey


def _run_wave(job: Job, survey: Survey, runner: Runner) -> None:
    folder = Folder(job.folder)
    try:
        task_ids = stage_tasks(folder, survey.tasks)
        _watch(
            lambda: runner.run(job, task_ids),
            runner,
            folder,
            survey.missing_shards,
            earlier_shards=_count_shards(folder),
        )
    except (UsageError, RunError):
        raise
    except Exception as error:  # Whatever a worker raised, as the runner wraps it.
        raise RunError(
            f"The build failed: {failure_cause(str(error)) or type(error).__name__}. Finished "
            "shards are kept, and the same command goes on from them."
        ) from error


def _count_shards(folder: Folder) -> int:
    return len((folder / RECEIPTS).names())


def _watch(
    work: Callable[[], None], runner: Runner, folder: Folder, total: int, *, earlier_shards: int
) -> None:
    """Do the runner's `work` in a thread and show its progress. Ctrl-C cancels it."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    label = f"Building about {total:,} shard{'s' * (total > 1)}"
    seconds = LOCAL_PROGRESS_SECONDS if folder.is_local else BUCKET_PROGRESS_SECONDS
    done = min(_count_shards(folder) - earlier_shards, total - 0.5)
    with console.progress(label, total, done=done) as update:
        try:
            threading.Thread(target=run, daemon=True).start()
            while not wait([outcome], timeout=seconds).done:
                try:
                    update(min(_count_shards(folder) - earlier_shards, total - 0.5))
                except Exception:  # A progress bar is no reason to stop hours of work.
                    _log.info("Could not show the progress.", exc_info=True)
        except BaseException:
            runner.cancel()
            wait([outcome], timeout=30)
            raise
        outcome.result()
        update(total)


def _collect_receipts(folder: Folder, schedule: Schedule) -> int:
    """Give each stream its new receipts, as far as they are current and their files are there."""
    sizes = folder.sizes()
    first_stale: dict[str, str] = {}  # By the part of the name that a stream's receipts share.

    def collect(stream: Stream) -> int:
        known = len(stream.receipts)
        while not stream.finished:
            name = f"{RECEIPTS}/{shard_name(stream.number, len(stream.receipts))}.json"
            if name not in sizes:
                break
            try:
                receipt = Receipt.model_validate_json(folder.read(name))
            except (ValidationError, FileNotFoundError):
                receipt = None
            if (
                not receipt
                or receipt.key != stream.key
                or any(sizes.get(file) != record.bytes for file, record in receipt.files.items())
            ):
                first_stale[name.rpartition("-")[0]] = name
                break
            stream.receipts.append(receipt)
        return len(stream.receipts) - known

    with ThreadPoolExecutor(1 if folder.is_local else 32) as pool:
        collected = sum(pool.map(collect, schedule.streams))
    # Two launchers can follow one Dataflow job, and the first to finish deletes the receipts.
    if folder.exists(MANIFEST):
        raise UsageError(f"Another process has finished {folder}. The dataset is ready to use.")
    # The receipts after a stale one go too, or a worker would take them for finished.
    stale = []
    for name in sizes:
        first = first_stale.get(name.rpartition("-")[0])
        if first and name >= first:
            stale.append(name)
    folder.remove(*stale)
    return collected
