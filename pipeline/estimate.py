"""`build --dry-run`: the plan and its cost, from the listing and one chunk built in memory."""

import time
from datetime import timedelta
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from numerologic_core.artifacts.storage import Folder
from numerologic_core.console import TextTable
from pipeline.curation.validation import hold_out, opening_chunks
from pipeline.job.inputs import finished_manifest, resolve
from pipeline.job.plan import Schedule, Survey
from pipeline.job.runners import make_runner, usable_cores
from pipeline.settings import BuildSettings, Execution
from pipeline.sources import listing as sources
from pipeline.tokenization.encoder import Encoder


def estimate(
    settings: BuildSettings, out: str | Path, execution: Execution
) -> list[TextTable | str]:
    """Return the plan of a build and what it would cost, for `console.show`. Nothing is written."""
    folder = Folder.at(out)
    if finished_manifest(settings, folder):
        return ["That dataset is already finished."]
    inputs = resolve(settings, folder, execution)
    settings, listing = inputs.settings, inputs.listing
    inputs.output.is_finished()  # Refuses a folder that holds other work.
    make_runner(execution, folder, settings.source)
    schedule = Schedule(listing.files, settings)
    hold_out(schedule.parts, settings, skip_bad=execution.skip_bad)

    encoder = Encoder(*Encoder.read(inputs.prepared))
    began = time.perf_counter()
    chunks = opening_chunks(schedule.parts, settings, skip_bad=execution.skip_bad)
    texts = next(chunk.texts for chunk in chunks if len(chunk.texts))
    seconds = time.perf_counter() - began
    encoder.encode(texts.head(1))  # Loads the back end, which is paid once.
    began = time.perf_counter()
    arms = encoder.encode(texts).ids
    rate = len(texts.values) / (seconds + time.perf_counter() - began)

    yields = [len(ids.values) / len(texts.values) for ids in arms.values()]
    if settings.match == "tokens":
        yields = [min(yields)] * len(yields)
    survey = schedule.survey(yields[0])
    files = {part.file for task in survey.tasks for part in task.parts}
    to_read = survey.missing_text * sum(f.size for f in files) / sum(f.expected_text for f in files)
    available = int(sum(file.expected_text for file in listing.files) * yields[0])
    tokens = min(settings.budget or available, available)
    disk = tokens / yields[0] * sum(yields) * np.dtype(encoder.dtype).itemsize
    cores = min(execution.workers or usable_cores(), len(survey.tasks))
    work = survey.missing_text / rate
    pinned = f" at {listing.revision}" if listing.revision else ""
    lines = {
        "Source": f"{listing.location}{pinned}",
        "Files": f"{len(listing.files):,}, of {decimal(sum(f.size for f in listing.files))} in all",
        "Arms": f"{', '.join(settings.formats)}; matched on {settings.match}",
        "Tokenizer": f"{settings.tokenizer}, through {inputs.backend}",
        "Tokens": f"{settings.budget or available:,} an arm, in rows of {settings.seq_len:,}; "
        f"the source has about {available:,}",
        "Work": f"{len(survey.tasks):,} tasks, about {survey.missing_shards:,} shards an arm",
        "To read": f"about {decimal(int(to_read))} from {len(files):,} files",
        "Disk": f"about {decimal(int(disk))} in {folder}",
        "Time": f"about {timedelta(seconds=round(work / cores) or 1)} "
        f"on {cores} {'core' if cores == 1 else 'cores'} "
        f"({work / 3600:,.2f} core-hours at the {rate / 1e6:.1f} MB/s measured on one chunk here)",
    }
    if sources.on_hub(listing.location):
        lines["Requests"] = f"about {_hub_requests(schedule, survey):,} that the Hub rate-limits"
    parts = [f"{name:<10} {value}" for name, value in lines.items()]
    if settings.budget and settings.budget > available:
        parts.append("The budget is probably more than the source holds.")
    return [*parts, "Nothing was written."]


def _hub_requests(schedule: Schedule, survey: Survey) -> int:
    """Count the times that a file is opened, each of which is one rate-limited request."""
    opened = sum(len(task.parts) for task in survey.tasks)
    opened += len(schedule.partitions[0].parts)  # For the held-out documents.
    if schedule.budget is not None:
        opened += len(survey.tasks[-1].parts)  # The last shard is rebuilt to end on the budget.
    return opened
